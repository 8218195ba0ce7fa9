"""Ranking rows by their features, from few labels."""

import io
import os
import zipfile
import zlib
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from safebo._checks import check_count
from safebo._files import write_atomically
from safebo._memory import require_memory
from safebo.bandit import logistic, queries
from safebo.bandit.inputs import as_labels
from safebo.bandit.pool import NO_LABEL, with_labels
from safebo.errors import InputError, StorageError

MAX_FEATURES = 4096  # The time of a fit grows with their cube.
_FORMAT, _VERSION = "safebo.feature-ranker", 1


class FeatureRanker:
    """Asks for the labels that best settle the order of a pool's rows, and scores any rows by their features.

    The model is a Bayesian logistic regression, so a score is a sum of one monotone term for each feature. It
    gives no certificate. For one, hand its `scores` to a `PoolRanker`.

    Args:
        features: The pool, with one row for each item that could be labelled. The columns may have any units.
            NaN marks a missing value, which counts as the column's mean. A constant column is ignored.
        seed: Fixes every random choice.
    """

    def __init__(self, features: ArrayLike, *, seed: int = 0) -> None:
        check_count("seed", seed, minimum=0)
        table = _as_table(features)
        if table.shape[1] > MAX_FEATURES:
            raise InputError(
                f"features has {table.shape[1]:,} columns, and the limit is {MAX_FEATURES:,}. Reduce them, "
                "for example to their principal components."
            )
        require_memory(4 * 8 * table.size, f"Ranking {len(table):,} rows", "Use fewer rows or features.")
        self._scaling = logistic.Scaling.of(table)
        if not len(self._scaling.varying):
            raise InputError(
                "No column of features differs between rows. Give features that tell rows apart."
            )
        self._features, self._design, self._seed = table.copy(), self._scaling(table), int(seed)
        self._labels, self._asked = np.full(len(table), NO_LABEL, np.int8), np.zeros(len(table), bool)
        self._fitted: logistic.Posterior | None = None

    def __repr__(self) -> str:
        return f"<FeatureRanker: {self.labels:,} labels among {len(self._labels):,} rows>"

    @property
    def labels(self) -> int:
        """How many rows have a label."""
        return int(np.count_nonzero(self._labels != NO_LABEL))

    @property
    def pending(self) -> Int[np.ndarray, " rows"]:
        """The rows that were asked for and have no label yet."""
        return np.flatnonzero(self._asked & (self._labels == NO_LABEL))

    @property
    def done(self) -> bool:
        """Whether every row has a label. You may stop at any time before."""
        return self.labels == len(self._labels)

    @property
    def has_both_classes(self) -> bool:
        """Whether a 0 and a 1 have been told. Until then it asks for random rows, and has no scores."""
        return bool((self._labels == 0).any() and (self._labels == 1).any())

    @property
    def scores(self) -> Float[np.ndarray, " rows"]:
        """`score` of the pool's own rows."""
        return self._design @ self._posterior().mean

    @property
    def ranking(self) -> Int[np.ndarray, " rows"]:
        """The pool's row numbers, highest score first."""
        return np.argsort(-self.scores, kind="stable")

    def score(self, features: ArrayLike) -> Float[np.ndarray, " rows"]:
        """The log odds of a positive label, for any rows that have the pool's columns.

        Raises:
            InputError: If the labels so far are all of one class.
        """
        return self._scaling(_as_table(features, self._features.shape[1])) @ self._posterior().mean

    def ask(self, at_most: int | None = None) -> Int[np.ndarray, " rows"]:
        """The numbers of the rows to label next; none once `done`.

        No row is ever asked for twice: it stays in `pending` until it is told.

        Args:
            at_most: How many rows to give, if that many are left. By default a tenth of the labels so far,
                and at least one. Smaller batches need fewer labels in all.

        Raises:
            InputError: If every row without a label is already pending.
        """
        wanted = max(1, self.labels // 10) if at_most is None else as_labels("at_most", at_most)
        fresh = (self._labels == NO_LABEL) & ~self._asked
        left = int(np.count_nonzero(fresh))
        if self.done:
            return np.empty(0, np.int64)
        if not left:
            raise InputError(
                f"The ranker is waiting for the labels of its last {len(self.pending):,} rows. Tell them "
                "first: ranker.pending lists them."
            )
        generator, count = np.random.default_rng([self._seed, left]), min(wanted, left)
        if self.has_both_classes:
            posterior = self._posterior().expecting(self._design[self.pending])
            rows = queries.choose(self._design, posterior, fresh, count, generator)
        else:
            rows = generator.choice(np.flatnonzero(fresh), count, replace=False)
        self._asked[rows] = True
        return rows

    def tell(self, rows: ArrayLike, labels: ArrayLike) -> None:
        """Add the labels, 0 or 1, of the rows with these numbers.

        Any rows will do, in any order, including labels that you already have. Telling a row its label again
        changes nothing, and telling it the other label is refused.
        """
        self._labels, self._fitted = with_labels(self._labels, rows, labels), None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, the features too, to one .npz archive. A crash leaves the old file or the new."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            format=_FORMAT,
            version=_VERSION,
            seed=str(self._seed),
            features=self._features,
            labels=self._labels,
            pending=self.pending,
        )
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Resume exactly where `save` left off."""
        stored = _read(path)
        try:
            ranker, labels = cls(stored["features"], seed=int(stored["seed"])), stored["labels"]
            if labels.shape != ranker._labels.shape:
                raise InputError("It does not have one label for each row.")
            ranker.tell(np.flatnonzero(labels != NO_LABEL), labels[labels != NO_LABEL])
            ranker._asked[stored["pending"]] = True
        except (LookupError, TypeError, ValueError) as error:
            raise StorageError(f"{path} is damaged. Restore it from a copy. ({error})") from error
        return ranker

    def _posterior(self) -> logistic.Posterior:
        if not self.has_both_classes:
            seen = f"every label so far is {self._labels.max()}" if self.labels else "there is no label yet"
            raise InputError(f"An order needs a 0 and a 1 among the labels, and {seen}. Ask and tell more.")
        if self._fitted is None:
            known = np.flatnonzero(self._labels != NO_LABEL)
            self._fitted = logistic.fit(self._design[known], self._labels[known])
        return self._fitted


def _as_table(features: ArrayLike, columns: int | None = None) -> logistic.Table:
    try:
        table = np.asarray(features)
        if table.dtype != np.float32:
            table = table.astype(
                float, casting="unsafe" if table.dtype == object else "same_kind", copy=False
            )
    except (TypeError, ValueError):
        raise InputError(
            "features must be a dense table of numbers, with NaN for a missing one. Turn a column of "
            "categories into a column of 0 and 1 for each."
        ) from None
    if table.ndim == 1 and columns in (None, 1):
        table = table[:, None]
    if table.ndim != 2 or columns not in (None, table.shape[1]):
        raise InputError(
            f"features has shape {table.shape}. Give a table of shape (rows, {columns or 'features'}), even "
            "for a single row."
        )
    if len(infinite := np.argwhere(np.isinf(table))):
        row, column = infinite[0]
        raise InputError(f"features[{row}, {column}] is infinite. Give a number, or NaN if it is missing.")
    return table


def _read(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            stored = dict(archive)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        stored = {}
    if str(stored.get("format")) != _FORMAT:
        raise StorageError(
            f"{path} is not a whole saved FeatureRanker. Give a file that FeatureRanker.save wrote."
        )
    if (version := str(stored.get("version"))) != str(_VERSION):
        raise StorageError(
            f"{path} has format version {version}; this safebo reads {_VERSION}. Upgrade safebo."
        )
    return stored

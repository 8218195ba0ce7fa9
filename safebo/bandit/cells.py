"""Feature rows into cells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from safebo._checks import check_count, check_finite
from safebo.bandit.inputs import as_counts
from safebo.errors import InputError


class _Split(NamedTuple):
    """Rows of cell `parent` whose `feature` is above `threshold` leave it for the new cell `child`."""

    parent: int
    feature: int
    threshold: float
    child: int


def _as_rows(rows: ArrayLike, features: int | None = None) -> Float[np.ndarray, "rows features"]:
    check_finite("rows", rows)
    table = np.asarray(rows, dtype=float)
    if table.ndim == 1 and features in (None, 1):
        table = table[:, None]
    if table.ndim != 2 or table.shape[1] == 0 or features not in (None, table.shape[1]):
        raise InputError(
            f"rows has shape {table.shape}. Give a table of shape (rows, {features or 'features'}), "
            "even for a single row."
        )
    return table


def _distinct(rows: np.ndarray) -> int:
    return len(np.unique(rows, axis=0))


def _threshold(values: np.ndarray, share: float) -> float:
    """A point between two distinct values that has about `share` of them below it."""
    levels, counts = np.unique(values, return_counts=True)
    below = np.argmin(np.abs(np.cumsum(counts)[:-1] - share * len(values)))
    middle = levels[below] / 2 + levels[below + 1] / 2
    return float(middle if middle < levels[below + 1] else levels[below])


class Cells:
    """A partition of feature space into boxes that hold about as many of `rows` each.

    Boxes are cut at quantiles, each along the feature in which its rows span the most quantiles, so
    units do not matter. With one feature these are quantile bins, numbered from low to high. Equal
    rows share a cell, so there are fewer than `cells` where there are fewer distinct rows. No cell is
    empty, and any new row falls into one. Labels play no part, which keeps the certificate valid.
    """

    def __init__(self, rows: ArrayLike, cells: int = 16) -> None:
        table = _as_rows(rows)
        check_count("cells", cells)
        if len(table) == 0:
            raise InputError("rows is empty. Give the unlabelled rows, or a sample of them.")
        ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in table.T])
        self._features = table.shape[1]
        self._splits: list[_Split] = []
        boxes = [(np.arange(len(table)), 0, min(int(cells), _distinct(ranks)))]
        while boxes:
            members, first, wanted = boxes.pop()
            if wanted == 1:
                continue
            feature = int(np.argmax(np.ptp(ranks[members], axis=0)))
            threshold = _threshold(table[members, feature], wanted // 2 / wanted)
            above = table[members, feature] > threshold
            low, high = members[~above], members[above]
            # Each side gets at least one cell, and no more cells than it has distinct rows.
            fewest, most = max(1, wanted - _distinct(ranks[high])), min(wanted - 1, _distinct(ranks[low]))
            kept = min(max(round(wanted * len(low) / len(members)), fewest), most)
            self._splits.append(_Split(first, feature, threshold, first + kept))
            boxes += [(high, first + kept, wanted - kept), (low, first, kept)]
        self._sizes = np.bincount(self.assign(table))

    def __len__(self) -> int:
        return len(self._splits) + 1

    def __repr__(self) -> str:
        return f"<Cells: {len(self)} over {self._features} feature(s), from {self._sizes.sum():,} rows>"

    @property
    def sizes(self) -> Int[np.ndarray, " cells"]:
        """How many of the original rows each cell holds."""
        return self._sizes.copy()

    @property
    def weights(self) -> Float[np.ndarray, " cells"]:
        return self._sizes / self._sizes.sum()

    def assign(self, rows: ArrayLike) -> Int[np.ndarray, " rows"]:
        """The cell of each row."""
        table = _as_rows(rows, self._features)
        assigned = np.empty(len(table), np.int64)
        for cell, members in self._members(table).items():
            assigned[members] = cell
        return assigned

    def draw(
        self, rows: ArrayLike, counts: ArrayLike, generator: np.random.Generator
    ) -> Int[np.ndarray, " labels"]:
        """Indices into `rows` to label: `counts[i]` from cell i, at random and with replacement."""
        if not hasattr(generator, "choice"):  # A seed would give the same rows in every batch.
            raise InputError(
                f"generator is {generator!r}. Make one numpy.random.default_rng(), and give it to every draw."
            )
        members = self._members(_as_rows(rows, self._features))
        drawn = [np.empty(0, np.int64)]
        for cell, count in enumerate(as_counts("counts", counts, len(self))):
            if count and not len(members[cell]):
                raise InputError(f"No row lies in cell {cell}. Give the rows that the cells were made from.")
            drawn.append(generator.choice(members[cell], int(count)))
        return np.concatenate(drawn)

    def _members(self, table: np.ndarray) -> dict[int, np.ndarray]:
        members = {0: np.arange(len(table))}
        for parent, feature, threshold, child in self._splits:
            above = table[members[parent], feature] > threshold
            members[parent], members[child] = members[parent][~above], members[parent][above]
        return members


def cells_to_json(cells: Cells) -> dict[str, Any]:
    return {"features": cells._features, "splits": cells._splits, "sizes": cells._sizes.tolist()}


def cells_from_json(features: int, splits: Sequence[Sequence[Any]], sizes: Sequence[int]) -> Cells:
    check_count("features", features)
    cells = Cells.__new__(Cells)
    cells._features, cells._splits = features, [_Split(*split) for split in splits]
    cells._sizes = as_counts("sizes", sizes, len(cells)).astype(np.int64)
    made = {0}
    for parent, feature, threshold, child in cells._splits:
        check_finite("threshold", threshold)
        check_count("feature", feature, minimum=0)
        if parent not in made or child in made or child not in range(len(cells)) or feature >= features:
            raise InputError("The splits do not form a tree over the features.")
        made.add(child)
    return cells

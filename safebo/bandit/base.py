"""What every ranker reports: the order, its certificate, and the labels behind them."""

import abc
from typing import ClassVar

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from safebo.bandit import step, storage
from safebo.bandit.cells import Cells
from safebo.bandit.inputs import as_labels
from safebo.bandit.roc import Curve, roc_curve, scores_of
from safebo.bandit.state import State
from safebo.confidence import Interval
from safebo.errors import InputError


class BaseRanker(abc.ABC):
    """The results of `Ranker` and `PoolRanker`, which differ in how they ask for labels and bound rates."""

    _IF_CROSSED: ClassVar[str]
    _now: tuple[storage.Stored, step.Request]

    @abc.abstractmethod
    def _become(self, stored: storage.Stored) -> None:
        """Work out what to ask for next, and then replace `_now`."""

    @property
    def _stored(self) -> storage.Stored:
        return self._now[0]

    @property
    def _state(self) -> State:
        return self._stored.state

    @property
    def _request(self) -> step.Request:
        return self._now[1]

    def score(self, rows: ArrayLike) -> Float[np.ndarray, " rows"]:
        """The score of each feature row's cell."""
        if self.cells is None:
            raise InputError(
                "This ranker knows no features. Make it with Ranker(Cells(rows)), or use ranker.scores."
            )
        return self.scores[self.cells.assign(rows)]

    def roc_curve(self) -> Curve:
        """The curve of `ranking` at the estimated `rates`. Both come from the same labels, so it flatters."""
        if not self.counts.all():
            raise InputError(f"Cell {np.argmin(self.counts)} has no label yet. Label every cell first.")
        return roc_curve(self.scores, self.rates, self.weights)

    @property
    def status(self) -> str:
        """One of "running", "finished" (by the method's own rule), "budget" and "exhausted"."""
        return step.Status(int(self._request.status)).name.lower()

    @property
    def done(self) -> bool:
        """Whether it asks for no more labels, for any reason. `certified` says whether it succeeded."""
        return self.status != "running"

    @property
    def certificate(self) -> float:
        """A bound on the regret of `ranking`."""
        return float(self._request.certificate.bound)

    @property
    def certified(self) -> bool:
        """Whether the certificate is at most ε, and the labels have not contradicted its assumptions."""
        return self.certificate <= self.epsilon and not self.crossed

    @property
    def ranking(self) -> Int[np.ndarray, " cells"]:
        """Cells, best first."""
        return np.array(self._request.certificate.order, dtype=np.int64)

    @property
    def scores(self) -> Float[np.ndarray, " cells"]:
        """`ranking` as a score in (0, 1] for each cell. These are ranks, not probabilities."""
        return scores_of(self.ranking)

    @property
    def labels(self) -> int:
        return int(self.counts.sum())

    @property
    def counts(self) -> Int[np.ndarray, " cells"]:
        return np.array(self._state.counts, dtype=np.int64)

    @property
    def positives(self) -> Int[np.ndarray, " cells"]:
        return np.array(self._state.positives, dtype=np.int64)

    @property
    def rates(self) -> Float[np.ndarray, " cells"]:
        """The share of positives in each cell; NaN where there is no label yet."""
        return self.positives / np.where(self.counts > 0, self.counts, np.nan)

    @property
    def interval(self) -> Interval:
        """The bounds on the rates from which the certificate follows."""
        return jax.tree.map(np.array, self._state.interval)

    @property
    def crossed(self) -> bool:
        """Whether newer labels have contradicted older bounds: evidence that an assumption is wrong."""
        return bool(self._state.crossed)

    @property
    def weights(self) -> Float[np.ndarray, " cells"]:
        return np.array(self._state.weights)

    @property
    def cells(self) -> Cells | None:
        return self._stored.cells

    @property
    def method(self) -> str:
        return self._stored.method

    @property
    def epsilon(self) -> float:
        return float(self._state.epsilon)

    @property
    def delta(self) -> float:
        return float(self._state.delta)

    @property
    def budget(self) -> int:
        """Raise it to go on after it is spent."""
        return self._stored.budget

    @budget.setter
    def budget(self, labels: float) -> None:
        self._become(self._stored._replace(budget=as_labels("budget", labels)))

    @property
    def message(self) -> str:
        """Where things stand, in plain sentences."""
        opening = {
            "running": f"Running, with {self.labels:,} labels so far.",
            "finished": f"Finished after {self.labels:,} labels.",
            "budget": f"The budget of {self.budget:,} labels is spent.",
            "exhausted": f"Stopped after {self.labels:,} labels: the cells that matter have no more to give.",
        }[self.status]
        return " ".join([opening, *self._findings()])

    def _findings(self) -> list[str]:
        positives = self.positives.sum()
        if self.labels and positives in (0, self.labels) and self.certificate > self.epsilon:
            kind = "negative" if positives == 0 else "positive"
            return [f"Every label was {kind}, and no ranking can be certified without both classes."]
        findings = [
            f"With probability {1 - self.delta:.10g}, the ranking's regret is at most "
            f"{np.ceil(self.certificate * 1e4) / 1e4:g} (target {self.epsilon:g})."
        ]
        if self.done and self.certificate > self.epsilon:
            findings += self._why_uncertified()
        if self.crossed:
            findings.append(
                f"But newer labels contradicted older ones, so do not rely on that: {self._IF_CROSSED}"
            )
        return findings

    def _why_uncertified(self) -> list[str]:
        return ["Raise ranker.budget to go on."] if self.status == "budget" else []

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.counts)} cells ({self.method}). {self.message}>"

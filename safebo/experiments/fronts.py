"""Scoring a run that has several objectives. It recommends a front, whose regret is one of hypervolume."""

from typing import Any

import numpy as np
from jaxtyping import Float

from safebo.model import Model
from safebo.problem.hypervolume import hypervolume

Values = Float[np.ndarray, "settings outputs"]


def _is_safe(model: Model, values: Values) -> np.ndarray:
    low, high = model.ranges
    return ((low <= values) & (values <= high)).all(axis=1)


def safe_hypervolume(model: Model, values: Values) -> float:
    """Of those settings that truly keep every limit; NaN unless every objective states its worst."""
    if not model.worst or None in model.worst:
        return np.nan
    return hypervolume(values[_is_safe(model, values)][:, model.objectives], np.array(model.worst, float))


class FrontScores:
    """What the fronts of one run were worth. `seeds` are the true outputs at the safe seeds."""

    def __init__(self, model: Model, optimum: float | None, rounds: int, seeds: Values) -> None:
        self._model, self._optimum = model, np.nan if optimum is None else optimum
        self._first = safe_hypervolume(model, seeds)
        self._volume, self._size, self._unsafe = (
            np.full(rounds, self._first),
            np.zeros(rounds),
            np.zeros(rounds),
        )

    def record(self, at: int, values: Values) -> None:
        """The true outputs on the front after round `at`. It stands until the next is recorded."""
        self._volume[at:], self._size[at:] = safe_hypervolume(self._model, values), len(values)
        self._unsafe[at:] = np.sum(~_is_safe(self._model, values)) / max(len(values), 1)

    @property
    def verdicts(self) -> dict[str, Any]:
        """Fields of a `Run`."""
        return {
            "regret": self._optimum - self._volume,
            "first_regret": np.float64(self._optimum - self._first),
            "unsafe_recommendation": self._unsafe > 0,
        }

    @property
    def metrics(self) -> dict[str, Any]:
        return {"hypervolume": self._volume, "front_size": self._size, "unsafe_share_of_front": self._unsafe}

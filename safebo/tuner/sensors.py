"""What readings show of a sensor: that it counts or rounds, has a floor, or only passes or fails.

A sensor gives itself away by a tie: the same reading, to the bit, at two settings.
"""

import numpy as np
from jaxtyping import Bool, Float

from safebo.tuner.tuning import Tuning

Table = Float[np.ndarray, "trials outputs"]

# The step is sought among this many whole fractions of the smallest gap, and tried on this many levels.
_FRACTIONS, _LEVELS_TRIED, _OFF_STEP = 64, 16, 1e-4
# The model learns an output's scale from its margin, so any margin will do for a pass that has none.
_MARGIN_OF_PASS = 1e-6


def step_of(levels: Float[np.ndarray, " levels"]) -> float:
    """The spacing of a lattice that holds three or more rising values; zero if there is none."""
    if len(levels) < 3:
        return 0.0
    steps = np.diff(levels).min() / np.arange(1, _FRACTIONS + 1)
    multiples = (levels[:: -(-len(levels) // _LEVELS_TRIED)] - levels[0]) / steps[:, None]
    # Past a million steps, a float can no longer show whether a multiple is whole.
    fits = ((np.abs(multiples - multiples.round()) < _OFF_STEP) & (multiples < 1e6)).all(axis=1)
    return float(steps[fits].max(initial=0))


class Sensors:
    """One entry for each output. Only learned outputs have any, since a stated prior is the user's model.

    Attributes:
        step: The spacing of its readings, or zero.
        ends: Its floor and its ceiling, or NaN. A reading there says only "at most" or "at least" this.
        constant: The one value that it has had so far, or NaN.
    """

    def __init__(self, tuning: Tuning) -> None:
        self._tuning, self._table = tuning, np.repeat([[0], [np.nan], [np.nan], [np.nan]], len(tuning.low), 1)

    @property
    def step(self) -> Float[np.ndarray, " outputs"]:
        return self._table[0]

    @property
    def ends(self) -> Float[np.ndarray, "2 outputs"]:
        return self._table[1:3]

    @property
    def constant(self) -> Float[np.ndarray, " outputs"]:
        return self._table[3]

    def learn(self, readings: Table, tied: Bool[np.ndarray, "trials outputs"]) -> bool:
        """Go by these readings, with NaN for those left out. Say whether that has changed anything."""
        tuning, before = self._tuning, self._table.copy()
        is_at_limit = tuning.margins(readings) == 0
        is_special = (tied | is_at_limit).any(axis=0) | ~np.isnan(self.constant)
        for output in np.flatnonzero(is_special & tuning.is_learned):
            is_read = ~np.isnan(readings[:, output])
            levels = np.unique(readings[is_read, output])
            is_tied = np.isin(levels, readings[tied[:, output], output])
            step, ends, constant = 0.0, np.full(2, np.nan), np.nan
            if len(levels) == 1 and (is_tied[0] or is_at_limit[:, output].any()):
                constant = levels[0]
            elif len(levels) == 2 and is_tied.any():
                step = levels[1] - levels[0]
            elif is_tied.any() and not (step := step_of(levels)):
                ends = np.where(is_tied[[0, -1]], levels[[0, -1]], np.nan)
            # The last digits of a step depend on which gap is the smallest, and must not refit the model.
            step = before[0, output] if np.isclose(step, before[0, output], rtol=_OFF_STEP, atol=0) else step
            self._table[:, output] = step, *ends, constant
        return not np.array_equal(before, self._table, equal_nan=True)

    def intervals(
        self, readings: Table, tied: Bool[np.ndarray, "trials outputs"] | bool
    ) -> tuple[Table, Table]:
        """The values that the model takes for some readings, and the widths of what they stand for.

        Readings at a floor or a ceiling count as plain ones until they are `tied`, since they are all that
        shows the noise before the output varies. A pass that reads exactly its limit says only "inside", and
        is taken to lie just inside.
        """
        tuning = self._tuning
        inwards = 1.0 * (self.constant == tuning.low) - (self.constant == tuning.high)
        nudges = _MARGIN_OF_PASS * np.fmax(np.abs(self.constant), 1) * inwards
        widths = np.where(tied & ((readings == self.ends[0]) | (readings == self.ends[1])), np.inf, self.step)
        return np.where(readings == self.constant, readings + nudges, readings), widths

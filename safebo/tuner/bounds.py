"""Confidence bounds: μ ± β·σ for a fixed output, and the quantiles at the risk for a learned one.

On a fixed grid they are also intersected over time, as in the papers, until something is amiss.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from safebo._pytrees import jitted
from safebo.confidence import ConstantWidth, Evidence, usable_beta
from safebo.gp.fixed import FixedGroup
from safebo.gp.groups import Group
from safebo.gp.mixture import Prediction
from safebo.gp.surrogate import Surrogate
from safebo.tuner.trials import Trials
from safebo.tuner.tuning import Tuning

ByOutput = Float[np.ndarray, "outputs points"]


class Bounds(NamedTuple):
    lower: ByOutput
    upper: ByOutput


def beta_after(tuning: Tuning, surrogate: Surrogate, rounds: int, time: int) -> Float[np.ndarray, " outputs"]:
    """β of each output, after some rounds and the trials before `time`."""
    counts, log_dets = np.zeros((2, surrogate.size))
    if type(tuning.width) is ConstantWidth:
        return counts + np.asarray(tuning.width.beta)
    for group in surrogate.groups:
        readings = group.bank.readings
        counted = (readings.times < time) & (readings.epochs == group.now[1])
        counts[group.outputs] = counted.sum()
        if isinstance(group, FixedGroup):
            log_dets[group.outputs] = group.information()[counted].sum()
    return np.asarray(jitted(usable_beta, tuning.width, Evidence(np.int32(rounds), counts, log_dets))())  # type: ignore[arg-type]


def present_bounds(tuning: Tuning, prediction: Prediction, beta: np.ndarray, risk: float | None) -> Bounds:
    """The bounds that owe nothing to earlier rounds. Those of learned outputs are slow, and need a `risk`."""
    lower, upper = np.full((2, *prediction.shape), np.nan)
    for outputs, mixture in prediction.groups:
        if not tuning.is_learned[outputs[0]]:
            width = beta[outputs, None] * mixture.scales
            lower[outputs], upper[outputs] = mixture.means - width, mixture.means + width
        elif risk is not None:
            tail = min(risk, 0.49)
            lower[outputs], upper[outputs] = mixture.quantile(tail, 1), mixture.quantile(tail, -1)
    return Bounds(lower, upper)


class GridBounds:
    """The bounds on a fixed grid, as the batches since the last restart have tightened them."""

    def __init__(self, tuning: Tuning) -> None:
        assert tuning.grid is not None
        self._tuning, self._grid = tuning, tuning.grid
        self._followed, self._changes = 0, -1

    def follow(self, trials: Trials, surrogate: Surrogate) -> Bounds:
        """Catch up with the trials, which the surrogate has taken, and note where the bounds crossed."""
        ends = np.flatnonzero(np.diff(trials.batch, append=-1)) + 1
        ends = ends[(ends > self._followed) & trials.current[ends - 1]]
        restarts = [end for end in ends if trials.restart[trials.batch[end - 1] : end].any()]
        projections = [group.project(group.bank, self._grid) for group in surrogate.groups]
        if restarts or self._changes != trials.changes:
            self._followed, self._changes = (restarts or [int((~trials.current).sum())])[-1], trials.changes
            self._sums, self._squares = np.zeros((2, surrogate.size, len(self._grid)))
            self.bounds = self._advance(trials, surrogate, projections, 0, self._followed)
        for end in ends[ends > self._followed]:
            present = self._advance(trials, surrogate, projections, self._followed, end)
            lower, upper = (
                np.maximum(self.bounds.lower, present.lower),
                np.minimum(self.bounds.upper, present.upper),
            )
            # Crossed bounds prove an assumption wrong, so the past is dropped.
            trials.crossed[end - 1] = (lower > upper).any()
            self.bounds, self._followed = present if trials.crossed[end - 1] else Bounds(lower, upper), end
        if not surrogate.derived:
            return self.bounds
        # A formula's bounds are approximate, so they are not intersected.
        beta = beta_after(self._tuning, surrogate, trials.rounds, len(trials))
        present = present_bounds(self._tuning, surrogate.predict(self._grid, limited=False), beta, None)
        return Bounds(*np.where(self._tuning.is_read[:, None], self.bounds, present))

    def _advance(
        self,
        trials: Trials,
        surrogate: Surrogate,
        projections: list[tuple[np.ndarray, np.ndarray]],
        start: int,
        end: int,
    ) -> Bounds:
        """Add the trials from `start` to `end` to the running sums, and return the bounds after them."""
        means, variances = np.zeros_like(self._sums), np.zeros_like(self._sums)
        for group, (projection, diagonal) in zip(surrogate.groups, projections, strict=True):
            outputs, (first, last) = group.outputs, np.searchsorted(group.bank.readings.times, [start, end])
            # One at a time, so that the last digits do not depend on how many were told together.
            for innovations, column in zip(
                group.bank.innovations[0, first:last], projection[first:last], strict=True
            ):
                self._sums[outputs] += np.outer(innovations, column)
                self._squares[outputs] += column**2
            means[outputs], variances[outputs] = self._prior_means(group, last), diagonal
        rounds = len(np.unique(trials.batch[:end][~trials.tripped[:end]]))
        beta = beta_after(self._tuning, surrogate, rounds, end)[:, None]
        means, widths = means + self._sums, beta * np.sqrt(np.maximum(variances - self._squares, 0))
        return Bounds(means - widths, means + widths)

    def _prior_means(self, group: Group, readings: int) -> ByOutput:
        """A mean that is the first reading is zero until there is one."""
        return group.means(self._grid) - (0 if readings else group.offsets[:, None])

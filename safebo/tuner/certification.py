"""Which settings are safe: what the certificate admits and the seeds, less the bars."""

from typing import NamedTuple

import numpy as np

from safebo.gp.surrogate import Surrogate
from safebo.safety import ConfidenceBounds, NoGate
from safebo.tuner import beliefs
from safebo.tuner.axes import Mask, Points, Values
from safebo.tuner.bounds import ByOutput, present_bounds
from safebo.tuner.knowledge import Knowledge


class Safety(NamedTuple):
    """What is known of the safety of some points.

    Attributes:
        chance: By output, the chance of breaking its limits.
        safe: Certified or vouched for, and not barred.
        proven: Safe without the user's word.
        barred: Outside the ranges, barred by a trial, or excluded.
        in_reach: Near enough to a reading for learned priors to be trusted.
        trip_chance: The chance of lying beyond the boundary behind a trip.
    """

    chance: ByOutput
    safe: Mask
    proven: Mask
    barred: Mask
    in_reach: Mask
    trip_chance: Values

    def at(self, rows: np.ndarray) -> "Safety":
        return Safety(*(each[..., rows] for each in self))


def assess(knowledge: Knowledge, points: Points, *, aim: float = 1.0) -> Safety:
    """The safety of any points, if learned outputs may take `aim` times the risk."""
    parts = [_assess(knowledge, part, aim) for part in knowledge.in_parts(points)]
    return Safety(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


def _assess(knowledge: Knowledge, points: Points, aim: float) -> Safety:
    seeds, barred, in_reach = knowledge.seeds, _barred(knowledge, points), knowledge.reach.contains(points)
    at_seeds = seeds.at(points)
    is_seed = at_seeds.any(axis=1)
    vouched = at_seeds[:, ~seeds.deferred].any(axis=1) & ~barred

    def under(surrogate: Surrogate) -> tuple[ByOutput, Mask, Mask]:
        tuning, prediction = knowledge.tuning, surrogate.predict(points, limited=True)
        chance = prediction.chance_outside(tuning.low, tuning.high)
        is_tightened = surrogate is knowledge.surrogate and knowledge.is_grid(points)
        bounds = (
            knowledge.grid_bounds
            if is_tightened
            else present_bounds(tuning, prediction, knowledge.beta, None)
        )
        assert bounds is not None
        fixed = tuning.is_limited & ~tuning.is_learned
        keeps_fixed = (tuning.low[fixed] <= bounds.lower[fixed].T) & (
            tuning.high[fixed] >= bounds.upper[fixed].T
        )
        is_unlikely = chance[tuning.is_learned].sum(axis=0) <= aim * knowledge.risk
        certified = proven = keeps_fixed.all(axis=1) & is_unlikely & in_reach
        if type(tuning.certificate) not in (ConfidenceBounds, NoGate):  # Those two ask only the model.
            certified, proven = beliefs.certify(knowledge, surrogate, points, certified, vouched)
        return chance, certified, proven

    chance, certified, proven = under(knowledge.surrogate)
    if knowledge.supposed is not None:
        # Until its check, a reading in doubt may be true or false, and a setting must be safe either way.
        certified = certified & under(knowledge.supposed)[1]
    trip_chance = np.zeros(len(points))
    if knowledge.boundaries is not None:
        # A seed is suspect only if it has failed itself.
        has_failed = at_seeds[:, seeds.failures > 0].any(axis=1)
        trip_chance = np.where(is_seed, has_failed, knowledge.boundaries.chance_beyond(points))
    return Safety(
        chance, (certified | vouched) & ~barred, certified & proven & ~barred, barred, in_reach, trip_chance
    )


def _barred(knowledge: Knowledge, points: Points) -> Mask:
    axes, barred = knowledge.axes, knowledge.bars.cover(points)
    for exclusion in knowledge.tuning.exclusions:
        barred |= exclusion.excludes(axes, points, points[:0])
    return barred | ~axes.contains(points)

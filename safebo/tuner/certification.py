"""Which settings are safe: what the certificate admits and the seeds, less the bars."""

from typing import NamedTuple

import numpy as np

from safebo import constants
from safebo.gp.mixture import Prediction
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
    is_seed, is_unread = at_seeds.any(axis=1), at_seeds[:, seeds.unread].any(axis=1)
    vouched = is_seed & ~barred & ~at_seeds[:, seeds.suspicious & seeds.unread].any(axis=1)

    def under(surrogate: Surrogate, vouched: Mask) -> tuple[ByOutput, Mask, Mask, Mask]:
        tuning, prediction = knowledge.tuning, surrogate.predict(points, limited=True)
        chance = prediction.chance_outside(tuning.low, tuning.high)
        vouched = vouched & ~_refuted(knowledge, surrogate, prediction) if vouched.any() else vouched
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
        return chance, certified, proven, vouched

    chance, certified, proven, vouched = under(knowledge.surrogate, vouched)
    if knowledge.supposed is not None:
        # Until its check, a reading in doubt may be true or false, and a setting must be safe either way.
        _, holds, _, still_vouched = under(knowledge.supposed, vouched)
        certified, vouched = certified & holds, vouched & (still_vouched | ~is_unread)
    trip_chance = np.zeros(len(points))
    if knowledge.boundaries is not None:
        # A seed is suspect only if it has failed itself.
        has_failed = at_seeds[:, seeds.failures > 0].any(axis=1)
        trip_chance = np.where(is_seed, has_failed, knowledge.boundaries.chance_beyond(points))
    return Safety(
        chance, (certified | vouched) & ~barred, certified & proven & ~barred, barred, in_reach, trip_chance
    )


def _refuted(knowledge: Knowledge, surrogate: Surrogate, prediction: Prediction) -> Mask:
    """Where the readings together break a limit as clearly as one barring reading would."""
    margins, std = knowledge.tuning.margins(prediction.table("mean").T).T, prediction.table("std")
    is_informed = (2 * std**2 < prediction.table("prior_std") ** 2) & (surrogate.counts > 0)[:, None]
    return (is_informed & (margins < -constants.CLEAR_BREACH * std)).any(axis=0)


def _barred(knowledge: Knowledge, points: Points) -> Mask:
    axes, seeds, trials = knowledge.axes, knowledge.seeds, knowledge.trials
    barred = np.zeros(len(points), bool)
    if trials.barred.any():
        places = trials.places(trials.barred)
        is_forgiven = axes.among(places, seeds.points[seeds.recovered], near=True, in_context=False)
        barred = axes.among(points, places[~is_forgiven], near=True, in_context=False)
        barred |= axes.among(points, places[is_forgiven], in_context=False)
        barred &= ~seeds.among(points, seeds.spared)
    for exclusion in knowledge.tuning.exclusions:
        barred |= exclusion.excludes(axes, points, points[:0])
    return barred | ~axes.contains(points)

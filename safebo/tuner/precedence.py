"""Which of the safe settings may be suggested now, and which of them come first."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from safebo import constants
from safebo.tuner import frozen
from safebo.tuner.axes import Axes, Mask, Point, Points, Values
from safebo.tuner.certification import Safety
from safebo.tuner.knowledge import Knowledge

# Readings whose noise is below this share of the prior deviation are exact: repeating one teaches nothing.
_EXACT = 1e-4
# A setting that was read within this many trials could not show what its last reading failed to.
_FRESH = 3


class Situation(NamedTuple):
    """Where things stand when a setting is chosen.

    Attributes:
        context: The contexts' present values.
        pending: The settings whose readings are still to come.
        recent: Where the machine may now stand, the likeliest place first.
        held: The values that the setting must share with its batch, with NaN for the free ones.
    """

    context: Float[np.ndarray, " contexts"]
    pending: Points
    recent: Points
    held: Point | None = None

    def shares(self, axes: Axes, points: Points) -> Mask:
        """The points that have the held values."""
        if self.held is None:
            return np.ones(len(points), bool)
        return ~(np.abs(axes.offsets(points, self.held)) > axes.rounding).any(axis=1)


def passable(knowledge: Knowledge, safety: Safety) -> Mask:
    """What the certificate lets through: the safe points, or without a gate all that are not barred."""
    return safety.safe if knowledge.tuning.certificate.gated else ~safety.barred


def affordable(knowledge: Knowledge, points: Points, safety: Safety, pending: int) -> Mask:
    """What the budget of violations allows. It needs no model to be right.

    Each pending trial counts as a possible violation. Once none may be risked, only seeds and settings that
    were read inside every limit remain. Before that, each violation makes the model's test stricter.
    """
    tuning, trials = knowledge.tuning, knowledge.trials
    budget, harmed = tuning.safeguards.max_violations, trials.violated | trials.tripped
    if budget is None:
        return np.ones(len(points), bool)
    inside = trials.points[((trials.margins >= 0) & ~trials.stale).all(axis=1) & trials.kept_limits]
    was_inside = knowledge.axes.among(points, inside) & ~trials.at(points, harmed)
    spent, budget = harmed.sum(), int(np.asarray(budget))
    accepted = np.where(tuning.is_learned, tuning.safeguards.risk, ndtr(-knowledge.beta))
    caution = constants.RISK_AT_END_OF_BUDGET ** (spent / max(budget, 1))
    is_bold = (accepted * caution < safety.chance.T).any(axis=1) & (spent > 0)
    return knowledge.seeds.among(points) | was_inside | (~is_bold & (spent + pending < budget))


def precedence(
    knowledge: Knowledge, points: Points, safety: Safety, situation: Situation
) -> tuple[Mask, Values | None]:
    """The first of these groups that has a member, and its scores, unless the choice is the rule's.

    1. Seeds that have not been read, in their order.
    2. After a surprise, or readings that repeat, settings that can serve as a check.
    3. Safe settings that are affordable, within a step, and not beyond a trip.
    4. The same with redundant ones: those that are pending, or known exactly.
    5. Seeds, however far they are from the last trial.
    6. Seeds that have failed once, if nothing else is safe.

    Every group holds only settings that share the batch's values.
    """
    axes, seeds, trials, pending = knowledge.axes, knowledge.seeds, knowledge.trials, situation.pending
    allowed = passable(knowledge, safety) & affordable(knowledge, points, safety, len(pending))
    allowed &= situation.shares(axes, points)
    in_step = is_open = allowed & (safety.trip_chance <= constants.TRIP_RISK)
    for limit in knowledge.tuning.step_limits:
        in_step = in_step & ~limit.excludes(axes, points, situation.recent)
    at_seeds = seeds.at(points)
    is_seed, due = seeds.among(points), at_seeds & seeds.unread & ~seeds.at(pending).any(axis=0)
    if (group := is_open & due.any(axis=1)).any():
        return group, -due.argmax(axis=1).astype(float)
    # One check under way is enough.
    if trials.unchecked.any() and not trials.at(pending, trials.kept_limits, in_context=False).any():
        group = in_step & trials.at(points, trials.kept_limits, in_context=False)
        if group.any():
            worth = np.zeros(len(points))
            worth[group] = _worth_as_check(knowledge, points[group], is_seed[group])
            return group, worth
    for output in np.flatnonzero(trials.repeated.any(axis=0)).tolist():
        others = frozen.witnesses(trials, output)
        if trials.at(pending, others, in_context=False).any() or not others.any():
            continue
        if (group := in_step & trials.at(points, others, in_context=False)).any():
            repeated = trials.readings[trials.repeated[:, output], output][-1]
            return group, np.abs(knowledge.surrogate.single_gp(output, points).mean - repeated)
        if in_step.any() and knowledge.tuning.step_limits:  # None lies within a step, so head for one.
            return in_step, -axes.distances(points, trials.points[others]).min(axis=1)
    is_exact = in_step.any() and _readings_are_exact(knowledge, points[in_step][:1])
    is_redundant = axes.among(points, pending)
    if is_exact:
        is_redundant |= trials.at(points, np.all(trials.trusted[:, knowledge.tuning.is_read], axis=1))
    if (group := in_step & ~is_redundant).any():
        return group, None
    if in_step.any():
        # With exact readings and nothing new to try, the rule's scores are rounding error. Stay at the best.
        return in_step, merit(knowledge, points, knowledge.tuning.model.objective) if is_exact else None
    return is_seed & (is_open if is_open.any() else allowed), None


def merit(knowledge: Knowledge, points: Points, objective: int | None) -> Values:
    """Each point's pessimistic objective, or else its uncertainty, in units of the prior."""
    surrogate = knowledge.surrogate
    if objective is None:
        prediction = surrogate.predict(points)
        return (prediction.table("std") / prediction.table("prior_std")).sum(axis=0)
    gp = surrogate.single_gp(objective, points)
    return (gp.mean - knowledge.beta[objective] * np.sqrt(gp.variance)) / np.sqrt(gp.prior_variance)


def _readings_are_exact(knowledge: Knowledge, point: Points) -> bool:
    for group in knowledge.surrogate.groups:
        mixture = group.predict(point)
        if (mixture.noise_std > _EXACT * mixture.prior_std).any():
            return False
    return True


def _worth_as_check(knowledge: Knowledge, points: Points, is_seed: Mask) -> Values:
    """The width of each setting's margin. A seed counts double, since it is safest after a change."""
    tuning, trials, prediction = knowledge.tuning, knowledge.trials, knowledge.surrogate.predict(points)
    mean, std, prior_std = (prediction.table(name).T for name in ("mean", "std", "prior_std"))
    worth = np.maximum(((tuning.margins(mean) - knowledge.beta * std) / prior_std).min(axis=1), 1e-6)
    if not tuning.is_limited.any():
        worth = 1 / (1 + (std / prior_std).sum(axis=1))
    too_fresh = trials.unchecked | (np.arange(len(trials)) >= len(trials) - _FRESH)
    return (
        worth * (1 + is_seed) * np.where(trials.at(points, too_fresh, near=True, in_context=False), 1e-6, 1)
    )

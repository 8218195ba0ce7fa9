"""What a search climbs: one objective, perhaps under further limits that certify nothing.

Several objectives become such goals by limiting all but one of them, which is the ε-constraint method. Unlike
a weighted sum, that finds the concave parts of a front too, and a search slides along those limits as it does
along any other.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from safebo.tuner.axes import Mask, Point, Points
from safebo.tuner.bounds import present_bounds
from safebo.tuner.knowledge import Knowledge

ByObjective = Float[np.ndarray, "points objectives"]
Ends = tuple[Float[np.ndarray, " outputs"], Float[np.ndarray, " outputs"]]

# Where no worst value is stated, the reference lies this share of the front's range beyond its end.
_BEYOND_FRONT = 0.25


class Goal(NamedTuple):
    """An objective or None, and the lowest and the highest value that is wished for each output, if any."""

    objective: int | None
    wishes: Ends | None = None

    def slack(
        self, knowledge: Knowledge, points: Points, *, by_bounds: bool
    ) -> Float[np.ndarray, "wishes points"]:
        """How far the mean, or else the confidence bound, lies inside each wish, in prior deviations."""
        if self.wishes is None:
            return np.zeros((0, len(points)))
        (low, high), is_wished = self.wishes, np.isfinite(self.wishes)
        prediction = knowledge.predict(points, is_wished[0] | is_wished[1])
        lower = upper = prediction.table("mean")
        if by_bounds:
            lower, upper = present_bounds(knowledge.tuning, prediction, knowledge.beta, knowledge.risk)
        slack = np.array([lower - low[:, None], high[:, None] - upper]) / prediction.table("prior_std")
        return np.nan_to_num(slack[is_wished], nan=-1.0)  # A formula may have no value.


def means(knowledge: Knowledge, points: Points, caution: float = 0.0) -> ByObjective:
    """Each objective's mean, less `caution` standard deviations."""
    gps = [knowledge.surrogate.single_gp(each, points) for each in knowledge.tuning.model.objectives]
    return np.column_stack([gp.mean - caution * np.sqrt(gp.variance) for gp in gps])


def pareto_ranks(values: ByObjective) -> np.ndarray:
    """Zero for the rows that none dominates, one for those that only they do, and so on. NaN is last."""
    import moocore  # Imported here because only several objectives need it.

    ranks = np.full(len(values), len(values))
    if (is_whole := ~np.isnan(values).any(axis=1)).any():
        found = moocore.pareto_rank(-values[is_whole])
        ranks[is_whole] = found - found.min()
    return ranks


def undominated(values: ByObjective) -> Mask:
    """The last digits, which a change of units alters, decide nothing."""
    spreads = np.ptp(np.nan_to_num(values), axis=0)
    return (
        pareto_ranks(((values - np.nan_to_num(values[:1])) / np.where(spreads > 0, spreads, 1)).round(9)) == 0
    )


def _front_of_trials(knowledge: Knowledge, context: Point) -> ByObjective:
    """By the present model, in one context. Until a trial has kept every limit, the centre stands in."""
    trials, axes = knowledge.trials, knowledge.axes
    points = trials.points[trials.kept_limits & trials.current]
    points = points if len(points) else (axes.low + axes.high)[None] / 2
    values = means(knowledge, axes.in_context(points, context))
    return values[undominated(values)]


def _stated_worst(knowledge: Knowledge) -> Float[np.ndarray, " objectives"]:
    return np.array([-np.inf if each is None else each for each in knowledge.tuning.model.worst], float)


def reference(
    knowledge: Knowledge, context: Point, hoped: Points | None = None
) -> Float[np.ndarray, " objectives"]:
    """Where the hypervolume is measured from: the stated worst values, or ones beyond the trials' front.

    Any `hoped` settings count as trials.
    """
    stated = _stated_worst(knowledge)
    if np.isfinite(stated).all():
        return stated
    front = _front_of_trials(knowledge, context)
    if hoped is not None and len(hoped):
        values = np.vstack([front, means(knowledge, hoped)])
        front = values[undominated(values)]
    prediction = knowledge.surrogate.predict(knowledge.axes.low[None])
    noise = prediction.table("noise_std")[list(knowledge.tuning.model.objectives), 0]
    chosen = front.min(axis=0) - np.fmax(_BEYOND_FRONT * np.ptp(front, axis=0), noise)
    return np.where(np.isfinite(stated), stated, chosen)


def best_above(knowledge: Knowledge, objective: int, floors: Float[np.ndarray, " objectives"]) -> Goal:
    """The goal of one objective while the others stay above some values."""
    low, high = np.outer([-np.inf, np.inf], np.ones(len(knowledge.tuning.is_read)))
    low[list(knowledge.tuning.model.objectives)] = floors
    low[objective] = -np.inf
    return Goal(objective, (low, high) if np.isfinite(low).any() else None)


def ends_of_front(knowledge: Knowledge) -> list[Goal]:
    return [
        best_above(knowledge, each, _stated_worst(knowledge)) for each in knowledge.tuning.model.objectives
    ]


def within_front(knowledge: Knowledge, context: Point, random: np.random.RandomState) -> Goal:
    """To improve on a random place between two of the best trials, in a random objective."""
    front, objectives = _front_of_trials(knowledge, context), knowledge.tuning.model.objectives
    first, second, share, which = random.uniform(size=4)
    place = share * front[int(first * len(front))] + (1 - share) * front[int(second * len(front))]
    floors = np.maximum(place, _stated_worst(knowledge))
    return best_above(knowledge, objectives[int(which * len(objectives))], floors)

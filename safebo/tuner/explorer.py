"""What a search of a box works with: the known settings, the lengthscales, and a test for the safe set."""

import numpy as np
from jaxtyping import Float

from safebo import constants
from safebo.gp.surrogate import SingleGP
from safebo.tuner import placement
from safebo.tuner.axes import Mask, Point, Points, Values
from safebo.tuner.certification import assess
from safebo.tuner.goals import Goal, pareto_ranks
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.precedence import Situation, affordable, merit, passable
from safebo.tuner.tuning import Tuning

_ELITES, _CHILDREN, _STARTS = 4, 96, 8
_SLOPE_STEP, _LAST = 0.05, 1e4


def follows_slopes(tuning: Tuning) -> bool:
    """Whether the parameters are too many for rays in random directions, and there is a slope to follow."""
    is_many = tuning.axes.is_movable.sum() > constants.FEW_PARAMETERS
    return bool(is_many and tuning.model.objective is not None)


class Explorer:
    """A search's view of what is known. It decides nothing: the gate judges whatever the search finds.

    Args:
        size: The most known settings to list.
        is_for_best: Whether a recommendation is sought, and not a trial.

    Attributes:
        known: The seeds, the newest trials and those that read best, in the present context.
        aim: The share of the risk that an open setting may have.
        trip_risk: The chance of a trip that it may have.
        lengthscales: The limits' shortest along each parameter, and zero for names and contexts.
    """

    def __init__(
        self, knowledge: Knowledge, situation: Situation, size: int, goal: Goal, *, is_for_best: bool = False
    ) -> None:
        self.knowledge, self.axes, self.situation, self.goal = knowledge, knowledge.axes, situation, goal
        self._is_for_best, self.known = (
            is_for_best,
            placement.starts(knowledge.tuning, situation, _known(knowledge, situation, size))[:size],
        )
        self.aim = _aim(knowledge, self.known)
        self.trip_risk = constants.TRIP_RISK_OF_BEST if is_for_best else constants.TRIP_RISK
        self.lengthscales = np.where(self.axes.is_movable, _lengthscales(knowledge), 0)

    def placed(self, points: Points) -> Points:
        """The nearest points that can be set, in the present context and within the known limits."""
        return placement.placed(self.knowledge.tuning, self.situation, points)

    def is_open(self, points: Points) -> Mask:
        """Which of some placed points could be suggested, but for step limits; or else be recommended."""
        knowledge, safety = self.knowledge, assess(self.knowledge, points, aim=self.aim)
        if self._is_for_best:
            # A known region admits more than `best` may return, and a climb would end out there.
            is_known = knowledge.seeds.among(points) | knowledge.trials.at(points, ~knowledge.trials.tripped)
            return safety.safe & (safety.proven | is_known) & (safety.trip_chance <= self.trip_risk)
        is_affordable = affordable(knowledge, points, safety, len(self.situation.pending))
        return passable(knowledge, safety) & is_affordable & (safety.trip_chance <= self.trip_risk)

    def merits(self, points: Points) -> Values:
        """-inf where a point is not open. Rounding keeps the order of equals the same in any unit."""
        values = self.ranked(points, merit(self.knowledge, points, self.goal.objective))
        return np.where(self.is_open(points), values, -np.inf)

    def slack(self, points: Points) -> Float[np.ndarray, "wishes points"]:
        """A recommendation's bounds must keep the goal's wishes. For a trial, they only say where to look."""
        return self.goal.slack(self.knowledge, points, by_bounds=self._is_for_best)

    def missed(self, points: Points) -> Values:
        """By how much each point misses the wishes. Rounded, since a wish may be a trial's very value."""
        return -self.slack(points).round(9).clip(max=0).sum(axis=0)

    def ranked(self, points: Points, values: Values) -> Values:
        """The values; but points that miss a wish come after all others, the nearest first."""
        missed = self.missed(points)
        return np.where(missed > 0, -_LAST - missed, values).round(9)

    def renamed(self, points: Points, draws: Points) -> Points:
        """The points with a random name wherever a draw is below 1, since no line leads from name to name."""
        is_name = self.axes.is_parameter & self.axes.named
        return np.where(is_name & (draws < 1), np.floor(draws * (self.axes.high + 1)), points)

    def window(self) -> tuple[Point, Point]:
        """The corners of the box that the step limits leave."""
        limits = self.knowledge.tuning.step_limits
        windows = np.array([each.window(self.axes, self.situation.recent) for each in limits])
        return windows[:, 0].max(axis=0), windows[:, 1].min(axis=0)

    def objective(self, points: Points) -> SingleGP:
        assert self.goal.objective is not None
        return self.knowledge.surrogate.single_gp(self.goal.objective, points)

    def slope(self, origin: Point) -> Point:
        """By how many prior deviations the objective's mean rises over one lengthscale of each parameter."""
        steps = _SLOPE_STEP * np.diag(self.lengthscales)
        gp = self.objective(origin + np.concatenate([steps, -steps]))
        # Where the mean is flat, rounding errors must not choose a direction.
        return (np.subtract(*np.split(gp.mean, 2)) / (2 * _SLOPE_STEP * gp.prior_variance**0.5)).round(5)

    def climb(self, random: np.random.RandomState, rounds: int, starts: Points | None = None) -> Points:
        """Improve on `starts`, or the known settings, by a narrowing random search. The best come first."""
        # Half of the new points lie around the best, and the rest around the runners-up.
        rows, points, found = np.arange(_CHILDREN), self.known if starts is None else starts, list[Points]()
        parents = np.where(rows % 2, rows // 2 % _ELITES, 0)
        for radius in 0.45 ** np.arange(rounds + 1):
            elites = points[np.argsort(-self.merits(points), kind="stable")[:_ELITES]]
            found.insert(0, elites)
            shape = (_CHILDREN, len(self.lengthscales))
            steps = radius * 0.5 ** random.uniform(0, 5, (_CHILDREN, 1)) * random.normal(size=shape)
            children = self.renamed(
                elites[parents % len(elites)] + steps * self.lengthscales, random.uniform(0, 10, shape)
            )
            points = np.concatenate([elites, self.placed(children)])
        return np.concatenate(found)

    def better_but_for_wishes(self, point: Point) -> Points:
        """The known settings with a better objective than a point, of those that miss a wish."""
        merits = merit(self.knowledge, np.vstack([point, self.known]), self.goal.objective).round(9)
        return self.known[(merits[1:] > merits[0]) & (self.missed(self.known) > 0)]


def _aim(knowledge: Knowledge, known: Points) -> float:
    if not follows_slopes(knowledge.tuning):
        return constants.SEARCH_AIM
    # Where even the safest known setting takes more than the usual share, no step would count as open.
    chances = assess(knowledge, known[:_STARTS]).chance[knowledge.tuning.is_learned].sum(axis=0)
    least = round(float(chances.min(initial=1)) / knowledge.risk, 6)
    return min(max(constants.SEARCH_AIM_AMONG_MANY, constants.SEARCH_AIM_OVER_SAFEST * least), 1)


def _known(knowledge: Knowledge, situation: Situation, size: int) -> Points:
    """Seeds, the newest trials and those that read best, by turns; or the centre, if there are none."""
    axes, trials, seeds = knowledge.axes, knowledge.trials, knowledge.seeds
    readings = trials.readings[:, list(knowledge.tuning.model.objectives)]
    merits = readings.sum(axis=1)
    if readings.shape[1] > 1:
        ranks = pareto_ranks(np.where(trials.kept_limits[:, None], readings, np.nan))
        merits = np.linspace(0, 0.5, len(trials)) - ranks
    merits = np.where(trials.kept_limits & ~trials.in_doubt.any(axis=1), merits, np.nan)
    turns = np.minimum(np.arange(len(trials))[::-1], np.argsort(np.argsort(-merits, kind="stable")))
    placed = axes.in_context(seeds.points, situation.context)
    applies = ~(np.abs(axes.offsets(placed, seeds.points)) > axes.rounding).any(axis=1)
    # Unread seeds must all come to be suggested, however many there are.
    is_due = seeds.unread & ~seeds.breached & (seeds.failures == 0) & ~axes.among(placed, situation.pending)
    turns = np.concatenate([np.where(is_due, -1, np.arange(len(placed)))[applies], turns[~trials.tripped]])
    others = trials.points[~trials.tripped] if len(turns) else (axes.low + axes.high)[None] / 2
    points = np.concatenate([placed[applies], axes.in_context(axes.settable(others), situation.context)])
    return axes.distinct(points[np.argsort(turns, kind="stable")[:size]] if len(turns) else points)


def _lengthscales(knowledge: Knowledge) -> Point:
    groups, axes = knowledge.surrogate.groups, knowledge.axes
    limited = [each for each in groups if each.is_limited] or groups
    return np.min([axes.span, *(each.lengthscales(axes.low, axes.span) for each in limited)], axis=0)

"""Candidates among many parameters, where a random direction gains little and soon meets some limit.

Each sample of the objective's slope asks for a step, which slides along the limits. The ends of those steps
are the targets. The candidates are the furthest open settings along them, along wider steps, and along steps
away from the limits, which can be longer and so teach more.
"""

import numpy as np
from jaxtyping import Float

from safebo.tuner.ascent import Ascent, next_levels, unit
from safebo.tuner.axes import Point, Points
from safebo.tuner.explorer import Explorer
from safebo.tuner.polytope import Polytope, Steps

_TARGETS, _UPHILL, _WIDER, _INWARD, _LEVELS = 16, 8, 8, 6, 8
MOST_POINTS = 1 + _TARGETS + _UPHILL + _WIDER + _INWARD + _LEVELS
_CAUTION, _ASCENT_STEPS, _SLOPE_DIFFERENCE = 0.5, 4, 0.02
# The longest step is at least this share of the objective's lengthscale.
_LEAST_SHARE = 0.3
# In steps: where the rays end, and where the targets lie. Most are far, since near ones would favour trials
# that stay put; but close to a peak, only near ones can beat the best setting.
_LONGEST_STEPS, _TARGET_STEPS = 1.7, np.resize([3, 3, 3, 1, 3, 3, 3, 0.3], (_TARGETS, 1))
# How far the rays start back from the best setting, as shares of the way to the haven.
_BACK = np.resize([0, 0.1, 0, 0.3, 0, 0.03, 0, 0.5], _UPHILL + _WIDER)
# A wish is this many steps long. Where limits block most of the slope, what is left then still makes a step.
_OVERSHOOT = 4.0
# In steps: how far inside the limits each kind of step may aim, and an inward one's momentum.
_UPHILL_INSET, _WIDER_INSET, _INWARD_INSET, _MOMENTUM = 0.6, 0.4, 0.5, 2.0
# An edge is sought within this factor of the latest trials' steps, and no nearer than this share of a step.
_BRACKET, _BISECTIONS, _SHORTEST, _LATEST = 8.0, 4, 3e-3, 4


def propose(explorer: Explorer, random: np.random.RandomState) -> Points:
    """At most `MOST_POINTS` settings to consider."""
    ascent, axes = Ascent(explorer, _CAUTION), explorer.axes
    best, polytope = ascent.leg(ascent.start(), _ASCENT_STEPS)
    length = min(ascent.radius, _step_length(explorer, best))
    slopes = _sampled_slopes(explorer, polytope, random)
    steps = np.array([polytope.nearest(each) for each in _OVERSHOOT * length * unit(slopes)])
    steps *= length / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), length)
    uphill = map(polytope.nearest, steps, length * _UPHILL_INSET * np.linspace(0, 1, _UPHILL))

    haven, onward = _haven(explorer, polytope)
    noise = length * random.normal(size=(_WIDER + _INWARD, steps.shape[1])) / max(steps.shape[1], 1) ** 0.5
    insets = length * random.uniform(size=_WIDER + _INWARD)
    wider = map(polytope.nearest, steps[-_WIDER:] + noise[:_WIDER], _WIDER_INSET * insets[:_WIDER])
    wishes = noise[_WIDER:] + np.outer(np.arange(_INWARD) % 2, _MOMENTUM * length * onward)
    inward = map(polytope.moved(haven).nearest, wishes, _INWARD_INSET * insets[_WIDER:])
    ways = np.array([*uphill, *wider, *(length * unit(each) for each in inward)]) @ polytope.basis
    origins = np.vstack([polytope.at(_BACK[:, None] * polytope.step_to(haven[None])), [haven] * _INWARD])
    origins[-2:] = explorer.renamed(origins[-2:], random.uniform(0, 2, (2, len(axes.span))))

    others = [best, polytope.at(_TARGET_STEPS * steps), next_levels(explorer, polytope, slopes[:_LEVELS], 1)]
    return np.vstack([explorer.placed(np.vstack(others)), _edges(explorer, origins, ways, length)])


def _step_length(explorer: Explorer, point: Point) -> float:
    """In spans. A step shows the slope best where the objective's curvature adds as much as its noise."""
    axes, gp = explorer.axes, explorer.objective(point[None])
    lengths = (gp.bank.lengthscales(axes.low, axes.span)[0] / axes.span)[axes.is_movable]
    share = max(_LEAST_SHARE, float(gp.noise_variance[0] / gp.prior_variance) ** 0.25)
    return round(share * float(np.exp(np.log(lengths).mean())) / _LONGEST_STEPS, 6)


def _sampled_slopes(explorer: Explorer, polytope: Polytope, random: np.random.RandomState) -> Steps:
    free = len(polytope.basis)
    probes = polytope.at(_SLOPE_DIFFERENCE * np.eye(free + 1, free, -1))
    gp, differences = explorer.objective(probes), np.eye(free, free + 1, 1) - np.eye(1, free + 1)
    variances, directions = np.linalg.eigh(differences @ gp.covariance(probes) @ differences.T)
    # The symmetric root does not depend on the signs that the eigenvectors happen to have.
    root = directions * np.sqrt(np.maximum(variances, 0)) @ directions.T
    return differences @ gp.mean + random.normal(size=(_TARGETS, free)) @ root


def _haven(explorer: Explorer, polytope: Polytope) -> tuple[Point, Float[np.ndarray, " free"]]:
    """The trial with the most room from its nearest limit, and the direction in which it lies from the rest.

    A seed may lie next to a limit, where only tiny steps are safe. From the haven they grow quickly.
    """
    trials, is_limited = explorer.knowledge.trials, explorer.knowledge.tuning.is_limited
    points, margins = trials.points[trials.kept_limits], trials.margins[trials.kept_limits][:, is_limited]
    if len(points) < 2 or not is_limited.any():
        return polytope.origin, np.zeros(len(polytope.basis))
    is_read = ~np.isnan(margins)
    room = np.fmin.reduce(margins / margins.std(axis=0, where=is_read), axis=1, initial=1e9)
    haven = explorer.placed(points[[room.round(6).argmax()]])
    return haven[0], unit(polytope.step_to(haven)[0] - polytope.step_to(points).mean(axis=0))


def _edges(explorer: Explorer, origins: Points, ways: Points, length: float) -> Points:
    """The furthest open setting along each way, by bisection."""
    axes, tuning, recent = explorer.axes, explorer.knowledge.tuning, explorer.situation.recent
    low, high = np.full(origins.shape, -np.inf), np.full(origins.shape, np.inf)
    if tuning.step_limits and len(recent):
        # Half of the rays lead from where the machine stands towards their ends, and stay within a step.
        low[::2], high[::2] = explorer.window()
        here = axes.in_context(recent[:1], explorer.situation.context)
        ends = here + axes.offsets(origins[::2] + ways[::2], here)
        origins[::2], ways[::2] = here, np.where(axes.is_movable, ends.clip(low[::2], high[::2]) - here, 0)

    def along(shares: Float[np.ndarray, " rays"]) -> Points:
        return explorer.placed((origins + shares[:, None] * ways).clip(low, high))

    usual = _latest_step(explorer) / np.maximum(np.linalg.norm(ways / axes.span, axis=1), _SHORTEST * length)
    outer = np.clip(_BRACKET * usual, _SHORTEST * _BRACKET**2, _LONGEST_STEPS)
    inner = outer / _BRACKET**2
    for _ in range(_BISECTIONS):
        middle = np.sqrt(inner * outer)
        is_open = explorer.is_open(along(middle))
        inner, outer = np.where(is_open, middle, inner), np.where(is_open, outer, middle)
    return along(inner)


def _latest_step(explorer: Explorer) -> float:
    """How far the latest trials lay from the nearest one before them, in spans."""
    points = explorer.knowledge.trials.points
    distances = explorer.axes.distances(points[1:][-_LATEST:], points)
    is_earlier = np.tri(distances.shape[0], distances.shape[1], len(points) - len(distances) - 1, dtype=bool)
    return float(distances.min(axis=1, where=is_earlier, initial=1).round(6).mean()) if len(distances) else 0

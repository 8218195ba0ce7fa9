"""The certified settings that trade several objectives best.

Each of many directions from the reference keeps the setting that reaches furthest along it, and new settings
are bred from those, as in MOEA/D (Zhang and Li 2007). Even directions spread them as the hypervolume rewards.
"""

import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from safebo.tuner import goals
from safebo.tuner.ascent import Ascent
from safebo.tuner.axes import Points
from safebo.tuner.explorer import Explorer, follows_slopes
from safebo.tuner.goals import ByObjective, Goal
from safebo.tuner.knowledge import Knowledge

# By the number of objectives, the steps along an edge of the simplex of directions: 48, 190 and 165 in all.
_STEPS = {2: 47, 3: 18, 4: 8}
_CAUTION, _CLIMBS_WITHIN, _ROUNDS, _CHILDREN, _MATES = 0.5, 8, 16, 256, 8


def _directions(count: int) -> Float[np.ndarray, "directions objectives"]:
    steps = _STEPS[count]
    lattice = [each for each in itertools.product(range(steps + 1), repeat=count) if sum(each) == steps]
    return np.array(lattice) + 0.3


def _leaders(values: ByObjective, reference: Float[np.ndarray, " objectives"]) -> Int[np.ndarray, " leaders"]:
    """The rows that reach furthest along some direction."""
    gains = values - reference
    is_inside = (gains > 0).all(axis=1)
    ranges = np.abs(gains[is_inside] if is_inside.any() else gains).max(axis=0)
    shares = gains / np.where(ranges > 0, ranges, 1)
    # The sum breaks ties in favour of a row that is better in the objectives that do not bind.
    reaches = (shares[:, None] / _directions(len(reference))).min(axis=2) + 1e-5 * shares.sum(axis=1)[:, None]
    return np.unique(reaches.round(10).argmax(axis=0))


def thinned(values: ByObjective, reference: Float[np.ndarray, " objectives"]) -> Int[np.ndarray, " front"]:
    """The rows that no other dominates, or an even choice of them. Beyond the reference only if all are.

    They run from the best in the first objective to the worst.
    """
    rows = np.flatnonzero(goals.undominated(values) & ~np.isnan(values).any(axis=1))
    is_inside = (values[rows] > reference).all(axis=1)
    rows = rows[is_inside] if is_inside.any() else rows
    rows = rows if len(rows) <= len(_directions(len(reference))) else rows[_leaders(values[rows], reference)]
    return rows[np.argsort(-values[rows, 0], kind="stable")]


def search(knowledge: Knowledge, explore: Callable[[Goal], Explorer]) -> Points:
    """Open settings on the front of a box, or the known ones if none is open."""
    ends, random = goals.ends_of_front(knowledge), np.random.RandomState(0)
    explorer = explore(ends[0])
    points, context = explorer.known, explorer.situation.context
    reference = goals.reference(knowledge, context)
    if follows_slopes(knowledge.tuning):
        # Among many parameters, random steps alone would seldom improve on anything.
        aims = [*ends, *(goals.within_front(knowledge, context, random) for _ in range(_CLIMBS_WITHIN))]
        points = np.concatenate([points, *(Ascent(explore(each), _CAUTION).summit() for each in aims)])
    if not (is_open := explorer.is_open(points)).any():
        return explorer.known
    points = points[is_open]
    values = goals.means(knowledge, points, _CAUTION)
    for radius in np.geomspace(0.5, 0.02, _ROUNDS):
        leaders = _leaders(values, reference)
        children = _children(explorer, points[leaders], radius, random)
        points = np.concatenate([points[leaders], children[explorer.is_open(children)]])
        values = goals.means(knowledge, points, _CAUTION)
    return points[_leaders(values, reference)]


def _children(explorer: Explorer, parents: Points, radius: float, random: np.random.RandomState) -> Points:
    """On lines through two neighbours, and then a random step of up to `radius` lengthscales away."""
    axes, shape = explorer.axes, (_CHILDREN, parents.shape[1])
    nearest = np.argsort(axes.distances(parents, parents).round(6), axis=1, kind="stable")[:, :_MATES]
    first = (random.uniform(size=_CHILDREN) * len(parents)).astype(int)
    second = nearest[first, (random.uniform(size=_CHILDREN) * nearest.shape[1]).astype(int)]
    along = (
        random.uniform(-1, 1, (_CHILDREN, 1))
        * axes.offsets(parents[second], parents[first])
        * axes.is_movable
    )
    off = (
        radius
        * 0.5 ** random.uniform(0, 5, (_CHILDREN, 1))
        * random.normal(size=shape)
        * explorer.lengthscales
    )
    return explorer.placed(explorer.renamed(parents[first] + along + off, random.uniform(0, 10, shape)))

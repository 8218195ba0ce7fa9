"""Where to call a simulator: at the real trials, and then where that best informs the next suggestion."""

from collections.abc import Callable

import numpy as np

from safebo import constants
from safebo.gp.emulator import Emulator, Outputs
from safebo.gp.sources import Values
from safebo.tuner import placement
from safebo.tuner.axes import Points
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.precedence import Situation

# An emulator's cost grows with the cube of its rows. Calls stop sooner than tables do, as each refits it.
MOST_SOURCE_ROWS, _MOST_ROWS_CALLED, MOST_SOURCE_CALLS = 4096, 1000, 64
# Each suggestion may spend a slope's worth of calls, and this many more.
_SPARE_CALLS = 8
_MOST_TARGETS, _NEIGHBOURS, _SAMPLE, _SLIGHT = 96, 96, 16, 0.35


def choose(
    knowledge: Knowledge,
    emulator: Emulator,
    trust: Values,
    situation: Situation,
    number: int,
    candidates: Callable[[], Points],
) -> Points:
    """The settings to call it at before suggestion `number`; none once it has had enough, or is wrong."""
    axes, trials, asked = knowledge.axes, knowledge.trials, emulator.rows.points
    is_of_use = trust >= constants.LOST_TRUST
    if len(asked) >= _MOST_ROWS_CALLED or (emulator.gives.any() and not is_of_use.any()):
        return asked[:0]
    # The newest trials come first, in case there are more than the calls allow.
    tried = trials.points[trials.taken.any(axis=1)][::-1]
    tried = axes.distinct(tried[~axes.among(tried, asked)][:MOST_SOURCE_CALLS])
    each = min(int(axes.is_movable.sum()) + _SPARE_CALLS, MOST_SOURCE_CALLS)
    count = min((number + 1) * each, _MOST_ROWS_CALLED, len(asked) + MOST_SOURCE_CALLS) - len(asked)
    if len(tried) or count <= 0:
        return tried[: _MOST_ROWS_CALLED - len(asked)]
    # Unlike the newer generators, this one promises the same stream in every NumPy release.
    pool = _pool(knowledge, situation, candidates(), np.random.RandomState([number, len(asked)]))
    pool = pool[~axes.among(pool, asked)]
    # Fewer rows than two slopes take cannot show how well they are interpolated.
    if not len(pool) or (len(asked) >= 2 * each and _is_known(knowledge, emulator, is_of_use, pool)):
        return pool[:0]
    return pool[_most_informative(emulator, int(is_of_use.argmax()), pool, count)]


def _is_known(knowledge: Knowledge, emulator: Emulator, outputs: Outputs, pool: Points) -> bool:
    """Whether, over most of the pool, what a call could add is lost in what is not known of the machine."""
    pool = pool[:: 1 + len(pool) // _SAMPLE]
    doubt = emulator.surrogate.predict_outputs(outputs, pool).table("std")
    whole = knowledge.surrogate.predict_outputs(outputs, pool).table("std")
    shares = np.nan_to_num(doubt / whole)[outputs].max(axis=0, initial=0)
    return bool(outputs.any() and np.median(shares) < _SLIGHT)


def _pool(
    knowledge: Knowledge, situation: Situation, candidates: Points, random: np.random.RandomState
) -> Points:
    """The candidates nearest to where the machine stands, and in a box some of their neighbours."""
    axes, tuning, here = knowledge.axes, knowledge.tuning, [*situation.recent, candidates[0]][0]
    nearest = np.argsort(axes.distances(candidates, here[None])[:, 0].round(9), kind="stable")
    if tuning.table is not None:
        return candidates[nearest[: _MOST_TARGETS + _NEIGHBOURS]]
    chosen = candidates[np.sort(random.permutation(len(candidates))[:_MOST_TARGETS])]
    steps = constants.REACH / 2 * axes.span * axes.is_movable * random.normal(size=(_NEIGHBOURS, len(here)))
    neighbours = placement.placed(tuning, situation, chosen[random.choice(len(chosen), _NEIGHBOURS)] + steps)
    return axes.distinct(np.concatenate([chosen, neighbours]))


def _most_informative(emulator: Emulator, output: int, pool: Points, count: int) -> list[int]:
    """VTL on the emulator of one output, with the whole pool as its targets."""
    gp, chosen = emulator.surrogate.single_gp(output, pool), list[int]()
    covariance, noise = gp.covariance(pool) / gp.prior_variance, gp.noise_variance / gp.prior_variance
    for _ in range(min(count, len(pool))):
        variances = np.diag(covariance).clip(0) + noise
        scores = (covariance**2).sum(axis=0) / variances
        scores[chosen] = -1
        chosen.append(best := int((scores / (scores.max() or 1)).round(6).argmax()))
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variances[best]
    return chosen

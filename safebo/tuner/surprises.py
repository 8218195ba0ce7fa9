"""The verdict on each trial: surprises, checks, confirmations, changes of the machine, penalties and bars.

A surprising reading is held in doubt, and the next trial is a check at a setting that was read before. If the
check is surprising too, the machine has changed. If not, the reading stays out of the model until another one
confirms it.
"""

import numpy as np
from jaxtyping import Bool

from safebo import constants
from safebo.constants import SURPRISE
from safebo.gp.surrogate import Forecast
from safebo.tuner.axes import Points
from safebo.tuner.trials import Rows, Trials
from safebo.tuner.tuning import Tuning

ByOutput = Bool[np.ndarray, " outputs"]


def judge(tuning: Tuning, trials: Trials, seeds: Points, expected: Forecast) -> bool:
    """Fill in the verdicts on the newest trial. Say whether the model simply takes its readings.

    `expected` is the forecast of that one trial.
    """
    trials.deviations[-1] = np.nan_to_num(expected.deviation)
    is_surprise, is_plain = np.abs(trials.deviations[-1]) > SURPRISE, True
    trials.restart[-1] |= trials.violated[-1] or is_surprise.any()
    if tuning.safeguards.doubt_surprises:
        is_plain = not _note_penalties(tuning, trials, expected)
        if is_surprise.any() or trials.unchecked.any():
            is_surprise &= ~_is_first_at_seed(tuning, trials, seeds)
            _doubt(tuning, trials, expected, is_surprise)
            is_plain = False
        # Bounds can be tightened only by readings that join the end of those taken.
        trials.restart[-1] |= not is_plain
    trials.barred[-1] = trials.tripped[-1] or (
        trials.violated[-1] and _is_clear_breach(tuning, trials, expected)
    )
    if trials.changed[-1]:
        trials.mark_change()
    return is_plain


def _note_penalties(tuning: Tuning, trials: Trials, expected: Forecast) -> bool:
    """Find an objective's penalty values, such as -1e9, and say whether that has changed any verdict.

    The first few readings cannot show what is usual, so earlier ones are looked at again.
    """
    output = tuning.model.objective
    if output is None or tuning.is_limited[output] or np.isnan(trials.readings[-1, output]):
        return False
    rows = np.flatnonzero(trials.current & ~np.isnan(trials.readings[:, output]))
    falls = trials.readings[rows[0], output] - trials.readings[rows, output]
    # Repeats of the first setting differ only by noise, which says nothing of what is usual.
    sizes = np.sort(np.abs(falls[(falls != 0) & (trials.points[rows] != trials.points[rows[0]]).any(axis=1)]))
    if not len(sizes):
        return False
    usual = max(sizes[(len(sizes) - 1) // 2], 0 if tuning.is_learned[output] else expected.prior_std[output])
    is_penalty = falls > constants.PENALTY * usual
    has_changed = (is_penalty != trials.penalty[rows, output]).any()
    trials.penalty[rows, output] = is_penalty
    return bool(has_changed)


def _is_first_at_seed(tuning: Tuning, trials: Trials, seeds: Points) -> ByOutput:
    """Nothing could check an output's first reading at a seed, so it is never in doubt."""
    same = tuning.axes.same
    seeds = seeds[same(seeds, np.array([trials.points[-1], trials.asked[-1]])).any(axis=1)]
    visits = (same(seeds, trials.points) | same(seeds, trials.asked)) & trials.current
    return (~(visits[:, :-1] @ ~np.isnan(trials.readings[:-1]))).any(axis=0)


def _doubt(tuning: Tuning, trials: Trials, expected: Forecast, is_surprise: ByOutput) -> None:
    """The newest trial may be a check, may confirm earlier surprises, and may be held in doubt itself."""
    earlier = np.arange(len(trials)) < trials.batch[-1]
    if _is_check(tuning, trials, earlier):
        trials.changed[-1] = is_surprise.any() or _differs_from_last(tuning, trials, expected)
        if not trials.changed[-1]:
            _pass_check(trials, trials.unchecked & earlier)
    if not is_surprise.any():
        return
    confirmed = _confirmed(tuning, trials, expected) & ~trials.changed[-1]
    trials.in_doubt[confirmed] = trials.bad_news[confirmed] = trials.unchecked[confirmed] = False
    if not confirmed.any():
        # A surprise in a limit casts doubt on the whole trial.
        trials.in_doubt[-1] = ~np.isnan(trials.readings[-1]) & (
            is_surprise | is_surprise[tuning.is_limited].any()
        )
        trials.bad_news[-1] = (is_surprise & (trials.margins[-1] < tuning.margins(expected.mean))).any()
        trials.unchecked[-1] = True


def _is_check(tuning: Tuning, trials: Trials, earlier: Rows) -> bool:
    """Whether a surprise awaits its check, and the newest trial read a limit where one was kept before."""
    reads_limit = (~np.isnan(trials.readings[-1]) & tuning.is_limited).any() or not tuning.is_limited.any()
    places = np.array([trials.points[-1], trials.asked[-1]])
    is_repeat = trials.at(places, trials.kept_limits & earlier, near=True, in_context=False).any()
    return bool((trials.unchecked & earlier).any() and reads_limit and is_repeat)


def _pass_check(trials: Trials, checked: Rows) -> None:
    """Free the readings that were held back only for sharing a trial with a surprise."""
    trials.in_doubt[checked] &= np.abs(trials.deviations[checked]) > SURPRISE
    trials.unchecked[checked] = False


def _differs_from_last(tuning: Tuning, trials: Trials, expected: Forecast) -> bool:
    repeats = tuning.axes.same(trials.points[-1:], trials.points[:-1]).T & trials.trusted[:-1]
    last, outputs = len(repeats) - 1 - repeats[::-1].argmax(axis=0), np.arange(repeats.shape[1])
    noise_std = np.fmax(np.fmax(trials.noise_std[-1], trials.noise_std[last, outputs]), expected.noise_std)
    differences = np.abs(trials.readings[-1] - trials.readings[last, outputs])
    return bool(
        (
            repeats.any(axis=0) & (noise_std > 0) & (differences > constants.CLEARLY_DIFFERENT * noise_std)
        ).any()
    )


def _confirmed(tuning: Tuning, trials: Trials, expected: Forecast) -> Rows:
    """The trials in doubt that were surprising in the same way: at this setting or, if plausible, nearby."""
    axes, deviations, point = tuning.axes, trials.deviations, trials.points[-1:]
    ratios, matters = (
        deviations / deviations[-1],
        np.maximum(np.abs(deviations), np.abs(deviations[-1])) > SURPRISE,
    )
    agrees = (~matters | ((ratios > 0.5) & (ratios < 2))).all(axis=1)
    is_huge = np.abs(trials.readings[-1] - expected.mean) > constants.PLAUSIBLE_SCALES * expected.prior_std
    is_plausible = ~(is_huge.any() | trials.violated[-1] | trials.violated)
    is_nearby = axes.distances(point, trials.points)[0] <= constants.NEARBY
    is_close = axes.same(point, trials.points, near=True)[0] | (is_nearby & is_plausible)
    return trials.in_doubt.any(axis=1) & trials.current & agrees & is_close & ~trials.penalty[-1].any()


def _is_clear_breach(tuning: Tuning, trials: Trials, expected: Forecast) -> bool:
    """Whether the newest trial broke a limit by more than noise explains: alone, or with its repeats."""
    margins, own = trials.margins[-1], trials.noise_std[-1]
    excused = constants.CLEAR_BREACH * np.where(np.isnan(own), expected.noise_std, own)
    repeats = tuning.axes.same(trials.asked[-1:], trials.asked[:-1], in_context=False).T & trials.trusted[:-1]
    total = margins + trials.margins[:-1].sum(axis=0, where=repeats)
    is_clear = margins < -np.minimum(excused, np.asarray(tuning.safeguards.noise_bound))
    adds_up = total < -excused * np.sqrt(1 + repeats.sum(axis=0))
    is_wild = trials.in_doubt[-1] & (np.abs(trials.deviations[-1]) > SURPRISE)
    return bool(((margins < 0) & (is_clear | adds_up | is_wild)).any())

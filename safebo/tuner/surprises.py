"""Surprises, and what follows them: checks, confirmations and changes of the machine.

A surprising reading is held in doubt, and the next trial is a check at a setting that was read before. If the
check is surprising too, the machine has changed. If not, the reading stays out of the model until another one
confirms it, unless it looks like a kink. Several failures in a row bring a check too.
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


def _is_first_at_seed(tuning: Tuning, trials: Trials, seeds: Points) -> ByOutput:
    """Nothing could check an output's first reading at a seed, so it is never in doubt."""
    same = tuning.axes.same
    seeds = seeds[same(seeds, np.array([trials.points[-1], trials.asked[-1]])).any(axis=1)]
    visits = (same(seeds, trials.points) | same(seeds, trials.asked)) & trials.current
    return (~(visits[:, :-1] @ ~np.isnan(trials.readings[:-1]))).any(axis=0)


def doubt(tuning: Tuning, trials: Trials, seeds: Points, expected: Forecast) -> bool:
    """The newest trial may be a check, may confirm earlier surprises, and may be held in doubt itself.

    Say whether any of that was in question.
    """
    is_surprise = np.abs(trials.deviations[-1]) > SURPRISE
    if not (is_surprise.any() or trials.unchecked.any()):
        return False
    is_surprise &= ~_is_first_at_seed(tuning, trials, seeds)
    earlier = np.arange(len(trials)) < trials.batch[-1]
    if _is_check(tuning, trials, earlier):
        trials.changed[-1] = is_surprise.any() or _differs_from_last(tuning, trials, expected)
        if not trials.changed[-1]:
            _pass_check(trials, trials.unchecked & earlier)
    if not is_surprise.any():
        return True
    confirmed = _confirmed(tuning, trials, expected) & ~trials.changed[-1]
    trials.in_doubt[confirmed] = trials.bad_news[confirmed] = trials.unchecked[confirmed] = False
    if not confirmed.any():
        # A surprise in a limit casts doubt on the whole trial.
        trials.in_doubt[-1] = ~np.isnan(trials.readings[-1]) & (
            is_surprise | is_surprise[tuning.is_limited].any()
        )
        trials.bad_news[-1] = (is_surprise & (trials.margins[-1] < tuning.margins(expected.mean))).any()
        trials.unchecked[-1] = True
        trials.kinked[-1] = is_surprise & _may_be_kink(tuning, trials, expected)
    return True


def check_failures(trials: Trials) -> None:
    """Ask for a check after several failures in a row. If that fails too, the machine has changed."""
    failed, earlier = trials.failed & trials.current, np.arange(len(trials)) < trials.batch[-1]
    if not failed[-1]:
        return
    if (trials.unchecked & failed & earlier).any() and _is_repeat(trials, earlier):
        trials.changed[-1] = True
    elif failed[-constants.FAILURES_BEFORE_CHECK :].sum() == constants.FAILURES_BEFORE_CHECK:
        trials.unchecked[-1] = trials.kept_limits.any()


def _is_check(tuning: Tuning, trials: Trials, earlier: Rows) -> bool:
    """Whether a surprise awaits its check, and the newest trial read a limit where one was kept before."""
    reads_limit = (~np.isnan(trials.readings[-1]) & tuning.is_limited).any() or not tuning.is_limited.any()
    reads_limit &= not trials.failed[-1]
    return bool((trials.unchecked & earlier).any() and reads_limit and _is_repeat(trials, earlier))


def _is_repeat(trials: Trials, earlier: Rows) -> bool:
    """Whether the newest trial was at a setting where an earlier one kept every limit."""
    # An experiment from elsewhere may miss its setting a little, and has no other word of what was meant.
    places, near = np.array([trials.points[-1], trials.asked[-1]]), not trials.was_asked[-1]
    return bool(trials.at(places, trials.kept_limits & earlier, near=near, in_context=False).any())


def _may_be_kink(tuning: Tuning, trials: Trials, expected: Forecast) -> ByOutput:
    """Bad news of about the size of a margin is more often the machine's doing than its sensor's."""
    widest = trials.margins.max(axis=0, where=trials.trusted, initial=0)
    loss = tuning.margins(expected.mean) - trials.margins[-1]
    return tuning.is_learned & (loss > 0) & (loss < constants.KINK_MARGINS * widest)


def _pass_check(trials: Trials, checked: Rows) -> None:
    """Free the kinks, and the readings that were held back only for sharing a trial with a surprise."""
    trials.in_doubt[checked] &= (np.abs(trials.deviations[checked]) > SURPRISE) & ~trials.kinked[checked]
    trials.bad_news[checked] &= trials.in_doubt[checked].any(axis=1)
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

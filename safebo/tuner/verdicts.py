"""The verdict on each trial, in the order in which the questions about it are settled."""

import numpy as np

from safebo import constants
from safebo.constants import SURPRISE
from safebo.gp.surrogate import Forecast
from safebo.tuner import bars, frozen, hindsight, surprises
from safebo.tuner.axes import Points
from safebo.tuner.surprises import ByOutput
from safebo.tuner.trials import Trials
from safebo.tuner.tuning import Tuning


def judge(tuning: Tuning, trials: Trials, seeds: Points, expected: Forecast) -> bool:
    """Fill in the verdicts on the newest trial. Say whether the model simply takes its readings.

    `expected` is the forecast of that one trial.
    """
    trials.fails[-1] = _fails(tuning, trials)
    is_unforeseeable = trials.fails[-1] | _leaves_constant(tuning, trials)
    is_plain = not trials.fails[-1].any()
    trials.deviations[-1] = np.where(is_unforeseeable, 0, np.nan_to_num(expected.deviation))
    trials.restart[-1] |= trials.violated[-1] or (np.abs(trials.deviations[-1]) > SURPRISE).any()
    if tuning.safeguards.doubt_surprises:
        is_plain &= not frozen.watch(tuning, trials, expected)
        stale = trials.stale
        trials.deviations[stale] = trials.deviations[stale].clip(-SURPRISE, SURPRISE)
        is_plain &= not hindsight.note_penalties(tuning, trials, expected)
        is_plain &= not hindsight.doubt_first_readings(tuning, trials)
        is_unforeseeable |= stale[-1] | trials.overrules[-1]
        expected = expected._replace(noise_std=np.where(is_unforeseeable, 0, expected.noise_std))
        is_plain &= not surprises.doubt(tuning, trials, seeds, expected)
        surprises.check_failures(trials)
        is_plain &= not trials.changed[-1]
        # Bounds can be tightened only by readings that join the end of those taken.
        trials.restart[-1] |= not is_plain
    trials.barred[-1] = trials.failed[-1] or bars.is_clear_breach(tuning, trials, seeds, expected)
    if trials.changed[-1]:
        trials.mark_change()
    if trials.tied.any() or (trials.margins == 0).any():
        is_plain &= not trials.sensors.learn(np.where(trials.taken, trials.readings, np.nan), trials.tied)
    return is_plain


def _fails(tuning: Tuning, trials: Trials) -> ByOutput:
    """The outputs that have only ever passed, with one value, and now fail.

    An output that fails with different values does measure something, unless its pass has no margin.
    """
    margins = tuning.margins(trials.sensors.constant)
    fails = (margins >= 0) & (trials.margins[-1] < 0)
    if not fails.any():
        return fails
    differs = ((trials.margins < 0) & (trials.readings != trials.readings[-1])).any(axis=0)
    return fails & (~differs | (margins == 0))


def _leaves_constant(tuning: Tuning, trials: Trials) -> ByOutput:
    """The outputs that had one value so far, and now have another that is plausible.

    Constant readings show nothing of how an output varies, so they cannot make that a surprise.
    """
    constant = trials.sensors.constant
    jumps, margins = np.abs(trials.readings[-1] - constant), tuning.margins(constant)
    is_plausible = (jumps <= constants.PLAUSIBLE_SCALES * margins) | (margins == 0)
    return (jumps > 0) & is_plausible & (trials.margins[-1] >= 0)

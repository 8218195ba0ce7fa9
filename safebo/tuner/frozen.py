"""Frozen sensors, which repeat their last reading to the bit.

Equal readings in a row that are unlikely are held back, and the next trial is a check at a setting that once
read otherwise. A floor or a count then reads otherwise again, and a frozen sensor does not.
"""

import numpy as np
from jaxtyping import Int
from scipy.special import ndtr

from safebo import constants
from safebo.gp.surrogate import Forecast
from safebo.tuner.sensors import step_of
from safebo.tuner.trials import Rows, Trials
from safebo.tuner.tuning import Tuning

Run = Int[np.ndarray, " repeats"]


def watch(tuning: Tuning, trials: Trials, expected: Forecast) -> bool:
    """Judge the newest trial's readings that repeat the last ones. Say whether any verdict has changed."""
    is_held = trials.repeated.any(axis=0) | trials.frozen[:-1].any(axis=0)
    before = trials.stale
    for output in np.flatnonzero((trials.tied[-1] | is_held) & ~np.isnan(trials.readings[-1])).tolist():
        run = trials.latest_run(output)
        # A reading beyond a limit is believed however often it comes, since the sensor may be saturated.
        if len(run) == 1 or trials.margins[-1, output] < 0:
            trials.repeated[:, output] = False
        elif trials.frozen[run[-2], output]:
            trials.frozen[-1, output] = True
        else:
            _weigh(tuning, trials, output, run, expected.noise_std[output])
    return bool((before != trials.stale).any())


def witnesses(trials: Trials, output: int) -> Rows:
    """The trials that kept every limit, and read otherwise than an output now does: by more than a step."""
    readings = trials.readings[:, output]
    differences = np.abs(readings - readings[trials.latest_run(output)[-1]])
    return trials.kept_limits & trials.trusted[:, output] & (differences > 1.5 * trials.sensors.step[output])


def _weigh(tuning: Tuning, trials: Trials, output: int, run: Run, noise_std: float) -> None:
    others, repeats = witnesses(trials, output), run[1:]
    if not others.any() or not trials.tied[repeats, output].any():
        trials.repeated[:, output] = False
        return
    readings, unlikely = trials.readings[:, output], constants.UNLIKELY_REPEATS / len(tuning.low)
    levels = np.unique(readings[trials.taken[:, output] | (readings == readings[-1])])
    step, tails = step_of(levels), ndtr(-np.abs(trials.deviations[:, output]))
    checks = repeats[trials.at(trials.points[repeats], others, in_context=False)]
    in_context = repeats[trials.at(trials.points[repeats], others)]
    # Noise or another context can move a setting's value below a floor or within a step. Nothing else
    # brings the same bits.
    margins = np.minimum(levels - tuning.low[output], tuning.high[output] - levels)
    is_level = step or (readings[-1] in levels[[0, -1]] and trials.margins[-1, output] == margins.max())
    chance = tails[in_context].prod() if is_level else tails[checks].prod() * (not len(in_context))
    if chance < unlikely:
        trials.frozen[repeats, output] = trials.found_frozen[-1, output] = True
        trials.repeated[:, output] = False
        return
    earlier = readings[: repeats[0]][~(np.isnan(readings) | trials.frozen[:, output])[: repeats[0]]]
    usual = max(np.mean(np.append(np.diff(earlier) == 0, False)), step / (step + 3 * noise_std or 1))
    # A repeat is less likely still where the forecast had moved away from it.
    is_suspect = (usual * np.minimum(tails[repeats] / constants.UNUSUAL_TAIL, 1)).prod() < unlikely
    # An exact output that is symmetric repeats once by itself, so that is not worth a trial.
    trials.repeated[repeats, output] = is_suspect and len(repeats) > 1 and len(checks) < constants.MOST_CHECKS

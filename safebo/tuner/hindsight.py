"""Readings that only later ones show to be wrong, since nothing was known when they came."""

import numpy as np

from safebo import constants
from safebo.constants import SURPRISE
from safebo.gp.surrogate import Forecast
from safebo.tuner.axes import Points
from safebo.tuner.trials import Trials
from safebo.tuner.tuning import Tuning


def note_penalties(tuning: Tuning, trials: Trials, expected: Forecast) -> bool:
    """Find an objective's penalty values, such as -1e9, and say whether that has changed any verdict.

    The first few readings cannot show what is usual, so earlier ones are looked at again.
    """
    changed = [_note_penalties(tuning, trials, expected, each) for each in tuning.model.objectives]
    return any(changed)


def _note_penalties(tuning: Tuning, trials: Trials, expected: Forecast, output: int) -> bool:
    if tuning.is_limited[output] or np.isnan(trials.readings[-1, output]):
        return False
    rows = np.flatnonzero(trials.current & ~np.isnan(trials.readings[:, output]))
    rows = rows[int(trials.overrules[rows, output].any()) :]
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


def doubt_first_readings(tuning: Tuning, trials: Trials) -> bool:
    """Put an output's first reading in doubt if those around it agree that it is a slip. Say if any was."""
    rows = np.flatnonzero(trials.current & ~trials.tripped)
    if not 2 < len(rows) <= 2 * constants.READINGS_FOR_SCALE:
        return False
    is_read = ~(np.isnan(trials.readings) | trials.stale | trials.penalty)[rows]
    for output in np.flatnonzero(is_read[0] & is_read[-1] & ~trials.overrules[rows].any(axis=0)):
        first, others = rows[0], rows[1:][is_read[1:, output]]
        readings, margins = trials.readings[others, output], trials.margins[[first, *others], output]
        # Two surprises are enough. A learned output is not surprised so early, and needs more readings.
        are_surprises = (np.abs(trials.deviations[others, output]) > SURPRISE).all()
        # A broken limit is never explained away: not the first reading's, nor by way of the others'.
        if len(others) < (2 if are_surprises else constants.READINGS_FOR_SCALE) or (margins < 0).any():
            continue
        offset, spread = trials.readings[first, output] - np.median(readings), np.ptp(readings)
        offsets = tuning.axes.offsets(trials.points[others], trials.points[first]) / tuning.axes.span
        # Surprises already allow for distance, but must not all lie together, far from the first.
        nearest, extent = np.linalg.norm(offsets, axis=1).min(), np.linalg.norm(np.ptp(offsets, axis=0))
        is_amid = nearest <= extent if are_surprises else _surround(offsets)
        if is_amid and (spread or are_surprises) and abs(offset) > constants.PLAUSIBLE_SCALES * spread:
            size = np.abs(trials.deviations[others[0], output]) if are_surprises else offset / readings.std()
            trials.deviations[first, output], trials.deviations[others, output] = np.copysign(size, offset), 0
            trials.in_doubt[first, output] = trials.overrules[-1, output] = True
            cleared = others[~(np.abs(trials.deviations[others]) > SURPRISE).any(axis=1)]
            trials.in_doubt[cleared] = trials.unchecked[cleared] = trials.bad_news[cleared] = False
    return bool(trials.overrules[-1].any())


def _surround(offsets: Points) -> bool:
    """Whether some readings, at these offsets from a setting, could show a linear output's value there."""
    system, target = np.vstack([offsets.T, np.ones(len(offsets))]), np.append(np.zeros(offsets.shape[1]), 1)
    weights = np.linalg.lstsq(system, target, rcond=1e-9)[0]
    return (
        np.allclose(system @ weights, target, atol=1e-6)
        and np.abs(weights).sum() < constants.PLAUSIBLE_SCALES / 2
    )

"""What can be said of the objective: how far it has come, what more trials will bring, and what is left."""

import numpy as np
from jaxtyping import Float

from safebo.problem.space import Rows
from safebo.study.front_scale import FrontScale, volume
from safebo.study.outlook import Outlook
from safebo.study.survey import Survey

# The trials that `expected_gain` looks ahead, and those over which the present pace is taken.
HORIZON, _RECENT = 20, 5
# The gap is the most that is left in this share of the draws. Convergence needs little left in this share.
_SURE_OF_GAP, SURE_OF_END = 0.975, 0.75
# As shares of the gain so far: a gain that no longer matters, and what may be left in all.
_SMALL_SHARE, _SHARE_LEFT = 0.01, 0.05
# In gains that no longer matter: the most that may be in sight when a climb has levelled off, and has ended.
_LEVEL, _ENDED = 3, 2
# A learned objective needs so many readings more than it has parameters to show its slopes, and so many for
# each parameter, and as many again, to show its scale.
_READINGS_FOR_SLOPES, _READINGS_FOR_SCALE = 7, 5
# Those must also spread over this share of a range, or else gain this many noise deviations.
_LEAST_SPREAD, _CLEAR_GAIN = 0.1, 10
# An objective whose lengthscales are this share of the ranges has no room for a second peak.
_BROAD = 0.4


class Progress:
    """All gains are in the objective's units, and count the trials since the machine last changed.

    With several objectives, they are shares of the hypervolume.

    Attributes:
        expected: What the next `HORIZON` trials are likely to gain; None if too few readings show it.
        gap: The most that is left to gain; infinite if the model has seen too little to bound that.
        is_uncertain: Whether one of the open settings may be clearly better than the best.
        is_hidden_by_noise: Whether that is the main hope, and is too slight for one reading to show.
        has_converged: Whether more trials are unlikely to matter.
    """

    def __init__(self, survey: Survey, outlook: Outlook, tolerance: float | None) -> None:
        points, highest, noise = _record(survey) if len(survey.objectives) == 1 else _record_of_front(survey)
        so_far = float(highest[-1])
        lately, recently = (so_far - highest[max(len(points) - 1 - each, 0)] for each in (HORIZON, _RECENT))
        slight = max(_SMALL_SHARE * so_far, noise / HORIZON**0.5)
        small = tolerance or slight
        certified, size = float(outlook.certified.mean()), survey.engine.space.size
        self.is_uncertain = certified > small

        # A stated prior is taken at its word, and so is a learned one once there is nothing left to try.
        is_trusted = (
            not any(survey.engine.outputs[at].learned for at in survey.objectives) or outlook.is_exhausted
        )
        knows_scale = is_trusted or (
            len(points) >= _READINGS_FOR_SCALE * (size + 1)
            and (so_far > _CLEAR_GAIN * noise or _has_spread(survey, points))
        )
        # A GP ends every trend within a lengthscale, so it bounds nothing while a climb goes on.
        is_bounded = is_trusted or (knows_scale and max(certified, outlook.foreseen) <= _LEVEL * slight)
        most = float(np.quantile(outlook.left, _SURE_OF_GAP)) if is_bounded else np.inf
        # The very best setting lies between those of the survey, and may gain a little more.
        self.gap = most + slight

        # What is certified is there for the taking. What lies further out comes only at the present pace.
        expected = max(np.median(outlook.certified), min(outlook.foreseen, recently * HORIZON / _RECENT))
        is_known = is_trusted or len(points) >= size + _READINGS_FOR_SLOPES
        self.expected = float(min(expected, self.gap)) if is_known else None
        self.is_hidden_by_noise = is_known and max(small, outlook.foreseen) < certified < 2 * noise

        has_ended = knows_scale and not self.is_uncertain and outlook.foreseen <= _ENDED * small
        is_borne_out = is_trusted or lately <= _ENDED * small
        is_little_left = np.quantile(outlook.left, SURE_OF_END) <= (
            tolerance or max(_SHARE_LEFT * so_far, small)
        )
        # Far from the readings a GP always expects another peak, which a single broad hill does not have.
        self.has_converged = most <= small or bool(
            has_ended
            and is_borne_out
            and (is_little_left or all(_is_one_hill(survey, at) for at in survey.objectives))
        )


def _record(survey: Survey) -> tuple[Rows, Float[np.ndarray, " trials"], float]:
    """Where the objective was read, the best gain after each trial by today's model, and the noise."""
    engine, trials, is_read = survey.engine, survey.engine.trials, survey.engine.trials.trusted[:, 0]
    points = engine.tuner.tuning.axes.in_context(trials.points[is_read], engine.context_point(survey.context))
    noise = float(np.median(survey.view.noise_std[0]))
    if not len(points):
        return points, np.zeros(1), noise
    means = abs(engine.units.unit[0]) * engine.tuner.surrogate.single_gp(0, points).mean
    return points, np.maximum.accumulate(np.where(trials.kept_limits[is_read], means - means[0], 0)), noise


def _record_of_front(survey: Survey) -> tuple[Rows, Float[np.ndarray, " trials"], float]:
    """The same for the hypervolume of the trials, as a share of the front's."""
    engine, trials, scale, count = (
        survey.engine,
        survey.engine.trials,
        FrontScale(survey),
        len(survey.objectives),
    )
    is_read, noise = trials.trusted[:, :count].any(axis=1), float(np.median(scale.noise_std, axis=0).max())
    points = engine.tuner.tuning.axes.in_context(trials.points[is_read], engine.context_point(survey.context))
    if not len(points):
        return points, np.zeros(1), noise
    values = scale.scaled(engine.view(engine.rows(points), quantiles=False).mean[:count].T)
    values[~trials.kept_limits[is_read]] = 0
    # Only the latest trials tell the pace, so the earlier ones share one figure.
    first = max(len(points) - HORIZON, 1)
    volumes = [volume(values[:each]) for each in range(first, len(points) + 1)]
    return (
        points,
        np.pad(volumes, (first - 1, 0), "edge") / (volume(scale.mean[: survey.leading]) or 1),
        noise,
    )


def _has_spread(survey: Survey, points: Rows) -> bool:
    axes = survey.engine.tuner.tuning.axes
    return bool((np.ptp(points, axis=0) / axes.span).round(6).max() >= _LEAST_SPREAD)


def _is_one_hill(survey: Survey, objective: int) -> bool:
    """Whether the readings have shown an objective's lengthscales to be long."""
    axes = survey.engine.tuner.tuning.axes
    if not survey.engine.outputs[objective].learned or not axes.is_movable.any():
        return False
    shares = (
        survey.lengthscales_of(objective)[axes.is_movable[axes.is_parameter]] / axes.span[axes.is_movable]
    )
    return bool(np.log(shares.clip(max=1)).mean() >= np.log(_BROAD))

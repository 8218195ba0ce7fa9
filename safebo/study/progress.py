"""How far a study has come, by its present model, and whether that model has seen enough to look ahead."""

import numpy as np

from safebo.study.outlook import HORIZON
from safebo.study.survey import Survey

# A learned objective needs so many readings more than it has parameters to show its slopes, and so many for
# each parameter, and as many again, to show its scale.
_READINGS_FOR_SLOPES, _READINGS_FOR_SCALE = 7, 5
# The trials must also spread over this share of a range, or else over a lengthscale of the limits.
_LEAST_SPREAD = 0.1
# While the later half of the trials brings more than this share of the gain, no end of it is in sight.
_STILL_CLIMBING = 0.4
# An objective whose lengthscales are this share of the ranges has no room for a second peak.
_SMOOTH = 0.4


class Progress:
    """All gains are in the objective's units, among the trials since the machine last changed.

    Attributes:
        so_far: What the best trial gains over the first; `lately` is what the last `HORIZON` have added.
        resolution: The least gain that `HORIZON` readings could show.
        knows_slopes: Whether the model can foresee the objective near the trials.
        knows_scale: Whether it can bound the objective far from them.
        is_smooth: Whether the readings show a single broad hill.
    """

    def __init__(self, survey: Survey) -> None:
        engine, trials = survey.engine, survey.engine.trials
        axes, objective, size = engine.tuner.tuning.axes, engine.outputs[0], engine.space.size
        is_read = trials.trusted[:, 0]
        points = axes.in_context(trials.points[is_read], engine.context_point(survey.context))
        count, highest = len(points), np.zeros(1)
        if count:
            means = abs(engine.units.unit[0]) * engine.tuner.surrogate.single_gp(0, points).mean
            highest = np.maximum.accumulate(np.where(trials.kept_limits[is_read], means - means[0], 0))
        self.so_far, self.lately = (
            float(highest[-1]),
            float(highest[-1] - highest[max(count - 1 - HORIZON, 0)]),
        )
        self.resolution = float(np.median(survey.view.noise_std[0])) / HORIZON**0.5
        self.knows_slopes, self.knows_scale, self.is_smooth = True, True, False
        if objective.learned:
            lengths = np.minimum(_LEAST_SPREAD * axes.span[:size], survey.lengthscales)
            has_spread = count > 0 and (np.ptp(points[:, :size], axis=0) >= lengths * (1 - 1e-6)).any()
            is_climbing = self.so_far - highest[count // 2] > max(
                _STILL_CLIMBING * self.so_far, 2 * self.resolution
            )
            self.knows_slopes = count >= size + _READINGS_FOR_SLOPES
            self.knows_scale = bool(
                count >= _READINGS_FOR_SCALE * (size + 1) and has_spread and not is_climbing
            )
            shares = survey.lengthscales_of(0)[axes.is_movable[:size]] / axes.span[axes.is_movable]
            self.is_smooth = bool(len(shares) and np.log(shares.clip(max=1)).mean() >= np.log(_SMOOTH))

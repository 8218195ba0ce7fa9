"""What a simulator or an earlier machine would say at any setting, from GPs that are fitted to its rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from safebo.gp.groups import Observations
from safebo.gp.hyperprior import Learned
from safebo.gp.numpy_prior import Points
from safebo.gp.refitting import Effort
from safebo.gp.surrogate import Cells, Surrogate
from safebo.model import Model, Prior

Outputs = Bool[np.ndarray, " outputs"]

# Rows whose noise is below this share of their scale are taken at their word, and are not smoothed.
_EXACT = 3e-3
# Rows come by the dozen, and every look at a setting costs each GP their square. So an emulator has few GPs,
# which are seldom chosen anew. Its errors show in the residuals, where the real readings judge them.
_EFFORT = Effort((0, 2, 8, 24, 64, 160, 400, 1024), most_gps=3)


class SourceRows(NamedTuple):
    """All that a source has said, oldest first, with NaN for an output that it did not give."""

    points: Points
    values: Float[np.ndarray, "rows outputs"]

    def starts_with(self, others: "SourceRows") -> bool:
        return all(
            np.array_equal(ours[: len(theirs)], theirs, equal_nan=True)
            for ours, theirs in zip(self, others, strict=True)
        )


class Emulator:
    """It borrows only the kernels of the real outputs, since a source may be biased or wrongly scaled.

    Attributes:
        gives: The outputs that some row has.
    """

    def __init__(self, model: Model, point: np.ndarray) -> None:
        priors = [Prior(each.kernel, 1.0, None) for each in model.priors]
        self.surrogate = Surrogate(
            Model(priors, (), model.objectives, partial_readings=True),
            [Learned(scale_stated=False, noise_stated=False)] * len(priors),
            point,
            None,
            effort=_EFFORT,
        )
        self.take(SourceRows(np.empty((0, len(point))), np.empty((0, len(priors)))))

    def take(self, rows: SourceRows) -> None:
        """Make these all of the rows. They must start with those that it had."""
        (points, values), count = rows, len(rows.points)
        unknown, times = np.full(values.shape, np.nan), np.arange(count)
        observations = Observations(points, times, 0 * times, values, unknown, np.zeros(values.shape))
        self.surrogate.follow(observations, (count, 0))
        self.rows = rows
        self.gives: Outputs = ~np.isnan(values).all(axis=0)
        self._row_at = {point.tobytes(): row for row, point in enumerate(points)}

    def at_trials(self, points: Points) -> tuple[Cells, Cells]:
        """The mean and the variance; but an exact row's own value, which later rows cannot change."""
        prediction = self.surrogate.predict_outputs(self.gives, points)
        mean, std, noise_std, scale = (
            np.nan_to_num(prediction.table(name).T) for name in ("mean", "std", "noise_std", "prior_std")
        )
        rows = np.array([self._row_at.get(point.tobytes(), -1) for point in points])
        said = self.rows.values[rows]
        is_exact = (rows >= 0)[:, None] & ~np.isnan(said) & (noise_std <= _EXACT * scale)
        return np.where(is_exact, said, mean), np.where(is_exact, 0, std**2)

"""A scale on which several objectives can be weighed together, whatever their units."""

import numpy as np
from jaxtyping import Float

from safebo.problem.hypervolume import hypervolume
from safebo.study.survey import Survey

Values = Float[np.ndarray, "*settings objectives"]


class FrontScale:
    """Each objective is 0 at the hypervolume's reference, and 1 at its best on the front.

    Attributes:
        mean: The posterior mean at the survey's settings; likewise `std` and `noise_std`.
    """

    def __init__(self, survey: Survey) -> None:
        engine, view, count = survey.engine, survey.view, len(survey.objectives)
        origin, unit = engine.units.origin[:count], engine.units.unit[:count]
        # A reference that was chosen from the trials alone would hide how much longer the front may grow.
        hoped = survey.points[(view.chance.sum(axis=0) < 0.5) & ~view.barred & ~view.suspect]
        self._reference = origin + unit * engine.tuner.reference(engine.context_point(survey.context), hoped)
        leading = slice(max(survey.leading, 1))
        # While the front lies at or beyond the reference, its uncertainty is the only scale there is.
        ranges = np.maximum(
            abs(view.mean[:count, leading].T - self._reference), view.std[:count, leading].T
        ).max(axis=0)
        self._ranges = np.sign(unit) * np.where(ranges > 0, ranges, 1)
        self.mean = self.scaled(view.mean[:count].T)
        self.std, self.noise_std = (each[:count].T / abs(self._ranges) for each in (view.std, view.noise_std))

    def scaled(self, values: Values) -> Values:
        return (values - self._reference) / self._ranges


def volume(values: Values) -> float:
    return hypervolume(values, np.zeros(values.shape[-1]))


def missed(found: float, whole: float) -> float:
    """The share of one hypervolume that another lacks."""
    return max(1 - found / whole, 0) if whole else 0.0


def lead_over(front: Values, values: Values) -> Float[np.ndarray, "*settings"]:
    """By how much `values` could all fall and still add to the front; negative where they add nothing."""
    lead = values.min(axis=-1)
    for point in front:
        lead = np.minimum(lead, (values - point).max(axis=-1))
    return lead

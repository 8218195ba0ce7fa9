"""The hypervolume, which is how good a front of trade-offs is."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike


def hypervolume(values: Float[np.ndarray, "settings objectives"], reference: ArrayLike) -> float:
    """The volume above `reference` that some row beats. All are maximized, and a row with NaN is left out."""
    import moocore  # Imported here because only several objectives need it.

    gains = np.asarray(values, float) - reference
    gains = gains[(gains > 0).all(axis=1)]
    return (
        float(moocore.hypervolume(gains, ref=np.zeros(gains.shape[1]), maximise=True)) if len(gains) else 0.0
    )

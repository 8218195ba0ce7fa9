"""What a bank has learned of one output's hyperparameters, for people to read."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri

from safebo.gp.bank import Bank
from safebo.gp.hyperprior import STRETCHES

_QUANTILES = np.array([0.5, 0.05, 0.95])
_WITHIN = (np.arange(20) + 0.5) / 20


class Hyperparameters(NamedTuple):
    """For each, the median, the 5% and the 95% quantile.

    Attributes:
        stretch: The factor on each dimension's guessed lengthscale.
        drift: In scales per trial.
    """

    stretch: Float[np.ndarray, "3 dims"]
    scale: Float[np.ndarray, " 3"]
    noise_std: Float[np.ndarray, " 3"]
    drift: Float[np.ndarray, " 3"]


def summarize(bank: Bank, member: int) -> Hyperparameters:
    hypotheses, weights = bank.hypotheses, bank.weights[:, member]
    assert hypotheses.stretches is not None

    def quantiles(values: Float[np.ndarray, "gps values"]) -> Float[np.ndarray, " 3"]:
        order = np.argsort(values, axis=None)
        shares = np.cumsum(weights[order // values.shape[1]]) / values.shape[1]
        return values.flat[order[np.searchsorted(shares, _QUANTILES)]]

    # Each GP stands for a cell of the lattice, and for a distribution of scales.
    stretches = STRETCHES[hypotheses.kernels, None] * (STRETCHES[1] / STRETCHES[0]) ** (_WITHIN - 0.5)
    freedom = min(bank.freedom[member], 1e12)
    scales = bank.scales[:, member, None] * np.sqrt(freedom / chdtri(freedom, _WITHIN))
    return Hyperparameters(
        np.outer(quantiles(stretches), hypotheses.stretches.relevance),
        quantiles(scales),
        quantiles(scales * hypotheses.ratios[:, None]),
        quantiles(hypotheses.drifts[:, None]),
    )

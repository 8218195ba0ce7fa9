"""The gaps and complexities of Cheshire et al. (2023): which cells make a problem hard."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from safebo._checks import check_probability
from safebo._devices import on_cpu
from safebo.bandit.inputs import as_rates, as_weights
from safebo.confidence import bernoulli_kl

_kl = jax.jit(bernoulli_kl)


class Complexity(NamedTuple):
    """Δ_i, how closely cell i's rate must be known, and H_i, the labels that takes up to a log factor."""

    gaps: Float[np.ndarray, " cells"]
    hardness: Float[np.ndarray, " cells"]


def complexity(rates: ArrayLike, epsilon: float = 0.05, weights: ArrayLike | None = None) -> Complexity:
    """Δ_i = min(1 - μ_i, sup{x : x·W_i(x) < εp(1 - μ_i)}) and H_i = 1/min kl(μ_i, μ_i ± Δ_i).

    W_i(x) is the weight of the other cells within x of μ_i. The minus side is left out where
    μ_i <= Δ_i. H is infinite where Δ is 0: at a rate of exactly 1, and everywhere if p = 0.
    """
    truth = as_rates("rates", rates)
    shares = as_weights(weights, len(truth))
    check_probability("epsilon", epsilon)
    order = np.argsort(truth)
    rising, total = truth[order], np.append(0, np.cumsum(shares[order]))
    allowance = epsilon * (shares @ truth) * (1 - truth)

    # x·W(x) rises with x. Floats sort like their bit patterns, so 63 halvings find the sup to the last bit.
    inside, outside = np.zeros(len(truth), np.int64), (1 - truth).view(np.int64)
    for _ in range(63):
        middle = (inside + outside + 1) // 2
        x = middle.view(float)
        near = total[np.searchsorted(rising, truth + x, "right")] - total[np.searchsorted(rising, truth - x)]
        fits = x * np.maximum(near - shares, 0) < allowance
        inside, outside = np.where(fits, middle, inside), np.where(fits, outside, middle - 1)
    gaps = inside.view(float)

    with on_cpu():
        above = np.where(gaps < 1 - truth, _kl(truth, np.minimum(truth + gaps, 1)), np.inf)
        below = np.where(gaps < truth, _kl(truth, np.maximum(truth - gaps, 0)), np.inf)
    with np.errstate(divide="ignore"):
        return Complexity(gaps, np.where(gaps > 0, 1 / np.minimum(above, below), np.inf))

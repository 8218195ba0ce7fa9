"""The certificate: a bound on an order's regret that holds whenever the cells' intervals do.

For the cut after the k best cells,

    V_k = min over θ < 1 of [Σ_{i≤k} w_i(θ - L_i)₊ + Σ_{i>k} w_i(U_i - θ)₊] / (1 - θ)

and d∞ <= C = min(1, max_k V_k / Σ w_i L_i). docs/ranking.md has the argument.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from safebo._checks import is_traced
from safebo.bandit.inputs import as_order, as_rates, as_weights, in_float64
from safebo.confidence import Interval
from safebo.errors import InputError


class Certificate(NamedTuple):
    """A bound on the regret of an order, cut by cut.

    Attributes:
        bound: C, which is at least the regret of `order`.
        order: Cells, best first.
        risks: V_k for each of the K - 1 cuts.
        thresholds: The θ that attains each V_k. It falls with k.
    """

    bound: Float[Array, ""]
    order: Int[Array, " cells"]
    risks: Float[Array, " cuts"]
    thresholds: Float[Array, " cuts"]


def _sweep(lower: Array, upper: Array, weights: Array) -> tuple[Array, Array]:
    """(V_k, θ_k) for cells listed best first, in 3K steps after one sort.

    With A the cells above the cut that have L <= θ, and B those below it that have U > θ, the
    bracket over 1 - θ equals slope/(1 - θ) + offset, where

        slope = Σ_A w(1 - L) - Σ_B w(1 - U),        offset = Σ_B w - Σ_A w.

    Each step lowers θ past one bound if that leaves the slope at zero or more. Otherwise θ is the
    minimizer, and the cut moves down one cell. Since θ only falls, the rounding errors in `slope`
    stay small beside 1 - θ.
    """
    cells = len(weights)
    bounds, weight = jnp.concatenate([lower, upper]), jnp.tile(weights, 2)
    mass = weight * (1 - bounds)
    falling = jnp.argsort(-bounds).astype(jnp.int32)
    place = jnp.zeros_like(falling).at[falling].set(jnp.arange(2 * cells, dtype=jnp.int32))

    def read(table: Array, index: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)

    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (cut, passed), (slope, _) = position, sums = carry
        bound = read(falling, passed)
        counts = jnp.where(bound < cells, bound < cut, bound - cells >= cut)
        drop = jnp.where(counts, read(mass, bound), 0)
        lowers = (passed < 2 * cells) & (drop <= slope)
        joins, leaves = read(place, cut) >= passed, read(place, cells + cut) < passed
        rise = joins * read(mass, cut) + leaves * read(mass, cells + cut)
        moved = joins * read(weight, cut) + leaves * read(weight, cut)
        change = jnp.where(
            lowers, jnp.stack([-drop, counts * read(weight, bound)]), jnp.stack([rise, -moved])
        )
        return (position + jnp.stack([~lowers, lowers]), sums + change), (cut, sums)

    start = jnp.zeros(2, jnp.int32), jnp.zeros(2, bounds.dtype)
    _, (cut, sums) = jax.lax.scan(step, start, length=3 * cells)
    # A cut is settled at the last step that it is seen in.
    settled = jnp.cumsum(jnp.zeros(cells + 1, jnp.int32).at[cut].add(1))[1:cells] - 1
    thresholds = jnp.append(bounds[falling], 0)[settled - jnp.arange(1, cells)]
    slope, offset = sums[settled].T
    return jnp.maximum(slope / (1 - thresholds) + offset, 0), thresholds


@jax.jit
def certify(order: Int[Array, " cells"], interval: Interval, weights: Float[Array, " cells"]) -> Certificate:
    risks, thresholds = _sweep(interval.lower[order], interval.upper[order], weights[order])
    worst, positives = jnp.max(risks, initial=0), jnp.sum(weights * interval.lower)
    return Certificate(jnp.where(worst == 0, 0, jnp.minimum(worst / positives, 1)), order, risks, thresholds)


def certificate(
    lower: ArrayLike, upper: ArrayLike, weights: ArrayLike | None = None, ranking: ArrayLike | None = None
) -> Certificate:
    """Bound the regret of `ranking` for all rates in [lower, upper], in O(K log K) time and O(K) memory.

    `ranking` lists the cells best first. By default they are taken in the order given.
    """
    low = as_rates("lower", lower)
    high = as_rates("upper", upper, len(low))
    if not is_traced((low, high)) and (low > high).any():
        cell = (low > high).argmax()
        raise InputError(f"Cell {cell} has lower = {low[cell]:g} above upper = {high[cell]:g}. Swap them.")
    order = as_order("ranking", range(len(low)) if ranking is None else ranking, len(low))
    return in_float64(certify, order, Interval(low, high), as_weights(weights, len(low)))

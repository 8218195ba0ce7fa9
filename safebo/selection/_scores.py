"""The compiled part of a greedy batch: the pool's moments, their rank-one update, and the scores."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from safebo import information

_UNROLLED_TARGETS = 16
_PADDED_BELOW = 2**16


class Moments(NamedTuple):
    """`variances[0]` is σ²(x). ITL adds `variances[1]`, σ²(x | targets), and carries no covariance."""

    variances: Float[Array, "posteriors rows"]
    covariance: Float[Array, "targets rows"]
    target_variance: Float[Array, " targets"]


Score: TypeAlias = Callable[[Moments, ArrayLike], Float[Array, " rows"]]


def pad(values: np.ndarray) -> np.ndarray:
    """Zeros after the last row, so that pools of nearly one size share their compiled code.

    In a large pool the copy would cost more than compiling does.
    """
    count = values.shape[-1]
    extra = -count % max(2 ** count.bit_length() // 8, 64)
    if count >= _PADDED_BELOW or extra == 0:
        return values
    return np.concatenate([values, np.zeros((*values.shape[:-1], extra), dtype=values.dtype)], axis=-1)


def _sum_over_targets(term: Callable[[Array, Array], Array], moments: Moments) -> Float[Array, " rows"]:
    """Σ_a term(k(a, ·), σ²(a)). Written out, since XLA's sum down a column is 20 times slower on a CPU."""

    def add(total: Array, start: Array | int, count: int) -> Array:
        for offset in range(count):
            total += term(moments.covariance[start + offset], moments.target_variance[start + offset])
        return total

    groups, rest = divmod(len(moments.covariance), _UNROLLED_TARGETS)
    total = add(jnp.zeros_like(moments.variances[0]), groups * _UNROLLED_TARGETS, rest)
    if groups == 0:
        return total
    return jax.lax.fori_loop(
        0, groups, lambda group, total: add(total, group * _UNROLLED_TARGETS, _UNROLLED_TARGETS), total
    )


def vtl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    squared = _sum_over_targets(lambda covariance, _: covariance**2, moments)
    return information.variance_reduction(squared, moments.variances[0] + noise_variance)


def itl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    return information.information_gain(moments.variances[0], moments.variances[1], noise_variance)


def mm_itl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    reading_variance = moments.variances[0] + noise_variance
    term = functools.partial(information.marginal_information, reading_variance=reading_variance)
    return _sum_over_targets(term, moments)


def ctl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    term = functools.partial(information.correlation, variance=moments.variances[0])
    return _sum_over_targets(term, moments)


def uncertainty(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    return jnp.sqrt(moments.variances[0])


def undirected_itl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    """Every row is a target, so none has variance left once the targets are known."""
    return information.information_gain(moments.variances[0], 0, noise_variance)


@functools.partial(jax.jit, donate_argnums=0)
def condition(
    moments: Moments, rows: Float[ArrayLike, "posteriors rows"], targets: Float[ArrayLike, " targets"]
) -> Moments:
    """k ← k - wwᵀ in place, given w = k(·, x)/√v(x) on the pool's rows and on the targets."""
    rows, targets = jnp.asarray(rows), jnp.asarray(targets)
    return Moments(
        jnp.maximum(moments.variances - rows**2, 0),
        moments.covariance - targets[:, None] * rows[:1],
        jnp.maximum(moments.target_variance - targets**2, 0),
    )


@functools.partial(jax.jit, static_argnums=0)
def evaluate(score: Score, moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    return score(moments, noise_variance)


@jax.jit
def best(scores: Float[ArrayLike, " rows"], available: Bool[ArrayLike, " rows"]) -> tuple[Array, Array]:
    """The best available row, and its score."""
    masked = jnp.where(available, scores, -jnp.inf)
    index = information.first_best(masked)
    return index, masked[index]

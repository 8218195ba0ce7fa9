"""The compiled part of a greedy batch: the pool's moments, their rank-one update, and the scores."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from safebo import information

_UNROLLED_TARGETS = 16


class Moments(NamedTuple):
    """σ²(x), and either the covariance with the targets or, for ITL, `explained`: σ²(x) - σ²(x | targets).

    That difference is carried by itself, since rounding would swallow it where the noise is large.
    """

    variance: Float[Array, " rows"]
    explained: Float[Array, " rows"] | None
    covariance: Float[Array, "targets rows"]
    target_variance: Float[Array, " targets"]


Score: TypeAlias = Callable[[Moments, ArrayLike], Float[Array, " rows"]]


def _sum_over_targets(term: Callable[[Array, Array], Array], moments: Moments) -> Float[Array, " rows"]:
    """Σ_a term(k(a, ·), σ²(a)). Written out, since XLA's sum down a column is 20 times slower on a CPU."""

    def add(total: Array, start: Array | int, count: int) -> Array:
        for offset in range(count):
            total += term(moments.covariance[start + offset], moments.target_variance[start + offset])
        return total

    groups, rest = divmod(len(moments.covariance), _UNROLLED_TARGETS)
    total = add(jnp.zeros_like(moments.variance), groups * _UNROLLED_TARGETS, rest)
    if groups == 0:
        return total
    return jax.lax.fori_loop(
        0, groups, lambda group, total: add(total, group * _UNROLLED_TARGETS, _UNROLLED_TARGETS), total
    )


def vtl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    squared = _sum_over_targets(lambda covariance, _: covariance**2, moments)
    return information.variance_reduction(squared, moments.variance + noise_variance)


def itl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    """What the targets leave unexplained acts as noise on what they explain."""
    assert moments.explained is not None
    return information.explained_information(moments.explained, moments.variance, noise_variance)


def mm_itl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    reading_variance = moments.variance + noise_variance
    term = functools.partial(information.marginal_information, reading_variance=reading_variance)
    return _sum_over_targets(term, moments)


def ctl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    term = functools.partial(information.correlation, variance=moments.variance)
    return _sum_over_targets(term, moments)


def uncertainty(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    return jnp.sqrt(moments.variance)


def undirected_itl(moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    """Every row is a target, so none has variance left once the targets are known."""
    return information.explained_information(moments.variance, moments.variance, noise_variance)


@functools.partial(jax.jit, donate_argnums=0)
def condition(
    moments: Moments, rows: Float[ArrayLike, "posteriors rows"], targets: Float[ArrayLike, " targets"]
) -> Moments:
    """k ← k - wwᵀ in place, given w = k(·, x)/√v(x) on the pool's rows and on the targets.

    For ITL, `rows[1]` is w under the posterior that has seen the targets.
    """
    rows, targets = jnp.asarray(rows), jnp.asarray(targets)
    return Moments(
        jnp.maximum(moments.variance - rows[0] ** 2, 0),
        None if moments.explained is None else moments.explained - rows[0] ** 2 + rows[1] ** 2,
        moments.covariance - targets[:, None] * rows[:1],
        jnp.maximum(moments.target_variance - targets**2, 0),
    )


@functools.partial(jax.jit, static_argnums=0)
def evaluate(score: Score, moments: Moments, noise_variance: ArrayLike) -> Float[Array, " rows"]:
    return score(moments, noise_variance)

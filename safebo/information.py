"""What one reading at x teaches about a target a: the formulas behind ITL, VTL, MM-ITL and CTL.

They are elementwise and shared by the safe optimizer and by data selection. k is the posterior
covariance k(a, x), σ² a latent variance, and v(x) = σ²(x) + ρ²(x) the variance of a reading.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int


def _ratio(numerator: ArrayLike, denominator: ArrayLike) -> Float[Array, "..."]:
    """The quotient, or zero where the denominator vanishes: a known value has nothing to teach or learn."""
    positive = jnp.asarray(denominator) > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def squared_correlation(
    covariance: Float[Array, "..."], target_variance: ArrayLike, reading_variance: ArrayLike
) -> Float[Array, "..."]:
    """r² = k² / (σ²(a)·v(x)), kept below 1 against rounding."""
    squared = covariance**2 * _ratio(1, target_variance) * _ratio(1, reading_variance)
    return jnp.minimum(squared, 1 - jnp.finfo(squared.dtype).eps)


def variance_reduction(squared_covariance: ArrayLike, reading_variance: ArrayLike) -> Float[Array, "..."]:
    """VTL: k² / v(x). It is linear in k², which may therefore be summed over targets first."""
    return _ratio(squared_covariance, reading_variance)


def explained_information(
    explained: ArrayLike, variance: ArrayLike, noise_variance: ArrayLike
) -> Float[Array, "..."]:
    """ITL: ½ ln[(σ²(x) + ρ²) / (σ²(x | A) + ρ²)], where `explained` is σ²(x) - σ²(x | A).

    Far from A that is too small to survive a subtraction from σ²(x), so it is taken as it is.
    """
    explained = jnp.clip(explained, 0, variance)
    return 0.5 * jnp.log1p(explained / (variance - explained + noise_variance))


def marginal_information(
    covariance: Float[Array, "..."], target_variance: ArrayLike, reading_variance: ArrayLike
) -> Float[Array, "..."]:
    """MM-ITL: -½ ln(1 - r²)."""
    return -0.5 * jnp.log1p(-squared_correlation(covariance, target_variance, reading_variance))


def correlation(
    covariance: Float[Array, "..."], target_variance: ArrayLike, variance: ArrayLike
) -> Float[Array, "..."]:
    """CTL: k / (σ(a)·σ(x)), signed."""
    return jnp.clip(covariance * _ratio(1, jnp.sqrt(target_variance)) * _ratio(1, jnp.sqrt(variance)), -1, 1)


def first_best(scores: Float[Any, " points"]) -> Int[Any, ""]:
    """The index of the best score, in jax or NumPy. Those within `tie_margin` tie, and the first wins."""
    best = scores.max()
    return (scores >= best - tie_margin(best)).argmax()


def tie_margin(score: Float[Any, ""]) -> Float[Any, ""]:
    """How far below `score` another may lie and still tie, so that rounding decides nothing."""
    numpy, relative = score.__array_namespace__(), 1e-9 if score.dtype == jnp.float64 else 1e-5
    return numpy.where(numpy.isfinite(score), relative * abs(score), 0)

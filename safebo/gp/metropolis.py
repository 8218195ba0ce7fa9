"""Refreshing a weighted sample of hyperparameters: resampling it, then moving it by Metropolis steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo.gp.hyperprior import Hyperprior

Draws = Float[Array, "particles hyperparameters"]
Weights = Float[Array, " particles"]

# By how many posterior standard deviations the sample is shifted towards steepness, and towards drift.
_TILT = (0.7, 0.9)


def _tilt(hyperprior: Hyperprior, covariance: Float[Array, "size size"]) -> Float[Array, " size"]:
    """A small chance of a violation comes from the few GPs that vary fastest.

    So those are sampled more often than they deserve, by the factor exp(draw · tilt).
    """
    danger = hyperprior.danger.astype(covariance.dtype)
    deviations = jnp.sqrt(((danger @ covariance) * danger).sum(axis=1))
    tilt = (jnp.array(_TILT, covariance.dtype) / deviations) @ danger
    return tilt if hyperprior.limits else 0 * tilt


def refreshed(
    key: PRNGKeyArray,
    hyperprior: Hyperprior,
    draws: Draws,
    evidence_of: Callable[[Draws], Weights],
    log_weights_given: Callable[[Weights], Weights],
    *,
    steps: Int[Array, ""],
    most_steps: int,
) -> tuple[Draws, Weights]:
    """New draws, and the log of the factor by which each was favoured. Their weights must undo that.

    Args:
        draws: Standard normal coordinates of the hyperprior.
        evidence_of: The log likelihood of the readings under each of some draws.
        log_weights_given: The weights of `draws`, from their evidence.
    """
    count, size = draws.shape
    normals = jax.random.normal(key, (most_steps + 1, count, size + 2), draws.dtype)
    uniforms = jax.scipy.special.ndtr(normals[:, :, size:])
    centred = draws - draws.mean(axis=0, keepdims=True)
    covariance = centred.T @ centred / count + 0.02 * jnp.eye(size)
    spread, tilt = jnp.linalg.cholesky(covariance), _tilt(hyperprior, covariance)

    def resample(draws: Draws, evidence: Weights) -> tuple[Draws, Weights]:
        bounds = jnp.cumsum(jax.nn.softmax(log_weights_given(evidence) + draws @ tilt))
        marks = (jnp.arange(count) + uniforms[0, 0, 0]) / count
        kept = jnp.minimum((marks[:, None] > bounds[None]).sum(axis=1), count - 1)
        return draws[kept], evidence[kept]

    def step(number: Int[Array, ""], chains: tuple[Draws, Weights]) -> tuple[Draws, Weights]:
        # Pass 0 only evaluates the draws as they stand, which spares compiling that a second time.
        draws, evidence = chains
        lengths = jnp.where(number > 0, 2.4 / size**0.5 * 0.25 ** uniforms[number, :, 1], 0)
        proposed = draws + lengths[:, None] * (normals[number, :, :size] @ spread.T)
        found = evidence_of(proposed)
        gain = found - evidence - ((proposed**2).sum(axis=1) - (draws**2).sum(axis=1)) / 2
        gain += (proposed - draws) @ tilt
        taken = (jnp.log(uniforms[number, :, 0]) < gain) & Hyperprior.admits(proposed)
        stepped = jnp.where(taken[:, None], proposed, draws), jnp.where(taken, found, evidence)
        return jax.lax.cond(number > 0, lambda: stepped, lambda: resample(draws, found))

    draws, _ = jax.lax.fori_loop(0, steps + 1, step, (draws, jnp.zeros(count, draws.dtype)))
    return draws, draws @ tilt

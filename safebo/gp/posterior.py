"""What every representation of a GP posterior offers: blocks and products, never the whole matrix."""

import abc
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values
from safebo._pytrees import replace
from safebo.model import Prior

Readings = Float[Array, " outputs"]


def relative_jitter(dtype: Any) -> float:
    """Added to a covariance's diagonal before factoring it, as a share of the prior variance."""
    return 1e-10 if dtype == jnp.float64 else 1e-3


def least_noise_variance(variance: Array) -> Array:
    """Below this, rounding would shrink σ to nothing. Overstating the noise keeps every guarantee."""
    return (1e-14 if variance.dtype == jnp.float64 else 1e-4) * variance


class Update(eqx.Module):
    """The latest reading, which changed the covariance from k to k - column·columnᵀ.

    Attributes:
        index: The point that was read, or -1 for a place outside the set.
        column: k(·, x) / sqrt(v(x)).
        kept: ρ²(x) / v(x), the least share of any variance that the reading left.
    """

    index: Int[Array, ""]
    column: Values
    kept: Float[Array, ""]


class Posterior(eqx.Module):
    """The posterior of outputs that share kernel and noise, and therefore one covariance k.

    Attributes:
        mean: μ of each output.
        variance: σ² of the latent function.
        noise_variance: ρ².
        prior_variance: The largest prior variance over the points: the outputs' unit.
        count: Readings so far.
        log_det: ln det(I + P^-½ K P^-½) over the readings.
        latest: The last of the `updates` so far. A reading that was missing makes one that changes nothing.
    """

    mean: Float[Array, "outputs points"]
    variance: Values
    noise_variance: Values
    prior_variance: Float[Array, ""]
    count: Int[Array, ""]
    log_det: Float[Array, ""]
    latest: Update
    updates: Int[Array, ""]

    @property
    def reading_variance(self) -> Values:
        """v = σ² + ρ²."""
        return self.variance + self.noise_variance

    @property
    def jitter(self) -> Float[Array, ""]:
        return relative_jitter(self.variance.dtype) * self.prior_variance

    @abc.abstractmethod
    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        """k(rows, columns)."""

    @abc.abstractmethod
    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        """k(·, indices)."""

    def rows(self, indices: Indices) -> Float[Array, "block points"]:
        """k(indices, ·). With the long axis last, a CPU applies a formula to it with vector instructions."""
        return self.columns(indices).T

    @abc.abstractmethod
    def multiply(self, vector: Values, where: Mask | None = None) -> Values:
        """k · vector; if `where` is given, only those entries need be right."""

    @abc.abstractmethod
    def sample_deviations(self, key: PRNGKeyArray, count: int) -> Float[Array, "points count"]:
        """Joint samples of N(0, k)."""

    @abc.abstractmethod
    def observe(self, index: Int[Array, ""], readings: Readings) -> Self:
        """Condition on a reading of each output at one of the points. Unless all are finite, do nothing."""

    def with_room(self, readings: int) -> Self:
        """The same posterior, with room to imagine so many more readings, if it can make room."""
        return self

    def imagine(self, index: Int[Array, ""]) -> Self:
        """Condition the covariance on a reading that has not arrived. An index of -1 does nothing."""
        return self.observe(index, jnp.where(index >= 0, self.mean[:, index], jnp.nan))

    def _conditioned(
        self, update: Update, innovation: Readings, is_read: Bool[Array, ""], **changes: Any
    ) -> Self:
        """The posterior after `update`, given (reading - μ) / sqrt(v). Unless `is_read`, both are void."""
        return replace(
            self,
            mean=self.mean + innovation[:, None] * update.column[None],
            variance=jnp.maximum(self.variance - update.column**2, 0),
            count=self.count + is_read,
            log_det=self.log_det - jnp.log(update.kept),
            latest=update,
            updates=self.updates + 1,
            **changes,
        )


def prior_fields(priors: tuple[Prior, ...], points: Float[Array, "points dims"]) -> dict[str, Any]:
    """The fields of a `Posterior` that has seen nothing."""
    variance, zero = priors[0].kernel.diagonal(points), jnp.zeros((), points.dtype)
    return {
        "mean": jnp.stack([prior.mean_at(points) for prior in priors]),
        "variance": variance,
        "noise_variance": jnp.maximum(priors[0].noise_std_at(points) ** 2, least_noise_variance(variance)),
        "prior_variance": jnp.where(variance.max() > 0, variance.max(), 1),
        "count": jnp.int32(0),
        "log_det": zero,
        "latest": Update(jnp.int32(-1), jnp.zeros_like(variance), zero + 1),
        "updates": jnp.int32(0),
    }

"""The prior over a learned output's hyperparameters: log-normal, around guesses. docs/safety.md lists it."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from safebo._pytrees import replace
from safebo.domains import Point
from safebo.model import Prior, Side

Scalar = Float[Array, ""]

# Standard deviations of the logarithms.
_SHARED_LENGTHSCALE, _EACH_LENGTHSCALE, _SCALE, _NOISE, _DRIFT = 0.8, 0.35, 1.0, 1.3, 3.0
_USUAL_NOISE_SHARE, _USUAL_DRIFT, _FASTEST_DRIFT = 0.03, 1e-5, 0.1
# Constant or noise-free readings would otherwise drive the scale or the noise to zero.
_FURTHEST_DRAW, _LEAST_NOISE_SHARE = 8.0, 3e-5
# Safe readings huddle, so an objective varies over its whole range by several times their spread.
_SPREAD_FACTOR = 4.0
# A reading this many times further from the first than is usual stands for a failure, and measures nothing.
_PENALTY_FACTOR = 1e4


class Hyperparameters(eqx.Module):
    """One GP's hyperparameters.

    Attributes:
        stretch: The factor on the guessed lengthscale of each dimension.
        variance_factor: The factor on the guessed kernel.
        drift: The covariance of two readings is multiplied by exp(-drift × readings apart).
    """

    stretch: Float[Array, "*particles dims"]
    scale: Float[Array, "*particles"]
    variance_factor: Float[Array, "*particles"]
    noise_std: Float[Array, "*particles"]
    least_noise_std: Float[Array, "*particles"]
    drift: Float[Array, "*particles"]


class Hyperprior(eqx.Module):
    """Maps standard normal draws to hyperparameters.

    Attributes:
        scale: The centre of the scale: the guess, or what the readings so far suggest.
        kernel_scale: The prior standard deviation under the guessed kernel.
        noise_std: The guessed noise, or None.
        limits: The output's limits, of which it has none, one or two.
        first_margin: How far the first reading lay from the nearest limit.
    """

    scale: Scalar
    kernel_scale: Scalar
    noise_std: Scalar | None
    limits: tuple[Scalar, ...]
    first_margin: Scalar
    dims: int = eqx.field(static=True)
    scale_stated: bool = eqx.field(static=True)

    @classmethod
    def around(
        cls, prior: Prior, sides: tuple[Side, ...], point: Point, scale_stated: bool, noise_stated: bool
    ) -> Self:
        scale = jnp.sqrt(prior.kernel.diagonal(point[None])[0])
        noise_std = prior.noise_std_at(point[None])[0] if noise_stated else None
        thresholds = tuple(jnp.asarray(side.threshold, point.dtype) for side in sides)
        return cls(scale, scale, noise_std, thresholds, jnp.zeros_like(scale), len(point), scale_stated)

    @property
    def size(self) -> int:
        """How many numbers make one draw."""
        return self.dims + 3

    @property
    def danger(self) -> Float[np.ndarray, "2 size"]:
        """The directions in which a draw makes the output steeper, and in which it makes it drift faster."""
        shorter = -np.sqrt(_EACH_LENGTHSCALE**2 + self.dims * _SHARED_LENGTHSCALE**2) / self.dims
        return np.array([[*[shorter] * self.dims, _SCALE, 0, 0], [*[0] * self.dims, 0, 0, 1]])

    @property
    def _noise_centre(self) -> Scalar:
        return _USUAL_NOISE_SHARE * self.scale if self.noise_std is None else self.noise_std

    def most_noise_std(self, count: Int[Array, ""]) -> Scalar:
        """A cap, since one wild reading can inflate the learned noise. With no guess and no reading, zero."""
        is_known = (count > 0) | self.scale_stated | (self.noise_std is not None)
        return jnp.where(is_known, self._noise_centre * np.exp(1.5 * _NOISE).item(), 0)

    def at(self, draw: Float[Array, " size"]) -> Hyperparameters:
        lengths, (scale, noise, drift) = draw[: self.dims], draw[self.dims :]
        # This gives the lengthscales' logarithms a shared part and one each, without a draw for the shared.
        along_all = (_EACH_LENGTHSCALE**2 + self.dims * _SHARED_LENGTHSCALE**2) ** 0.5 - _EACH_LENGTHSCALE
        stretch = jnp.exp(_EACH_LENGTHSCALE * lengths + along_all * lengths.mean())
        scale = self.scale * jnp.exp(_SCALE * scale)
        least = _LEAST_NOISE_SHARE * scale
        return Hyperparameters(
            stretch,
            scale,
            (scale / self.kernel_scale) ** 2,
            jnp.maximum(self._noise_centre * jnp.exp(_NOISE * noise), least),
            least,
            jnp.minimum(_USUAL_DRIFT * jnp.exp(_DRIFT * drift), _FASTEST_DRIFT),
        )

    @staticmethod
    def admits(draws: Float[Array, "particles size"]) -> Bool[Array, " particles"]:
        return (jnp.abs(draws) <= _FURTHEST_DRAW).all(axis=1)

    def recentred(self, reading: Scalar, residuals: Float[Array, " capacity"], count: Int[Array, ""]) -> Self:
        """With the scale's centre taken from the readings, unless it was stated. `reading` is the newest."""
        if self.scale_stated:
            return self
        used = jnp.arange(len(residuals)) < count
        spread, first_margin = jnp.std(residuals, where=used), self.first_margin
        if self.limits:
            margin = jnp.abs(jnp.stack(self.limits) - reading).min()
            first_margin = jnp.where(count == 1, margin, first_margin)
            # A first reading that happens to lie next to the limit must not make the scale tiny.
            centre = jnp.maximum(first_margin, spread / _SPREAD_FACTOR)
        else:
            centre = _SPREAD_FACTOR * spread
        if self.noise_std is not None:
            centre = jnp.maximum(centre, self.noise_std)
        return replace(self, scale=jnp.where(centre > 0, centre, self.scale), first_margin=first_margin)

    def leniency(self, count: Int[Array, ""]) -> Scalar:
        """By how much to divide deviations, while the scale's centre rests on too few readings."""
        if self.scale_stated:
            return jnp.ones_like(self.scale)
        if self.limits:
            return jnp.where(self.first_margin > 0, 1, jnp.where(count < 3, jnp.inf, 1)).astype(
                self.scale.dtype
            )
        return jnp.select([count < 4, count < 12], [jnp.inf, 10.0], 1.0).astype(self.scale.dtype)


def without_penalties(
    residuals: Float[Array, " capacity"], count: Int[Array, ""]
) -> Float[Array, " capacity"]:
    """An objective's residuals, with any penalty value, such as -1e9, replaced by the worst of the others.

    This serves the first few trials. Later, such a reading is a surprise and never reaches the model.
    """
    differs = (jnp.arange(len(residuals)) < count) & (residuals != 0)
    usual = jnp.sort(jnp.where(differs, jnp.abs(residuals), jnp.inf))[jnp.maximum(differs.sum() - 1, 0) // 2]
    is_penalty = residuals < -_PENALTY_FACTOR * usual
    return jnp.where(is_penalty, jnp.where(is_penalty, 0, residuals).min(), residuals)

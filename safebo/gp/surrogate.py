"""The surrogate interface: a model of one output that learns from readings and predicts anywhere."""

import abc
from typing import TYPE_CHECKING, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, logsumexp, ndtr, ndtri
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo._blocks import Values
from safebo.domains import Point, Points
from safebo.gp.posterior import Readings
from safebo.model import Prior, Side

if TYPE_CHECKING:
    from safebo.gp.exact import ExactPosterior

_QUANTILE_STEPS = 12


class Mixture(eqx.Module):
    """The predictive distribution of one output at each point, as a weighted sum of Gaussians.

    Attributes:
        leniency: Deviations are divided by this. It is above 1 while too little has been read to say what is
            surprising.
        most_noise_std: The most noise that may excuse a reading beyond a limit, whatever has been learned.
        lag_variances: Added to each component's variance in chances and quantiles, but not when judging
            whether a reading is surprising.
    """

    weights: Float[Array, " components"]
    means: Float[Array, "components points"]
    stds: Float[Array, "components points"]
    noise_stds: Float[Array, "components #points"]
    leniency: Float[Array, ""] | float = 1.0
    most_noise_std: Float[Array, ""] | float = np.inf
    lag_variances: Float[Array, "components 1"] | float = 0.0

    @property
    def mean(self) -> Values:
        return self.weights @ self.means

    @property
    def std(self) -> Values:
        return jnp.sqrt(self.weights @ (self.stds**2 + (self.means - self.mean[None]) ** 2))

    @property
    def noise_std(self) -> Values:
        return jnp.sqrt(self.weights @ self.noise_stds**2)

    @property
    def _positive_stds(self) -> Float[Array, "components points"]:
        return jnp.maximum(self.stds, 1e-6 * self.noise_stds)

    @property
    def _wary_stds(self) -> Float[Array, "components points"]:
        return jnp.sqrt(self._positive_stds**2 + self.lag_variances)

    def chance_beyond(self, side: Side) -> Values:
        """The probability that the output, without its noise, breaks one side of a limit."""
        # `ndtr` would also call erf, one number at a time.
        return self.weights @ erfc(side.margin(self.means) / (2**0.5 * self._wary_stds)) / 2

    def quantile(self, tail: ArrayLike, sign: int) -> Values:
        """The value that the output falls below (sign 1) or above (sign -1) with probability `tail`."""
        means, stds, target = sign * self.means, self._wary_stds, ndtri(jnp.asarray(tail))

        def improve(_: int, bracket: tuple[Values, Values, Values]) -> tuple[Values, Values, Values]:
            # Newton's method on the probit of the CDF, which is a straight line for a single Gaussian.
            low, guess, high = bracket
            scores = (guess[None] - means) / stds
            probit = ndtri(self.weights @ ndtr(scores))
            slope = self.weights @ (jnp.exp((probit[None] ** 2 - scores**2) / 2) / stds)
            low, high = jnp.where(probit <= target, guess, low), jnp.where(probit <= target, high, guess)
            guess -= (probit - target) / slope
            return low, jnp.where((low <= guess) & (guess <= high), guess, (low + high) / 2), high

        own = means + target * stds
        start = (own.min(axis=0), self.weights @ own, own.max(axis=0))
        return sign * jax.lax.fori_loop(0, _QUANTILE_STEPS, improve, start)[1]

    def deviation(self, reading: Float[Array, ""], noise_std: Float[Array, ""]) -> Values:
        """How many standard deviations a reading lies from its prediction. `noise_std` is its own, or NaN.

        For several components, this is the deviation at which one Gaussian would be about as surprised.
        """
        noise_stds = jnp.where(jnp.isnan(noise_std), self.noise_stds, noise_std)
        scores = (reading - self.means) / jnp.hypot(self._positive_stds, noise_stds)
        squared = -2 * logsumexp(jnp.log(self.weights)[:, None] - scores**2 / 2, axis=0)
        return jnp.sign(reading - self.mean) * jnp.sqrt(jnp.maximum(squared, 0)) / self.leniency


class Surrogate(eqx.Module):
    """What is known of one output. `ExactPosterior` is a single GP, and `WeightedGPs` learns its prior.

    The optimizer calls `learn` once for each reading that it trusts, `forget` when the machine has changed,
    and `predict` for every set of points that it looks at. All three are traced by `jax.jit`.
    """

    @abc.abstractmethod
    def learn(self, point: Point, readings: Readings, noise_std: Float[Array, ""]) -> Self:
        """Take a reading, unless it is NaN. `noise_std` is the reading's own noise, or NaN for the usual."""

    @abc.abstractmethod
    def forget(self) -> Self:
        """Let the readings so far predict nothing, but keep what they taught about the prior."""

    @abc.abstractmethod
    def predict(self, points: Points) -> tuple["ExactPosterior", Mixture | None]:
        """The GP that rules see, and the distribution that safety is judged by.

        With None for the second, the GP is all there is, and is judged by its bounds μ ± β·σ.
        """

    def _expecting(self, point: Point) -> Self:
        """A chance to do once the work that `predict` and then `learn` would both do at this point."""
        return self


class SurrogateBuilder(eqx.Module):
    """Builds an output's surrogate. Give one per output as `Optimizer(surrogates=...)`."""

    @abc.abstractmethod
    def build(
        self, prior: Prior, sides: tuple[Side, ...], point: Point, capacity: int, key: PRNGKeyArray
    ) -> Surrogate:
        """The surrogate before any reading. `sides` are the output's limits, and `point` is in the domain."""

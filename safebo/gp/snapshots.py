"""A real machine's GP as the `Posterior` that rules see, in shapes that seldom need compiling anew."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values
from safebo._pytrees import replace
from safebo.gp import panels
from safebo.gp.exact import ExactPosterior
from safebo.gp.numpy_prior import Points, padded
from safebo.gp.posterior import Posterior, Readings, Update
from safebo.gp.sampling import sample_gaussian
from safebo.gp.surrogate import SingleGP
from safebo.kernels import Kernel

# Up to this many points, the whole covariance is cheaper than its factors, and has no size that grows.
MOST_DENSE_POINTS = 320
_CAPACITIES = (128, 512, 1024, 2048, 4096, 8192)


class DensePosterior(Posterior):
    """A posterior that holds its covariance as a matrix."""

    matrix: Float[Array, "points points"]

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        return self.columns(columns)[rows]

    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        return self.rows(indices).T

    def rows(self, indices: Indices) -> Float[Array, "block points"]:
        return jnp.asarray(self.matrix)[indices]

    def multiply(self, vector: Values, where: Mask | None = None) -> Values:
        return self.matrix @ vector

    def sample_deviations(self, key: PRNGKeyArray, count: int) -> Float[Array, "points count"]:
        return sample_gaussian(key, self.matrix, self.prior_variance, count)

    def observe(self, index: Int[Array, ""], readings: Readings) -> Self:
        is_read, total = jnp.isfinite(readings).all(), self.reading_variance[index]
        column = jnp.where(is_read, self.matrix[index] * jax.lax.rsqrt(total), 0)
        innovation = jnp.where(is_read, (readings - self.mean[:, index]) * jax.lax.rsqrt(total), 0)
        update = Update(
            index.astype(jnp.int32), column, jnp.where(is_read, self.noise_variance[index] / total, 1)
        )
        return self._conditioned(update, innovation, is_read, matrix=self.matrix - jnp.outer(column, column))


class _Rescaled(Kernel):
    """A guessed kernel under one hypothesis. Stretching it waits for jit, where it costs nothing."""

    kernel: Kernel
    stretch: Any
    variance: Any

    @property
    def _stretched(self) -> Kernel:
        return self.kernel if self.stretch is None else self.kernel.stretched(self.stretch)

    def evaluate(self, x: Array, y: Array) -> Float[Array, ""]:
        return self.variance * self._stretched.evaluate(x, y)

    def random_features(self, key: PRNGKeyArray, points: Array, count: int) -> Array | None:
        features = self._stretched.random_features(key, points, count)
        return None if features is None else jnp.sqrt(self.variance) * features


def snapshot(
    gp: SingleGP, points: Points, size: int, now: tuple[int, int], *, is_joint: bool = True
) -> Posterior:
    """The GP on its points, padded to `size`. Padding has no variance, and no covariance with the rest.

    Unless it `is_joint`, it has only means and variances.
    """
    bank, readings = gp.bank, gp.bank.readings
    fields: dict[str, Any] = {
        "mean": padded(gp.mean, size, gp.mean[0])[None],
        "variance": padded(gp.variance, size, 0),
        "noise_variance": padded(gp.noise_variance, size, gp.noise_variance[0]),
        "prior_variance": np.float64(gp.prior_variance),
        "count": np.int32((readings.epochs == now[1]).sum()),
        "log_det": np.float64(0),
        "latest": Update(np.int32(-1), np.zeros(size), np.float64(1)),  # type: ignore[arg-type]
        "updates": np.int32(0),
    }
    if size <= MOST_DENSE_POINTS or not is_joint:
        fields["matrix"] = np.pad(gp.covariance(points), (0, size - len(points))) if is_joint else None
        return DensePosterior(**fields)
    hypotheses, prior = bank.hypotheses, bank.prior.prior
    capacity = next(each for each in _CAPACITIES if each >= len(gp.projection))
    stretch = None if hypotheses.stretches is None else hypotheses.stretches.factors[hypotheses.kernels[0]]
    kernel = _Rescaled(prior.kernel, stretch, np.float64(gp.scale**2 / hypotheses.variance))
    projection = np.zeros((size, capacity))
    projection[: len(points), : len(gp.projection)] = gp.scale * gp.projection.T
    projection[len(points) :] = projection[0]
    diagonal = bank.covariance(points[:0], readings.points)[1]
    fading = bank.fading(readings, *np.array(now)[:, None])[0, :, 0]
    fields |= {
        "count": np.int32(len(bank)),
        "priors": (replace(prior, kernel=kernel),),
        "points": padded(points, size, points[0]),
        "projection": projection,
        "read_points": padded(readings.points, capacity, points[0]),
        "cholesky": panels.as_matrix(bank.panels, capacity, gp.scale),
        "innovations": padded(bank.innovations[0], capacity, 0).T / gp.scale,
        "read_noise": padded(
            gp.scale * bank.noise_variances(readings.noise_std, diagonal)[0] ** 0.5, capacity, 0
        ),
        "fading": None if (fading == 1).all() else padded(fading, capacity, 0),
    }
    return ExactPosterior(**fields)

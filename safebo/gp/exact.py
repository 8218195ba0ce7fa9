"""The posterior under any kernel: k = K - VVᵀ, with V = K(·, X)L⁻ᵀ and LLᵀ the covariance of the readings.

Its memory is points × capacity. It takes readings anywhere, and can be moved to other points.
"""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo import _random
from safebo._blocks import Indices, Mask, Values, column_block, fold, map_over
from safebo._pytrees import replace
from safebo.domains import Points
from safebo.gp.posterior import Posterior, Readings, Update, prior_fields
from safebo.gp.sampling import EXACT_SAMPLE_LIMIT, sample_gaussian, sample_prior
from safebo.kernels import Kernel
from safebo.model import Prior

_MANY_READINGS = 256


class ExactPosterior(Posterior):
    """A posterior in the space of its readings, of which it has room for a fixed number.

    Attributes:
        fading: The factor on the covariance between each reading and the present, if the output drifts.
    """

    priors: tuple[Prior, ...]
    points: Points
    projection: Float[Array, "points capacity"]  # V
    read_points: Float[Array, "capacity dims"]  # X
    cholesky: Float[Array, "capacity capacity"]  # L, padded with the identity
    innovations: Float[Array, "outputs capacity"]  # L⁻¹(y - prior mean)
    read_noise: Float[Array, " capacity"]
    fading: Float[Array, " capacity"] | None = None

    @classmethod
    def from_prior(cls, priors: tuple[Prior, ...], points: Points, capacity: int) -> Self:
        (size, dims), dtype = points.shape, points.dtype
        return cls(
            **prior_fields(priors, points),
            priors=jax.tree.map(jnp.asarray, priors),
            points=points,
            projection=jnp.zeros((size, capacity), dtype),
            read_points=jnp.broadcast_to(points[0], (capacity, dims)),
            cholesky=jnp.eye(capacity, dtype=dtype),
            innovations=jnp.zeros((len(priors), capacity), dtype),
            read_noise=jnp.zeros(capacity, dtype),
        )

    @property
    def kernel(self) -> Kernel:
        return self.priors[0].kernel

    @property
    def capacity(self) -> int:
        return len(self.cholesky)

    def _whiten(self, values: Float[Array, "rows capacity"]) -> Float[Array, "rows capacity"]:
        """values · L⁻ᵀ, ignoring the slots that hold no reading."""
        used = jnp.arange(self.capacity) < self.count
        # Lᵀ already has the layout that LAPACK wants, so the factor is not copied.
        return solve_triangular(self.cholesky.T, jnp.where(used[None], values, 0).T, trans=1).T

    def _faded(self, covariance: Float[Array, "rows capacity"]) -> Float[Array, "rows capacity"]:
        return covariance if self.fading is None else covariance * self.fading[None]

    def _project(self, points: Points) -> Float[Array, "points capacity"]:
        """V for these points."""
        if (
            len(points) == 1
            and len(self.points) > 1
            and self.capacity > _MANY_READINGS
            and self.fading is None
        ):
            # With many readings the solve is most of a round, and V is known at the posterior's own points.
            is_own = (self.points == points).all(axis=1)
            return jax.lax.cond(
                is_own.any(),
                lambda: self.projection[is_own.argmax()][None],
                lambda: self._whiten(self.kernel(points, self.read_points)),
            )
        if len(points) < 4 * self.capacity:
            return self._whiten(self._faded(self.kernel(points, self.read_points)))
        # For many points a product with L⁻ᵀ beats the solve, and it can skip the slots that are still empty.
        inverse = self._whiten(self._faded(jnp.eye(self.capacity, dtype=points.dtype)))

        def add(total: Array, slots: Indices, is_used: Array) -> Array:
            return total + self.kernel(points, self.read_points[slots]) @ jnp.where(
                is_used[:, None], inverse[slots], 0
            )

        zeros = jnp.zeros((len(points), self.capacity), points.dtype)
        return fold(jnp.arange(self.capacity) < self.count, max(32, self.capacity // 4), add, zeros)

    # jit here and below lets outputs with one kind of prior share the time that tracing takes.
    @jax.jit
    def moved(self, points: Points) -> Self:
        """The same posterior, on other points."""
        prior, projection = prior_fields(self.priors, points), self._project(points)
        prior["mean"] += jnp.stack([projection @ innovations for innovations in self.innovations])
        prior["variance"] = jnp.maximum(prior["variance"] - jnp.einsum("pc,pc->p", projection, projection), 0)
        prior.update(count=self.count, log_det=self.log_det)
        return replace(self, **prior, points=points, projection=projection)

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        prior = self.kernel(self.points[rows], self.points[columns])
        return prior - self.projection[rows] @ self.projection[columns].T

    @jax.jit
    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        return self.kernel(self.points, self.points[indices]) - self.projection @ self.projection[indices].T

    @jax.jit
    def rows(self, indices: Indices) -> Float[Array, "block points"]:
        # Without the barriers, XLA folds the transpositions into the product, which then transposes all of V.
        block = jax.lax.optimization_barrier(self.projection[indices].T)
        explained = jax.lax.optimization_barrier(self.projection @ block)
        return self.kernel(self.points[indices], self.points) - explained.T

    def multiply(self, vector: Values, where: Mask | None = None) -> Values:
        def prior_product(indices: Indices) -> Float[Array, " block"]:
            return self.kernel(self.points[indices], self.points) @ vector

        where = jnp.ones(len(vector), bool) if where is None else where
        prior = map_over(where, column_block(len(vector)), prior_product, jnp.zeros_like(vector))
        return prior - self.projection @ (vector @ self.projection)

    @functools.partial(jax.jit, static_argnames="count")
    def sample_deviations(self, key: PRNGKeyArray, count: int) -> Float[Array, "points count"]:
        size = len(self.points)
        if size <= EXACT_SAMPLE_LIMIT:
            return sample_gaussian(key, self.columns(jnp.arange(size)), self.prior_variance, count)
        # Matheron's rule: draw from the prior, and subtract what readings of that draw would have explained.
        prior_key, noise_key = jax.random.split(key)
        draws = sample_prior(prior_key, self.kernel, jnp.concatenate([self.points, self.read_points]), count)
        readings = self._faded(draws[size:].T).T + self._sample_errors(noise_key, count)
        return draws[:size] - self.projection @ self._whiten(readings.T).T

    def _sample_errors(self, key: PRNGKeyArray, count: int) -> Float[Array, "capacity count"]:
        """What the present output leaves unexplained of the readings: their noise, and any drift since."""
        if self.fading is None:
            return self.read_noise[:, None] * _random.normal(key, (self.capacity, count), self.mean.dtype)
        fading = jnp.where(jnp.arange(self.capacity) < self.count, self.fading, 0)
        explained = self.kernel(self.read_points, self.read_points) * jnp.outer(fading, fading)
        return sample_gaussian(key, self.cholesky @ self.cholesky.T - explained, self.prior_variance, count)

    @jax.jit
    def observe(self, index: Int[Array, ""], readings: Readings) -> Self:
        return self._observe(self, index, index, readings)

    @jax.jit
    def observe_at(self, point: Float[Array, " dims"], readings: Readings | None = None) -> Self:
        """Condition on readings taken anywhere; without readings, condition the covariance alone."""
        there = self.moved(point[None])
        return self._observe(
            there, jnp.int32(0), jnp.int32(-1), there.mean[:, 0] if readings is None else readings
        )

    def _observe(self, source: Self, row: Int[Array, ""], index: Int[Array, ""], readings: Readings) -> Self:
        is_read = jnp.isfinite(readings).all() & (self.count < self.capacity)
        point, projected, total = source.points[row], source.projection[row], source.reading_variance[row]
        scale = jax.lax.rsqrt(total)
        covariance = self.kernel(point[None], self.points)[0] - self.projection @ projected
        column = jnp.where(is_read, covariance * scale, 0)
        innovation = jnp.where(is_read, (readings - source.mean[:, row]) * scale, 0)
        slot = jnp.where(is_read, self.count, self.capacity)  # Writes past the end are dropped.
        # XLA writes in place only if nothing reads the old matrix later.
        projection = self.projection.at[:, slot].set(column, mode="drop")
        projected = projection[row] if source is self else projected
        cholesky_row = jnp.where(jnp.arange(self.capacity) == slot, jnp.sqrt(total), projected)
        return self._conditioned(
            Update(
                index.astype(jnp.int32), column, jnp.where(is_read, source.noise_variance[row] / total, 1)
            ),
            innovation,
            is_read,
            projection=projection,
            read_points=self.read_points.at[slot].set(point, mode="drop"),
            cholesky=self.cholesky.at[slot].set(cholesky_row, mode="drop"),
            innovations=self.innovations.at[:, slot].set(innovation, mode="drop"),
            read_noise=self.read_noise.at[slot].set(jnp.sqrt(source.noise_variance[row]), mode="drop"),
            fading=None if self.fading is None else self.fading.at[slot].set(1, mode="drop"),
        )

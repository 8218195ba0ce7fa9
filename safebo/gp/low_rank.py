"""Posteriors under a smooth kernel: k = ΦCΦᵀ, with Φ the prior's factor and C the covariance of its weights.

A square root R of C gives joint samples, and keeps k positive semidefinite in float32. The compiler drops R
wherever nothing uses it.
"""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from safebo import _random
from safebo._blocks import Indices, Mask, Values
from safebo._pytrees import replace
from safebo.domains import Points
from safebo.gp.factor import Factor
from safebo.gp.posterior import Posterior, Readings, Update, prior_fields
from safebo.kernels import Kernel
from safebo.model import Prior

Weights = Float[Array, " rank"]

# Readings whose columns one step of a loop subtracts. Empty slots beyond the last such group cost nothing.
_GROUP = 8


class FactoredPosterior(Posterior):
    """A posterior in the weights of a factored prior. It takes readings at its own points only."""

    factor: Factor
    root: Float[Array, "rank rank"]
    precision: Values  # Σ 1/ρ² over the readings at each point
    latest_weights: Weights  # latest.column = Φ · latest_weights

    @property
    def features(self) -> Float[Array, "points rank"]:
        return self.factor.features

    @abc.abstractmethod
    def weigh(self, vector: Weights) -> Weights:
        """C · vector."""

    @abc.abstractmethod
    def weights_at(self, indices: Indices, rank: int) -> Float[Array, "block leading"]:
        """The first `rank` entries of Cφ(x) at some points. With all of them, k(·, x) = Φ · Cφ(x)."""

    def multiply(self, vector: Values, where: Mask | None = None) -> Values:
        return self.features @ self.weigh(vector @ self.features)

    def sample_deviations(self, key: PRNGKeyArray, count: int) -> Float[Array, "points count"]:
        return self.features @ (self.root @ _random.normal(key, (len(self.root), count), self.root.dtype))

    def _root_after(self, feature: Weights, noise: Array) -> tuple[Array, Weights, Float[Array, ""]]:
        """Potter's update of R, with Cφ and the variance of the reading as R gives them."""
        projected = feature @ self.root
        direction, total = self.root @ projected, projected @ projected + noise
        root = self.root - jnp.outer(direction, projected / (total + jnp.sqrt(total * noise)))
        return root, direction, total

    def _after(
        self,
        index: Int[Array, ""],
        readings: Readings,
        is_read: Bool[Array, ""],
        total: Float[Array, ""],
        column: Values,
        **changes: Any,
    ) -> Self:
        noise = self.noise_variance[index]
        return self._conditioned(
            Update(index.astype(jnp.int32), column, noise / total),
            jnp.where(is_read, (readings - self.mean[:, index]) * jax.lax.rsqrt(total), 0),
            is_read,
            precision=self.precision.at[index].add(jnp.where(is_read, 1 / noise, 0)),
            **changes,
        )


def _factored_fields(priors: tuple[Prior, ...], points: Points, factor: Factor) -> dict[str, Any]:
    (size, rank), dtype = factor.features.shape, points.dtype
    return prior_fields(priors, points) | {
        "factor": factor.astype(dtype),
        "root": jnp.eye(rank, dtype=dtype),
        "precision": jnp.zeros(size, dtype),
        "latest_weights": jnp.zeros(rank, dtype),
    }


class LowRankPosterior(FactoredPosterior):
    """Holds C whole. A reading costs one pass over Φ however many came before."""

    weight_covariance: Float[Array, "rank rank"]

    @classmethod
    def from_prior(cls, priors: tuple[Prior, ...], points: Points, factor: Factor) -> Self:
        fields = _factored_fields(priors, points, factor)
        return cls(**fields, weight_covariance=fields["root"])

    def weigh(self, vector: Weights) -> Weights:
        return self.weight_covariance @ vector

    def weights_at(self, indices: Indices, rank: int) -> Float[Array, "block leading"]:
        return self.features[indices] @ self.weight_covariance[:, :rank]

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        return (self.features[rows] @ self.root) @ (self.features[columns] @ self.root).T

    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        return self.features @ (self.weight_covariance @ columns_of(self.features, indices))

    def observe(self, index: Int[Array, ""], readings: Readings) -> Self:
        is_read = jnp.isfinite(readings).all()
        feature, noise = jnp.where(is_read, self.features[index], 0), self.noise_variance[index]
        root, direction, total = self._root_after(feature, noise)
        if feature.dtype == jnp.float64:  # C is accurate enough here.
            direction = self.weigh(feature)
            total = jnp.maximum(feature @ direction, 0) + noise
        weights = direction * jax.lax.rsqrt(total)
        return self._after(
            index,
            readings,
            is_read,
            total,
            self.features @ weights,
            root=root,
            weight_covariance=self.weight_covariance - jnp.outer(weights, weights),
            latest_weights=weights,
        )


class FewReadingsPosterior(FactoredPosterior):
    """Holds each reading's update instead: C = I - UᵀU, and k = K - VᵀV. It has room for a fixed number.

    With far fewer readings than the rank, that is much less memory to pass over than C and Φ.
    """

    kernel: Kernel
    points: Points
    read_weights: Float[Array, "room rank"]  # U
    read_columns: Float[Array, "room points"]  # V = UΦᵀ

    @classmethod
    def from_prior(cls, priors: tuple[Prior, ...], points: Points, factor: Factor, capacity: int) -> Self:
        (size, rank), room = factor.features.shape, _whole_groups(capacity)
        return cls(
            **_factored_fields(priors, points, factor),
            kernel=jax.tree.map(jnp.asarray, priors[0].kernel),
            points=points,
            read_weights=jnp.zeros((room, rank), points.dtype),
            read_columns=jnp.zeros((room, size), points.dtype),
        )

    def with_room(self, readings: int) -> Self:
        more = ((0, _whole_groups(readings)), (0, 0))
        return replace(
            self, read_weights=jnp.pad(self.read_weights, more), read_columns=jnp.pad(self.read_columns, more)
        )

    def _explained(self, indices: Indices) -> Float[Array, "block room"]:
        return self.read_columns[jnp.arange(len(self.read_columns))[None], indices[:, None]]

    def weigh(self, vector: Weights) -> Weights:
        return vector - (self.read_weights @ vector) @ self.read_weights

    def weights_at(self, indices: Indices, rank: int) -> Float[Array, "block leading"]:
        return self.features[indices, :rank] - self._explained(indices) @ self.read_weights[:, :rank]

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        prior = self.kernel(self.points[rows], self.points[columns])
        return prior - self._explained(rows) @ self.read_columns[:, columns]

    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        return self.rows(indices).T

    def rows(self, indices: Indices) -> Float[Array, "block points"]:
        return self.kernel(self.points[indices], self.points) - self._explained(indices) @ self.read_columns

    def observe(self, index: Int[Array, ""], readings: Readings) -> Self:
        is_read = jnp.isfinite(readings).all() & (self.count < len(self.read_columns))
        noise, explained = self.noise_variance[index], self.read_columns[:, index]
        total = jnp.where(is_read, self.variance[index], 0) + noise
        scale = jnp.where(is_read, jax.lax.rsqrt(total), 0)

        def subtract(group: Int[Array, ""], column: Values) -> Values:
            # Written out, since a product would first copy its slice of V.
            rows = jax.lax.dynamic_slice_in_dim(self.read_columns, group * _GROUP, _GROUP)
            shares = jax.lax.dynamic_slice_in_dim(explained, group * _GROUP, _GROUP)
            return column - sum(shares[row] * rows[row] for row in range(_GROUP))

        prior = self.kernel(self.points[index][None], self.points)[0]
        column = scale * jax.lax.fori_loop(0, -(-self.count // _GROUP), subtract, prior)
        slot = jnp.where(is_read, self.count, len(self.read_columns))  # Writes past the end are dropped.
        # XLA writes in place only if nothing reads the old matrix later. The new entry meets zeros in U.
        read_columns = self.read_columns.at[slot].set(column, mode="drop")
        weights = scale * (self.features[index] - read_columns[:, index] @ self.read_weights)
        return self._after(
            index,
            readings,
            is_read,
            total,
            column,
            root=self._root_after(jnp.where(is_read, self.features[index], 0), noise)[0],
            read_weights=self.read_weights.at[slot].set(weights, mode="drop"),
            read_columns=read_columns,
            latest_weights=weights,
        )


def _whole_groups(readings: int) -> int:
    return -(-readings // _GROUP) * _GROUP


def columns_of(matrix: Float[Array, "rows width"], indices: Indices, rank: int | None = None) -> Array:
    """`matrix[indices, :rank].T`. A transposition would be folded into products, and triple their cost."""
    return matrix[indices[None], jnp.arange(rank or matrix.shape[1])[:, None]]


def factored_posterior(
    priors: tuple[Prior, ...], points: Points, factor: Factor, capacity: int
) -> FactoredPosterior:
    """The cheaper of the two for so many readings. In float32, k must come from its square root."""
    if points.dtype == jnp.float64 and 2 * capacity <= factor.features.shape[1]:
        return FewReadingsPosterior.from_prior(priors, points, factor, capacity)
    return LowRankPosterior.from_prior(priors, points, factor)

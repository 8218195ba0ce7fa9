"""The posterior under a smooth kernel: k = (ΦR)(ΦR)ᵀ, with Φ the prior's factor and R of size rank × rank.

A reading costs one pass over Φ however many came before. The square root R gives joint samples,
and keeps k positive semidefinite in float32.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values, fold
from safebo.gp.factor import Factor
from safebo.gp.posterior import BlockFunction, Posterior, Readings, Update, prior_fields
from safebo.gp.precision import Precision
from safebo.model import Prior

# A sum that has shrunk this much by subtraction is rebuilt before cancellation shows.
_REBUILD_BELOW = 0.25


class Gram(eqx.Module):
    """Φᵀ diag(weights) Φ, and the largest total weight since it was last built from nothing."""

    weights: Values
    matrix: Float[Array, "rank rank"]
    peak: Float[Array, ""]


class LowRankPosterior(Posterior):
    """A posterior in the weights of a factored prior. It takes readings at its own points only."""

    features: Float[Array, "points rank"]
    rough_features: Float[Array, "points rank"]  # Φ in float32
    gram: Float[Array, "rank rank"]  # ΦᵀΦ
    root: Float[Array, "rank rank"]
    weight_covariance: Float[Array, "rank rank"]  # RRᵀ, which halves the cost of scoring
    precision: Values  # Σ 1/ρ² over the readings at each point
    latest_weights: Float[Array, " rank"]  # latest.column = Φ · latest_weights

    @classmethod
    def from_prior(
        cls, priors: tuple[Prior, ...], points: Float[Array, "points dims"], factor: Factor
    ) -> Self:
        size, rank = factor.features.shape
        return cls(
            **prior_fields(priors, points),
            features=jnp.asarray(factor.features, points.dtype),
            rough_features=jnp.asarray(factor.rough_features),
            gram=jnp.asarray(factor.gram, points.dtype),
            root=jnp.eye(rank, dtype=points.dtype),
            weight_covariance=jnp.eye(rank, dtype=points.dtype),
            precision=jnp.zeros(size, points.dtype),
            latest_weights=jnp.zeros(rank, points.dtype),
        )

    def _feature_columns(self, indices: Indices) -> Float[Array, "rank block"]:
        # Gathered in this layout, since a transposition would be folded into products, and triple their cost.
        return self.features[indices[None], jnp.arange(len(self.root))[:, None]]

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        return (self.features[rows] @ self.root) @ (self.features[columns] @ self.root).T

    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        return self.features @ (self.weight_covariance @ self._feature_columns(indices))

    def multiply(self, vector: Values, where: Mask | None = None) -> Values:
        return self.features @ (self.weight_covariance @ (vector @ self.features))

    def sample_deviations(self, key: PRNGKeyArray, count: int) -> Float[Array, "points count"]:
        return self.features @ (self.root @ jax.random.normal(key, (len(self.root), count), self.root.dtype))

    def observe(self, index: Int[Array, ""], readings: Readings) -> Self:
        is_read = jnp.isfinite(readings).all()
        feature, noise = jnp.where(is_read, self.features[index], 0), self.noise_variance[index]
        projected = feature @ self.root
        direction, total = self.root @ projected, projected @ projected + noise
        # Potter's update of a square root.
        root = self.root - jnp.outer(direction, projected / (total + jnp.sqrt(total * noise)))
        if feature.dtype == jnp.float64:
            # RRᵀ is accurate enough here, and the compiler then drops R unless a rule uses it.
            direction = self.weight_covariance @ feature
            total = jnp.maximum(feature @ direction, 0) + noise
        scale = jax.lax.rsqrt(total)
        weights = direction * scale
        return self._conditioned(
            Update(index.astype(jnp.int32), self.features @ weights, noise / total),
            jnp.where(is_read, (readings - self.mean[:, index]) * scale, 0),
            is_read,
            root=root,
            weight_covariance=self.weight_covariance - jnp.outer(weights, weights),
            precision=self.precision.at[index].add(jnp.where(is_read, 1 / noise, 0)),
            latest_weights=weights,
        )

    @property
    def block_size(self) -> int:
        # Growing with the set keeps the number of blocks, each of which scans the set, about constant.
        size = len(self.variance)
        return min(size, max(4, size // 300))

    def uniform_summary(self) -> Gram:
        weights = jnp.ones_like(self.variance)
        return Gram(weights, self.gram, weights.sum())

    def summarize(self, weights: Values, previous: Gram) -> Gram:
        total = weights.sum()
        rebuild = total < _REBUILD_BELOW * previous.peak
        change = jnp.where(rebuild, weights, weights - previous.weights)

        def add(carry: tuple[Array, Array], indices: Indices, is_member: Array) -> tuple[Array, Array]:
            matrix, keep = carry
            weighted = self._feature_columns(indices) * jnp.where(is_member, change[indices], 0)[None]
            return keep * matrix + weighted @ self.features[indices], jnp.ones_like(keep)

        # Clearing the matrix inside the loop spares the rounds with no change a pass over it.
        changed = (change != 0) | (rebuild & (jnp.arange(len(change)) == 0))
        matrix, _ = fold(
            changed, 2 * self.block_size, add, (previous.matrix, 1 - rebuild.astype(weights.dtype))
        )
        return Gram(weights, matrix, jnp.where(rebuild, total, jnp.maximum(total, previous.peak)))

    def target_mass(self, summary: Gram, indices: Indices) -> Float[Array, " block"]:
        weights = self.weight_covariance @ self._feature_columns(indices)
        return jnp.maximum(((summary.matrix @ weights) * weights).sum(axis=0), 0)

    def target_mass_ceiling(self, summary: Gram, ceiling: Values) -> Values:
        # The exact change, n - 2w·(k w_A) - w²‖w_A‖² with k the new covariance, plus room for rounding. Being
        # only a bound, it can take its pass over Φ in float32, which halves the memory traffic.
        column, projected = self.latest.column, summary.matrix @ self.latest_weights
        weights = self.weight_covariance @ projected
        product = (self.rough_features @ weights.astype(jnp.float32)).astype(column.dtype)
        error = (
            (len(weights) + 2)
            * jnp.finfo(jnp.float32).eps
            * jnp.sqrt(self.prior_variance * (weights @ weights))
        )
        change = 2 * (column * product - jnp.abs(column) * error) + column**2 * (
            projected @ self.latest_weights
        )
        return ceiling * (1 + 64 * jnp.finfo(ceiling.dtype).eps) - change

    def first_explainer(self) -> Precision:
        return Precision.of_prior(self.features)

    def explainer(self, targets: Mask, budget: int, previous: Precision) -> tuple[Precision, BlockFunction]:
        # Knowing f at a target is a reading there with noise j.
        block = min(len(targets), max(32, self.block_size))
        precision = previous.reweighted(self.features, self.precision + targets / self.jitter, block)
        return precision, lambda indices: self.variance[indices] - precision.variance(self.features[indices])

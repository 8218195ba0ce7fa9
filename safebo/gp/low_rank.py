"""The posterior under a smooth kernel: k = (ΦR)(ΦR)ᵀ, with Φ the prior's factor and R of size rank × rank.

A reading costs one pass over Φ however many came before. The square root R gives joint samples,
and keeps k positive semidefinite in float32.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values
from safebo.gp.factor import Factor
from safebo.gp.posterior import Posterior, Readings, Update, prior_fields
from safebo.model import Prior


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

    def feature_columns(self, indices: Indices) -> Float[Array, "rank block"]:
        """Φᵀ at some of the points."""
        # Gathered in this layout, since a transposition would be folded into products, and triple their cost.
        return self.features[indices[None], jnp.arange(len(self.root))[:, None]]

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        return (self.features[rows] @ self.root) @ (self.features[columns] @ self.root).T

    def columns(self, indices: Indices) -> Float[Array, "points block"]:
        return self.features @ (self.weight_covariance @ self.feature_columns(indices))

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

"""VTL, and its shortcuts for the target mass Σ_a k(a, x)² under each representation of a posterior."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from safebo import information
from safebo._blocks import Indices, Values, best_first, fold
from safebo.belief import Belief
from safebo.gp.low_rank import LowRankPosterior
from safebo.gp.posterior import Posterior
from safebo.rules.carried import Carried, Memory, block_size, remember
from safebo.rules.pairwise import sum_over_outputs, sum_over_targets
from safebo.rules.transductive import TargetedRule

# A sum that has shrunk this much by subtraction is rebuilt before cancellation shows.
_REBUILD_BELOW = 0.25


class VTL(TargetedRule):
    """Σ_a k(a, x)² / v(x): how much a reading at x lowers the targets' total variance."""

    memory_only_saves_work: ClassVar[bool] = True

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def mass(posterior: Posterior) -> Values:
            return sum_over_targets(
                posterior, lambda k, *_: k**2, targets, belief.allowed, self.targets.at_most
            )

        return self._or_uncertainty(belief, _vtl_scores(belief, [mass(each) for each in belief.posteriors]))

    def init(self, belief: Belief) -> Memory:
        if self.targets.at_most:
            return None
        # Nearly every point starts as a target.
        return tuple(Carried.start(each, _uniform_mass(each)) for each in belief.posteriors)

    def step(self, memory: Memory, belief: Belief, key: PRNGKeyArray) -> tuple[Memory, Values]:
        if memory is None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)
        weights = targets.astype(belief.points.dtype)
        summaries, ceilings = [], []
        for posterior, carried in zip(belief.posteriors, memory, strict=True):
            summaries.append(carried.summary.reweighted(posterior, weights))
            after_reading = summaries[-1].ceiling(posterior, carried.bound)
            cauchy_schwarz = posterior.variance * (weights @ posterior.variance)
            ceilings.append(carried.advanced(posterior, targets, after_reading, cauchy_schwarz))

        def evaluate(ceilings: list[Values], block: Indices) -> tuple[list[Values], Array]:
            masses = [
                summary.at(each, block) for each, summary in zip(belief.posteriors, summaries, strict=True)
            ]
            refreshed = [ceiling.at[block].set(mass) for ceiling, mass in zip(ceilings, masses, strict=True)]
            return refreshed, _vtl_scores(belief, masses, block)

        size = min(map(block_size, belief.posteriors))
        highest = jnp.where(belief.allowed, _vtl_scores(belief, ceilings), -jnp.inf)
        ceilings, scores = best_first(highest, size, evaluate, ceilings)
        return remember(belief, targets, ceilings, summaries), scores


def _vtl_scores(belief: Belief, masses: list[Array], at: Indices | slice = slice(None)) -> Array:
    def score(group: int, posterior: Posterior) -> Array:
        return (
            information.variance_reduction(masses[group], posterior.reading_variance[at])
            / posterior.prior_variance
        )

    return sum_over_outputs(belief, score)


class _ColumnMass(eqx.Module):
    """The target mass under any posterior, from columns of its covariance."""

    weights: Values

    def reweighted(self, posterior: Posterior, weights: Values) -> "_ColumnMass":
        return _ColumnMass(weights)

    def at(self, posterior: Posterior, indices: Indices) -> Float[Array, " block"]:
        return self.weights @ posterior.columns(indices) ** 2

    def ceiling(self, posterior: Posterior, ceiling: Values) -> Values:
        """Carry an upper bound on the mass across the latest reading."""
        # The triangle inequality, since the exact change would take points × targets kernel values.
        column = posterior.latest.column
        return (jnp.sqrt(ceiling) + jnp.abs(column) * jnp.sqrt(self.weights @ column**2)) ** 2


class _GramMass(eqx.Module):
    """The target mass under a factored prior, from the targets' Gram matrix Φᵀ diag(weights) Φ.

    Attributes:
        peak: The largest total weight since the matrix was last built from nothing.
    """

    weights: Values
    matrix: Float[Array, "rank rank"]
    peak: Float[Array, ""]

    def reweighted(self, posterior: LowRankPosterior, weights: Values) -> "_GramMass":
        total = weights.sum()
        rebuild = total < _REBUILD_BELOW * self.peak
        change = jnp.where(rebuild, weights, weights - self.weights)

        def add(carry: tuple[Array, Array], indices: Indices, is_member: Array) -> tuple[Array, Array]:
            matrix, keep = carry
            weighted = posterior.feature_columns(indices) * jnp.where(is_member, change[indices], 0)[None]
            return keep * matrix + weighted @ posterior.features[indices], jnp.ones_like(keep)

        # Clearing the matrix inside the loop spares the rounds with no change a pass over it.
        changed = (change != 0) | (rebuild & (jnp.arange(len(change)) == 0))
        start = (self.matrix, 1 - rebuild.astype(weights.dtype))
        matrix, _ = fold(changed, 2 * block_size(posterior), add, start)
        return _GramMass(weights, matrix, jnp.where(rebuild, total, jnp.maximum(total, self.peak)))

    def at(self, posterior: LowRankPosterior, indices: Indices) -> Float[Array, " block"]:
        weights = posterior.weight_covariance @ posterior.feature_columns(indices)
        return jnp.maximum(((self.matrix @ weights) * weights).sum(axis=0), 0)

    def ceiling(self, posterior: LowRankPosterior, ceiling: Values) -> Values:
        # The exact change, n - 2w·(k w_A) - w²‖w_A‖² with k the new covariance, plus room for rounding. Being
        # only a bound, it can take its pass over Φ in float32, which halves the memory traffic.
        column, projected = posterior.latest.column, self.matrix @ posterior.latest_weights
        weights = posterior.weight_covariance @ projected
        product = (posterior.rough_features @ weights.astype(jnp.float32)).astype(column.dtype)
        rounding = (len(weights) + 2) * jnp.finfo(jnp.float32).eps
        error = rounding * jnp.sqrt(posterior.prior_variance * (weights @ weights))
        change = 2 * (column * product - jnp.abs(column) * error)
        change += column**2 * (projected @ posterior.latest_weights)
        return ceiling * (1 + 64 * jnp.finfo(ceiling.dtype).eps) - change


def _uniform_mass(posterior: Posterior) -> _ColumnMass | _GramMass:
    """The mass with every point a target."""
    weights = jnp.ones_like(posterior.variance)
    if isinstance(posterior, LowRankPosterior):
        return _GramMass(weights, posterior.gram, weights.sum())
    return _ColumnMass(weights)

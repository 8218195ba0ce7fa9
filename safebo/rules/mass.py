"""The target mass Σ_a w(a)·k(a, x)², on which VTL and MM-ITL rest, and its shortcuts.

A summary gives an estimate of the mass at a few points, and carries an upper bound on that estimate across a
reading at all points.
"""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from safebo._blocks import Indices, Mask, Values, best_first, fold
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.gp.low_rank import FactoredPosterior, FewReadingsPosterior, columns_of
from safebo.gp.posterior import Posterior
from safebo.rules.carried import Carried, Memory, block_size, remember

At = Indices | slice
EVERYWHERE = slice(None)

# A sum that has shrunk this much by subtraction is rebuilt before cancellation shows.
_REBUILD_BELOW = 0.25
# Beyond so many points for each feature, settling the near ties of an estimate costs more than it saves.
_MOST_POINTS_PER_FEATURE = 32


class ColumnMass(eqx.Module):
    """The exact mass under any posterior, from columns of its covariance."""

    weights: Values

    @property
    def is_exact(self) -> bool:
        return True

    def reweighted(self, posterior: Posterior, weights: Values) -> "ColumnMass":
        return ColumnMass(weights)

    def at(self, posterior: Posterior, indices: Indices) -> Float[Array, " block"]:
        return self.weights @ posterior.columns(indices) ** 2

    def ceiling(self, posterior: Posterior, ceiling: Values) -> Values:
        # The triangle inequality, since the exact change would take points × targets kernel values.
        column = posterior.latest.column
        return (jnp.sqrt(ceiling) + jnp.abs(column) * jnp.sqrt(self.weights @ column**2)) ** 2


class GramMass(eqx.Module):
    """The mass under a factored prior, from the targets' Gram matrix Φᵀ diag(weights) Φ.

    Attributes:
        matrix: That matrix, or its leading rows and columns, which give an estimate for a share of the cost.
        peak: The largest total weight since the matrix was last built from nothing.
        is_exact: Whether the estimate is taken for the mass itself.
        block: If it is not, the fewest points to estimate at a time.
    """

    weights: Values
    matrix: Float[Array, "leading leading"]
    peak: Float[Array, ""]
    is_exact: bool = eqx.field(static=True)
    block: int = eqx.field(static=True)

    def reweighted(self, posterior: FactoredPosterior, weights: Values) -> "GramMass":
        total, features, rank = weights.sum(), posterior.features, len(self.matrix)
        rebuild = total < _REBUILD_BELOW * self.peak
        change = jnp.where(rebuild, weights, weights - self.weights)

        def add(carry: tuple[Array, Array], indices: Indices, is_member: Array) -> tuple[Array, Array]:
            matrix, keep = carry
            weighted = columns_of(features, indices, rank) * jnp.where(is_member, change[indices], 0)[None]
            return keep * matrix + weighted @ features[indices, :rank], jnp.ones_like(keep)

        # Clearing the matrix inside the loop spares the rounds with no change a pass over it.
        changed = (change != 0) | (rebuild & (jnp.arange(len(change)) == 0))
        start = (self.matrix, 1 - rebuild.astype(weights.dtype))
        matrix, _ = fold(changed, 2 * _block(posterior, self), add, start)
        peak = jnp.where(rebuild, total, jnp.maximum(total, self.peak))
        return replace(self, weights=weights, matrix=matrix, peak=peak)

    def at(self, posterior: FactoredPosterior, indices: Indices) -> Float[Array, " block"]:
        weights = posterior.weights_at(indices, len(self.matrix))
        return jnp.maximum(jnp.einsum("br,br->b", weights @ self.matrix, weights), 0)

    def ceiling(self, posterior: FactoredPosterior, ceiling: Values) -> Values:
        # The exact change, n - 2w·(k w_A) - w²‖w_A‖² with k the new covariance, plus room for error. Being
        # only a bound, it can take its pass over the rough copy of Φ, which is a quarter of the memory.
        column, latest, factor = posterior.latest.column, posterior.latest_weights, posterior.factor
        projected, leading = self.matrix @ latest[: len(self.matrix)], len(factor.rough)
        weights = posterior.weigh(jnp.pad(projected, (0, len(latest) - len(projected))))
        product = (weights[:leading].astype(jnp.float32) @ factor.rough).astype(column.dtype)
        rounding = (leading + 2) * jnp.finfo(jnp.float32).eps
        error = rounding * jnp.sqrt(posterior.prior_variance * (weights @ weights))
        if leading < len(weights):
            error += jnp.sqrt(factor.remainder * (weights[leading:] @ weights[leading:]))
        change = 2 * (column * product - jnp.abs(column) * error)
        change += column**2 * (projected @ latest[: len(projected)])
        return ceiling * (1 + 64 * jnp.finfo(ceiling.dtype).eps) - change


Mass = ColumnMass | GramMass


def first_memory(belief: Belief, *, exact: bool, block: int = 24) -> Memory:
    """The summaries with every point a target, as nearly every point is at first.

    Args:
        exact: Whether to prefer exact masses, unless estimates save more than settling their ties costs.
        block: The fewest points to estimate at a time.
    """

    def uniform(posterior: Posterior) -> Mass:
        weights = jnp.ones_like(posterior.variance)
        if not isinstance(posterior, FactoredPosterior):
            return ColumnMass(weights)
        (size, rank), leading = posterior.features.shape, len(posterior.factor.rough)
        has_cheap_columns = (
            isinstance(posterior, FewReadingsPosterior) and size <= _MOST_POINTS_PER_FEATURE * rank
        )
        rank = leading if has_cheap_columns else rank
        matrix = posterior.factor.gram[:rank, :rank]
        return GramMass(weights, matrix, weights.sum(), exact and not has_cheap_columns, block)

    return tuple(Carried.start(each, uniform(each)) for each in belief.posteriors)


def _block(posterior: Posterior, mass: Mass) -> int:
    size = block_size(posterior)
    if isinstance(mass, ColumnMass) or mass.is_exact:
        return size
    return min(len(mass.weights), max(size, mass.block))


def _margin(posterior: Posterior, mass: Mass) -> Values | None:
    """The most by which the roots of the mass and of its estimate differ.

    The features that are left out add φ'(a)·u to k(a, x), where ‖φ'(a)‖² is the factor's remainder and u is
    their part of Cφ(x). With α the weights that the mean at x gives the readings, u = φ'(x) - Σ α_i φ'(x_i),
    and Σ α_i² ρ_i² <= σ²(x). That bounds ‖u‖ by Cauchy-Schwarz.
    """
    if mass.is_exact:
        return None
    assert isinstance(posterior, FactoredPosterior)
    assert isinstance(mass, GramMass)
    eps, remainder = jnp.finfo(mass.weights.dtype).eps, posterior.factor.remainder
    rounding = jnp.sqrt(64 * eps * posterior.prior_variance * mass.peak * posterior.variance)
    if len(mass.matrix) == posterior.features.shape[1]:
        return rounding
    left_out = jnp.sqrt(remainder) + jnp.sqrt(posterior.variance * (posterior.precision @ remainder))
    return rounding + jnp.sqrt(jnp.minimum(left_out**2, posterior.variance) * (mass.weights @ remainder))


def _shifted(estimate: Array, margin: Values | None, sign: int, at: At = EVERYWHERE) -> Array:
    if margin is None:
        return estimate
    return jnp.maximum(jnp.sqrt(jnp.maximum(estimate, 0)) + sign * margin[at], 0) ** 2


def narrow(
    memory: tuple[Carried, ...],
    belief: Belief,
    targets: Mask,
    weights: list[Values],
    least: Callable[[list[Array], At], Array],
    most: Callable[[list[Array], At], Array],
    growth: list[Array] | None = None,
) -> tuple[Memory, Values, Values]:
    """Bound scores that rise with each posterior's mass, tightly wherever they may be the best.

    Args:
        weights: For each posterior, w.
        least: A lower bound on the scores at some points, given the masses there.
        most: An upper one.
        growth: For each posterior, the largest factor by which a weight has risen since the last round.

    Returns:
        The new memory, and lower and upper bounds. Points that provably lose may have -inf for either.
    """
    posteriors, masses, margins, ceilings = belief.posteriors, [], [], []
    for group, (posterior, carried) in enumerate(zip(posteriors, memory, strict=True)):
        masses.append(carried.summary.reweighted(posterior, weights[group]))
        margins.append(_margin(posterior, masses[-1]))
        if growth is not None:
            carried = eqx.tree_at(lambda each: each.bound, carried, carried.bound * growth[group])
        after_reading = masses[-1].ceiling(posterior, carried.bound)
        cauchy_schwarz = _shifted(posterior.variance * (weights[group] @ posterior.variance), margins[-1], 1)
        ceilings.append(carried.advanced(posterior, targets, after_reading, cauchy_schwarz))

    def highest(ceilings: list[Values]) -> Values:
        shifted = [_shifted(each, margin, 1) for each, margin in zip(ceilings, margins, strict=True)]
        return jnp.where(belief.allowed, most(shifted, EVERYWHERE), -jnp.inf)

    def evaluate(ceilings: list[Values], block: Indices) -> tuple[list[Values], Array]:
        estimates = [mass.at(each, block) for each, mass in zip(posteriors, masses, strict=True)]
        refreshed = [ceiling.at[block].set(each) for ceiling, each in zip(ceilings, estimates, strict=True)]
        shifted = [_shifted(each, margin, -1, block) for each, margin in zip(estimates, margins, strict=True)]
        return refreshed, least(shifted, block)

    ceilings, lowest = best_first(highest(ceilings), min(map(_block, posteriors, masses)), evaluate, ceilings)
    return remember(belief, targets, ceilings, masses), lowest, highest(ceilings)

"""ITL, and its shortcuts for the variance that the targets explain, σ²(x) - σ²(x | f_A)."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from safebo import information
from safebo._blocks import Indices, Mask, Values, best_first, map_over, members, top
from safebo._checks import check_count
from safebo.belief import Belief
from safebo.gp.low_rank import FactoredPosterior
from safebo.gp.posterior import Posterior
from safebo.gp.precision import Precision
from safebo.rules.carried import Carried, Memory, block_size, remember
from safebo.rules.pairwise import sum_over_outputs
from safebo.rules.transductive import TargetedRule

_FEW_TARGETS = 32


class ITL(TargetedRule):
    """I(f_A; y_x) = ½ ln[v(x) / (σ²(x | f_A) + ρ²(x))]: what a reading at x tells about the targets.

    Attributes:
        budget: Where the prior has no low rank, condition on at most this many targets: those most
            correlated with the points being scored. That can only lower a score; smaller sets are exact.
    """

    budget: int = eqx.field(default=320, static=True)

    def __check_init__(self) -> None:
        check_count("budget", self.budget)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def explained(posterior: Posterior) -> Values:
            if self.targets.at_most is not None:
                return _explained_by_few(posterior, targets, self.targets.at_most)
            _, explain = _explainer(posterior, targets, self.budget, _first_precision(posterior))
            return map_over(belief.allowed & ~targets, _itl_block(belief), explain, posterior.variance)

        scores = _itl_scores(belief, [explained(each) for each in belief.posteriors])
        return self._or_uncertainty(belief, scores)

    def init(self, belief: Belief) -> Memory:
        if self.targets.at_most:
            return None
        return tuple(
            Carried.start(each, (_precision_of_all(each), each.variance)) for each in belief.posteriors
        )

    def step(self, memory: Memory, belief: Belief, key: PRNGKeyArray) -> tuple[Memory, Values]:
        if memory is None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)
        ceilings = [
            _explained_ceiling(posterior, carried, targets)
            for posterior, carried in zip(belief.posteriors, memory, strict=True)
        ]
        optimistic = jnp.where(belief.allowed, _itl_scores(belief, ceilings), -jnp.inf)
        known, highest = jnp.where(targets, optimistic, -jnp.inf), jnp.where(targets, -jnp.inf, optimistic)
        a_target_wins = highest.max() < known.max() - information.tie_margin(known.max())
        are_few = targets.sum() <= min(_FEW_TARGETS, self.budget)
        must_search = ~a_target_wins & ~are_few
        summaries, explainers = zip(
            *(
                _explainer(posterior, targets, self.budget, carried.summary[0], must_search)
                for posterior, carried in zip(belief.posteriors, memory, strict=True)
            ),
            strict=True,
        )

        def evaluate(ceilings: list[Values], block: Indices) -> tuple[list[Values], Array]:
            exact = [explain(block) for explain in explainers]
            refreshed = [ceiling.at[block].set(part) for ceiling, part in zip(ceilings, exact, strict=True)]
            return refreshed, _itl_scores(belief, exact, block)

        def score_all() -> tuple[list[Values], Values]:
            exact = [_explained_by_few(each, targets, _FEW_TARGETS) for each in belief.posteriors]
            return exact, _itl_scores(belief, exact)

        highest = jnp.where(must_search, highest, -jnp.inf)
        found = best_first(highest, _itl_block(belief), evaluate, ceilings, known)
        ceilings, scores = jax.lax.cond(are_few & ~a_target_wins, score_all, lambda: found)
        # What is carried are bounds on σ²(x | f_A), which meet wherever a score is exact.
        variances = [each.variance for each in belief.posteriors]
        floors = [jnp.maximum(whole - part, 0) for whole, part in zip(variances, ceilings, strict=True)]
        is_exact = targets | (scores > -jnp.inf)
        caps = [jnp.where(is_exact, floor, whole) for whole, floor in zip(variances, floors, strict=True)]
        return remember(belief, targets, floors, list(zip(summaries, caps, strict=True))), scores


def _explained_ceiling(posterior: Posterior, carried: Carried, targets: Mask) -> Values:
    """An upper bound on σ²(x) - σ²(x | f_A), from last round's bounds on the second term.

    Given f_A, a reading at z leaves at least ρ² / (σ²(z | f_A) + ρ²) of any variance. ITL picks a z that the
    targets nearly determine, so the bound loses little.
    """
    (_, cap), latest = carried.summary, posterior.latest
    noise = posterior.noise_variance[latest.index]
    kept = jnp.maximum(latest.kept, jnp.where(latest.index >= 0, noise / (cap[latest.index] + noise), 0))
    floor = jnp.where(targets, 0, carried.advanced(posterior, targets, kept * carried.bound, 0))
    return posterior.variance - floor * (1 - 8 * jnp.finfo(floor.dtype).eps)


def _explained_by_few(posterior: Posterior, targets: Mask, at_most: int) -> Values:
    block, is_target = members(targets, at_most)
    explained = _explained_variance(posterior, block, is_target, posterior.columns(block).T)
    return jnp.where(targets, posterior.variance, explained)


def _itl_block(belief: Belief) -> int:
    return min(len(belief.points), max(16, min(map(block_size, belief.posteriors))))


def _itl_scores(belief: Belief, explained: list[Array], at: Indices | slice = slice(None)) -> Array:
    def score(group: int, posterior: Posterior) -> Array:
        return information.explained_information(
            explained[group], posterior.variance[at], posterior.noise_variance[at]
        )

    return sum_over_outputs(belief, score)


def _explained_variance(
    posterior: Posterior,
    targets: Indices,
    is_target: Bool[Array, " block"],
    cross: Float[Array, "block others"],
) -> Float[Array, " others"]:
    """k(x, A)(k(A, A) + jI)⁻¹k(A, x) for a few targets, given `cross` = k(A, x)."""
    among = jnp.where(is_target[:, None] & is_target[None], posterior.covariance(targets, targets), 0)
    factor = jnp.linalg.cholesky(among + posterior.jitter * jnp.eye(len(targets), dtype=among.dtype))
    whitened = solve_triangular(factor, jnp.where(is_target[:, None], cross, 0), lower=True)
    return (whitened**2).sum(axis=0)


def _first_precision(posterior: Posterior) -> Precision | None:
    return Precision.of_prior(posterior.features) if isinstance(posterior, FactoredPosterior) else None


def _precision_of_all(posterior: Posterior) -> Precision | None:
    """The precision with every point a target, as nearly every point is at first."""
    if not isinstance(posterior, FactoredPosterior):
        return None
    return Precision.of_everywhere(
        posterior.factor.gram, jnp.ones_like(posterior.variance) / posterior.jitter
    )


def _explainer(
    posterior: Posterior, targets: Mask, budget: int, previous: Any, needed: Array | bool = True
) -> tuple[Precision | None, Callable[[Indices], Float[Array, " block"]]]:
    """What to pass as `previous` next round, and a function that gives the explained variance of a block."""
    if isinstance(posterior, FactoredPosterior):
        # Knowing f at a target is a reading there whose noise is the jitter.
        features, block = posterior.features, min(len(targets), max(48, block_size(posterior)))
        weights = posterior.precision + targets / posterior.jitter
        precision = previous.reweighted(features, weights, block, needed)
        return precision, lambda indices: posterior.variance[indices] - precision.variance(features[indices])

    def explained(indices: Indices) -> Float[Array, " block"]:
        # Beyond the budget, keep the targets most correlated with these points: they screen off the rest.
        cross = posterior.columns(indices)
        closeness = information.squared_correlation(
            cross, posterior.variance[:, None], posterior.reading_variance[None, indices]
        )
        closeness = jnp.where(targets[:, None], closeness, 0)
        closeness /= jnp.maximum(closeness.max(axis=0, keepdims=True), jnp.finfo(cross.dtype).tiny)
        kept = top(jnp.where(targets, closeness.max(axis=1), -jnp.inf), budget)
        return jnp.nan_to_num(_explained_variance(posterior, kept, targets[kept], cross[kept]), nan=jnp.inf)

    return None, explained

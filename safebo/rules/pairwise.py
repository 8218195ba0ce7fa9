"""Sums over targets of a function of k(a, x), for rules that have no cheaper form."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from safebo._blocks import Indices, Mask, Values, column_block, fold, map_over, members
from safebo.belief import Belief
from safebo.gp.posterior import Posterior

# (k, at_target, at_candidate) -> terms. The two functions arrange any per-point values to broadcast with k.
Arrange = Callable[[Values], Array]
PairTerm = Callable[[Array, Arrange, Arrange], Array]


def sum_over_outputs(belief: Belief, score: Callable[[int, Posterior], Array]) -> Array:
    """Σ over outputs of `score(group, posterior)`, computed once for outputs that share a covariance."""
    return jnp.asarray(
        sum(len(each.mean) * score(group, each) for group, each in enumerate(belief.posteriors))
    )


def sum_at(
    posterior: Posterior, term: PairTerm, targets: Mask, candidates: Indices
) -> Float[Array, " block"]:
    """Σ over targets of `term`, for one block of candidates."""
    terms = term(
        posterior.rows(candidates), lambda values: values[None], lambda values: values[candidates, None]
    )
    return terms @ targets.astype(terms.dtype)


def sum_over_targets(
    posterior: Posterior, term: PairTerm, targets: Mask, candidates: Mask, at_most: int | None
) -> Values:
    """Σ over targets of `term` at every candidate, looping over whichever set is smaller."""
    zeros, size = jnp.zeros_like(posterior.variance), column_block(len(targets))

    def add_targets(total: Values, block: Indices, is_target: Array) -> Values:
        terms = term(
            posterior.columns(block), lambda values: values[None, block], lambda values: values[:, None]
        )
        return total + terms @ is_target.astype(terms.dtype)

    if at_most is not None:
        return add_targets(zeros, *members(targets, at_most))
    return jax.lax.cond(
        targets.sum() <= candidates.sum(),
        lambda: fold(targets, size, add_targets, zeros),
        lambda: map_over(candidates, size, lambda block: sum_at(posterior, term, targets, block), zeros),
    )

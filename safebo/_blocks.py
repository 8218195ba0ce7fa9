"""Doing less work inside fixed shapes: loops whose length depends on the data, over blocks that do not."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from safebo.information import tie_margin

Carry = TypeVar("Carry")
Indices = Int[Array, " block"]
Mask = Bool[Array, " points"]
Values = Float[Array, " points"]

_BLOCK_ENTRIES = 2**21


def column_block(points: int, wanted: int = 32) -> int:
    """How many columns of a points × points matrix to hold at once."""
    return min(points, wanted, max(4, _BLOCK_ENTRIES // points))


def top(priority: Values, size: int) -> Indices:
    """Indices of the largest entries, ordered in float32: a CPU has a fast path for that alone."""
    limit = jnp.finfo(jnp.float32).max
    rounded = jnp.where(priority == -jnp.inf, -jnp.inf, jnp.clip(priority, -limit, limit))
    return lax.top_k(rounded.astype(jnp.float32), min(size, len(priority)))[1]


def members(mask: Mask, size: int) -> tuple[Indices, Bool[Array, " block"]]:
    """The first `size` members of a set, padded with distinct non-members, and which are members."""
    indices = lax.top_k(mask.astype(jnp.float32), min(size, len(mask)))[1]
    return indices, mask[indices]


def fold(
    mask: Mask, size: int, body: Callable[[Carry, Indices, Bool[Array, " block"]], Carry], start: Carry
) -> Carry:
    """Apply `body(carry, indices, is_member)` to the members of a set, a block at a time."""

    def step(loop: tuple[Mask, Carry]) -> tuple[Mask, Carry]:
        left, carry = loop
        indices, is_member = members(left, size)
        return left.at[indices].set(False), body(carry, indices, is_member)

    return lax.while_loop(lambda loop: loop[0].any(), step, (mask, start))[1]


def map_over(
    mask: Mask, size: int, evaluate: Callable[[Indices], Float[Array, " block"]], rest: Values
) -> Values:
    """`evaluate` on the members of a set, and `rest` elsewhere."""

    def body(values: Values, indices: Indices, is_member: Array) -> Values:
        return values.at[indices].set(jnp.where(is_member, evaluate(indices), values[indices]))

    return fold(mask, size, body, rest)


class _Search(NamedTuple, Generic[Carry]):
    ceiling: Values
    scores: Values
    best: Float[Array, ""]
    carry: Carry


def best_first(
    ceiling: Values,
    size: int,
    evaluate: Callable[[Carry, Indices], tuple[Carry, Float[Array, " block"]]],
    carry: Carry,
    known: Values | None = None,
) -> tuple[Carry, Values]:
    """Find the best score while evaluating few: branch and bound.

    Args:
        ceiling: An upper bound on each score; -inf for points that need no evaluation.
        size: Points evaluated at a time, highest ceiling first.
        evaluate: The exact scores of a block; it may also update `carry`.
        carry: The first carry.
        known: Scores that are known already, and -inf elsewhere.

    Returns:
        The last carry, and scores that are exact at the best point and all that tie with it. Points that
        provably lose may score -inf.
    """

    def undecided(loop: _Search[Carry]) -> Bool[Array, ""]:
        highest = loop.ceiling.max()
        return (highest > -jnp.inf) & (highest >= loop.best - tie_margin(loop.best))

    def step(loop: _Search[Carry]) -> _Search[Carry]:
        indices = top(loop.ceiling, size)
        carry, values = evaluate(loop.carry, indices)
        values = jnp.where((loop.ceiling[indices] > -jnp.inf) & ~jnp.isnan(values), values, -jnp.inf)
        ceiling, scores = loop.ceiling.at[indices].set(-jnp.inf), loop.scores.at[indices].max(values)
        return _Search(ceiling, scores, jnp.maximum(loop.best, values.max()), carry)

    scores = jnp.full_like(ceiling, -jnp.inf) if known is None else known
    start = _Search(jnp.where(jnp.isnan(ceiling), jnp.inf, ceiling), scores, scores.max(), carry)
    end = lax.while_loop(undecided, step, start)
    return end.carry, end.scores


def best_of(
    ceiling: Values,
    size: int,
    evaluate: Callable[[Indices], Float[Array, " block"]],
    known: Values | None = None,
) -> Values:
    """`best_first` with nothing to carry."""
    return best_first(ceiling, size, lambda _, indices: (None, evaluate(indices)), None, known)[1]

"""Target sets A: the points that a transductive rule wants to learn about, safe or not."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from safebo._blocks import Mask, top
from safebo._checks import check_count, check_finite
from safebo._pytrees import as_pytree
from safebo.belief import Belief
from safebo.domains import region_mask
from safebo.errors import InputError

__all__ = [
    "FixedRegion",
    "PotentialExpanders",
    "PotentialLevelSet",
    "PotentialMaximizers",
    "Targets",
    "Thompson",
]

TargetFunction = Callable[[Belief, PRNGKeyArray], Mask]
_DIRECTIONS = 8


class Targets(eqx.Module):
    """A target set. Rules also accept a plain function `(belief, key) -> mask`."""

    @abc.abstractmethod
    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        """The set, which may be empty."""

    @property
    def at_most(self) -> int | None:
        """A small bound on the set's size, if there is one: rules then take a shorter path."""
        return None

    def or_safe_set(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        """The set; if it is empty, S (its most uncertain points, where the size is bounded)."""
        targets, fallback = self(belief, key) & belief.valid, belief.safe
        if self.at_most is not None:
            widest = top(jnp.where(fallback, belief.uncertainty, -jnp.inf), self.at_most)
            fallback &= jnp.zeros_like(fallback).at[widest].set(True)
        return jnp.where(targets.any(), targets, fallback)


class _FromFunction(Targets):
    function: TargetFunction = eqx.field(converter=as_pytree)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        return self.function(belief, key)


def as_targets(targets: TargetFunction) -> Targets:
    if isinstance(targets, type) or not callable(targets):
        raise InputError(
            f"targets must be a set such as Thompson(10), or a function, but is {targets!r:.60}."
        )
    return targets if isinstance(targets, Targets) else _FromFunction(targets)


def may_be_best(belief: Belief) -> Mask:
    """Points that may beat the best value already guaranteed."""
    guaranteed = jnp.max(belief.objective.lower, where=belief.safe, initial=-jnp.inf)
    return belief.objective.upper >= guaranteed


class PotentialMaximizers(Targets):
    """{x in Ŝ : u_f(x) >= max over S of l_f}. Without an objective, the potential expanders."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        if belief.model.objective is None:
            return PotentialExpanders()(belief, key)
        return belief.maybe_safe & may_be_best(belief)


class PotentialExpanders(Targets):
    """Ŝ without S: the points whose safety is undecided."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        return belief.maybe_safe & ~belief.safe


class PotentialLevelSet(Targets):
    """{x in Ŝ : l_f <= level <= u_f}: the points not yet known to lie above or below a level."""

    level: float

    def __check_init__(self) -> None:
        check_finite("level", self.level)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        return (
            belief.maybe_safe
            & (belief.objective.lower <= self.level)
            & (self.level <= belief.objective.upper)
        )


class Thompson(Targets):
    """The safe maximizer of each of `samples` joint posterior samples. One with no safe point gives none.

    With several objectives it is one of the sample's safe Pareto optima, where the present front is weak.
    """

    samples: int = eqx.field(default=10, static=True)

    def __check_init__(self) -> None:
        check_count("samples", self.samples)

    @property
    def at_most(self) -> int:
        return self.samples

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        draws = belief.sample(key, self.samples)
        feasible = (belief.model.margins(draws) >= 0).all(axis=0) & belief.valid[:, None]
        if len(belief.model.objectives) > 1:
            merits = _reach_where_front_is_weak(belief, draws, feasible, jax.random.fold_in(key, 1))
        else:
            merits = draws[belief.objective.number]
        winners = jnp.where(feasible, merits, -jnp.inf).argmax(axis=0)
        return jnp.zeros_like(belief.valid).at[winners].max(feasible.any(axis=0))


def _reach_where_front_is_weak(
    belief: Belief,
    draws: Float[Array, "outputs points samples"],
    feasible: Bool[Array, "points samples"],
    key: PRNGKeyArray,
) -> Float[Array, "points samples"]:
    """How far each point reaches from the worst values, along one direction for each sample.

    The hypervolume is the mean over all directions of the furthest reach, to the power of the number of
    objectives (Zhang and Golovin 2020). A sample takes the best of a few random directions by that measure.
    """
    objectives, count = list(belief.model.objectives), len(belief.model.objectives)
    means = jnp.stack([belief.outputs[each].mean for each in objectives])
    lowest = means.min(axis=1, where=belief.valid, initial=jnp.inf)
    worst = jnp.array(
        [low if each is None else each for low, each in zip(lowest, belief.model.worst, strict=True)]
    )
    gains, expected = draws[jnp.array(objectives)] - worst[:, None, None], (means - worst[:, None])[..., None]
    ranges = jnp.abs(gains.max(axis=(1, 2), where=belief.safe[:, None] | feasible, initial=-jnp.inf))
    directions = jnp.abs(jax.random.normal(key, (count, _DIRECTIONS, 1, draws.shape[2]), draws.dtype))
    directions *= ranges[:, None, None, None] / jnp.linalg.norm(directions, axis=0, keepdims=True)

    def furthest(reach: Array, among: Array) -> Float[Array, "directions samples"]:
        length = reach.max(axis=1, where=among, initial=-jnp.inf)
        return jnp.sign(length) * jnp.abs(length) ** count

    sampled, present = ((each[:, None] / directions).min(axis=0) for each in (gains, expected))
    weakest = (furthest(sampled, feasible) - furthest(present, belief.safe[:, None])).argmax(axis=0)
    return jnp.take_along_axis(sampled, weakest[None, None], axis=0)[0]


class FixedRegion(Targets):
    """The points for which `contains(point)` is true."""

    contains: Callable[[Float[Array, " dims"]], ArrayLike] = eqx.field(converter=as_pytree)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        return region_mask(self.contains, belief.points)

"""What a search is, and what it may ask of the optimizer."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from safebo._blocks import Mask, Values
from safebo.belief import Belief
from safebo.domains import Point, Points
from safebo.optimizer.axes import Axes

KNOWN = 64
_ELITES = 4


class Scout(NamedTuple):
    """What a search is given.

    Attributes:
        axes: The dimensions.
        known: The seeds, the newest trials and those that read best, in the present context.
        is_distinct: Which of those are not repeats or padding.
        look: The belief at any points. Its `allowed` says which could be suggested, but for step limits.
        lengthscales: The constraints' shortest along each parameter, and zero for names and contexts.
        window: The corners of the box that the step limits allow, or None.
        last: Where the machine stands; NaN before the first trial.
        round: Rounds finished so far.
    """

    axes: Axes
    known: Points
    is_distinct: Mask
    look: Callable[[Points], Belief]
    lengthscales: Point
    window: tuple[Point, Point] | None
    last: Point
    round: Int[Array, ""]

    def renamed(self, points: Points, draws: Points) -> Points:
        """The points with a random name wherever a draw is below 1, since no line leads from name to name."""
        is_name = self.axes.is_parameter & ~self.axes.is_movable
        if not is_name.any():
            return points
        return jnp.where(is_name[None] & (draws < 1), jnp.floor(draws * (self.axes.high[None] + 1)), points)

    def climb(self, key: PRNGKeyArray, rounds: int) -> Points:
        """Improve on the known settings by a narrowing random search. The best points found come first."""
        size, dims = self.known.shape
        # Half of the new points lie around the best, and the rest around the runners-up.
        parents = np.where(np.arange(size) % 2, (np.arange(size) // 2) % _ELITES, 0)

        def step(points: Points, draws: tuple[Array, Array]) -> tuple[Points, Points]:
            normals, reach = draws
            # Rounding first keeps the order of equals the same in any unit.
            elites = points[jnp.argsort(-jnp.round(merit(self.look(points)), 9), stable=True)[:_ELITES]]
            uniforms = jax.scipy.special.ndtr(normals[:, dims:])
            children = (
                elites[parents]
                + reach * 0.5 ** (5 * uniforms[:, :1]) * normals[:, :dims] * self.lengthscales[None]
            )
            children = self.axes.settable(self.renamed(children, 10 * uniforms[:, 1:]))
            return children.at[:_ELITES].set(elites), elites

        normals = jax.random.normal(key, (rounds + 1, size, 2 * dims + 1), self.known.dtype)
        reaches = 0.45 ** np.arange(rounds + 1, dtype=self.known.dtype)
        return jax.lax.scan(step, self.known, (normals, reaches))[1][::-1].reshape(-1, dims)


def merit(belief: Belief) -> Values:
    """Each allowed point's pessimistic objective, or else its uncertainty, in units of the prior."""
    value = belief.uncertainty
    if belief.model.objective is not None:
        objective = belief.objective
        value = (objective.mean - objective.beta * objective.std) / jnp.sqrt(objective.prior_variance)
    return jnp.where(belief.allowed, value, -jnp.inf)


class Search(eqx.Module):
    """Proposes candidates on a box. It decides nothing: the gate and the rule then judge them.

    The optimizer calls `propose` once for each suggestion, moves the points onto the axes' steps, and adds
    the known settings. For example:

        class AroundSeed(Search):
            def propose(self, scout, key):
                offsets = jax.random.normal(key, (100, len(scout.last)))
                return scout.known[:1] + offsets * scout.lengthscales[None]
    """

    @abc.abstractmethod
    def propose(self, scout: Scout, key: PRNGKeyArray) -> Points:
        """Points to consider, always the same number of them."""

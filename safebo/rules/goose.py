"""GoOSE (Turchetta et al. 2019): pick a goal optimistically, and expand the safe set towards it."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values, best_of, column_block
from safebo._checks import check_positive
from safebo.belief import Belief
from safebo.information import first_best
from safebo.lipschitz import Lipschitz, as_lipschitz, grow, margin_bounds, start_cover
from safebo.rules.base import Rule

Goal = Int[Array, ""]
_NO_GOAL = -1


class GoOSE(Rule):
    """The goal is the argmax of u_f over the closure of S under u_g(x) - L·d(x, z) - ε >= 0.

    It is kept until it is queried or ruled out. If it is safe, query it. Otherwise take the undecided point
    nearest to it that some x in S wider than ε could certify, and query the widest such x. Pair the rule
    with the certificate `LipschitzBounds` for the published algorithm. On a box, a goal lasts for one line.
    """

    favours_low_rank: ClassVar[bool] = False

    lipschitz: Lipschitz = eqx.field(converter=as_lipschitz)
    epsilon: float = 1e-3

    def __check_init__(self) -> None:
        check_positive("epsilon", self.epsilon)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return self.step(self.init(belief), belief, key)[1]

    def init(self, belief: Belief) -> Goal:
        return jnp.int32(_NO_GOAL)

    def step(self, memory: Goal, belief: Belief, key: PRNGKeyArray) -> tuple[Goal, Values]:
        upper = belief.objective.upper
        reach = margin_bounds(belief)[1] - self.epsilon
        # The closure stops at the point hoped for; only if that is out of reach is all of it needed.
        kept = (memory != _NO_GOAL) & belief.maybe_safe[memory]
        hoped = jnp.where(kept, memory, first_best(jnp.where(belief.maybe_safe, upper, -jnp.inf)))
        optimistic = grow(
            start_cover(belief.safe, reach), belief, self.lipschitz, reach, belief.maybe_safe, hoped
        ).members
        goal = jnp.where(optimistic[hoped], hoped, first_best(jnp.where(optimistic, upper, -jnp.inf))).astype(
            jnp.int32
        )

        def query_goal() -> tuple[Goal, Values]:
            return self.init(belief), upper.at[goal].set(
                upper.max() + jnp.sqrt(belief.objective.prior_variance)
            )

        def expand() -> tuple[Goal, Values]:
            scores = self._expansion_scores(belief, goal)
            possible = (scores > -jnp.inf).any()
            return jnp.where(possible, goal, _NO_GOAL), jnp.where(possible, scores, upper)

        return jax.lax.cond(belief.safe[goal], query_goal, expand)

    def _expansion_scores(self, belief: Belief, goal: Goal) -> Values:
        lower, upper = margin_bounds(belief)
        width = (upper - lower).max(axis=0)
        sources: Mask = belief.allowed & (width > self.epsilon)

        def certifiers(block: Indices) -> Bool[Array, "block points"]:
            return (self.lipschitz.drops(belief, belief.points[block]) <= upper[:, None]).all(
                axis=0
            ) & sources[None]

        undecided = belief.maybe_safe & ~belief.safe
        nearness = jnp.where(
            undecided, -self.lipschitz.drops(belief, belief.points[goal][None]).sum(axis=0)[0], -jnp.inf
        )
        reachable = best_of(
            nearness,
            column_block(len(width), 64),
            lambda block: jnp.where(certifiers(block).any(axis=1), nearness[block], -jnp.inf),
        )
        nearest = first_best(reachable)
        return jnp.where(certifiers(nearest[None])[0] & undecided[nearest], width, -jnp.inf)

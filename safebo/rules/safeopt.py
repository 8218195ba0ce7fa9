"""SafeOpt (Sui et al. 2015; Berkenkamp et al. 2016): the most uncertain maximizer or expander."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values, best_of, column_block, map_over
from safebo.belief import Belief
from safebo.lipschitz import Lipschitz, as_lipschitz, margin_bounds
from safebo.rules.base import Rule
from safebo.targets import may_be_best


class _SafeOptFamily(Rule):
    favours_low_rank: ClassVar[bool] = False

    @abc.abstractmethod
    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        """Whether an optimistic reading at each of these points would certify a new one."""

    def _parts(self, belief: Belief) -> tuple[Values, Mask]:
        """The scores of the maximizers, and the points that may yet turn out to be expanders."""
        maximizers = belief.allowed & (False if belief.model.objective is None else may_be_best(belief))
        can_grow = (belief.valid & ~belief.safe).any()
        return jnp.where(maximizers, belief.uncertainty, -jnp.inf), belief.allowed & ~maximizers & can_grow

    def _expander_scores(self, belief: Belief, block: Indices) -> Array:
        if not belief.constraints:
            return jnp.full(len(block), -jnp.inf, belief.points.dtype)
        return jnp.where(self._expands(belief, block), belief.uncertainty[block], -jnp.inf)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        known, others = self._parts(belief)
        scores = map_over(
            others, column_block(len(known)), lambda block: self._expander_scores(belief, block), known
        )
        return _or_uncertainty(belief, scores)

    def step(self, memory: None, belief: Belief, key: PRNGKeyArray) -> tuple[None, Values]:
        # Only the widest expander matters, so test in order of width and stop at the first.
        known, others = self._parts(belief)
        ceiling, size = jnp.where(others, belief.uncertainty, -jnp.inf), column_block(len(known), 8)
        scores = best_of(ceiling, size, lambda block: self._expander_scores(belief, block), known)
        return None, _or_uncertainty(belief, scores)


def _or_uncertainty(belief: Belief, scores: Values) -> Values:
    return jnp.where((scores > -jnp.inf).any(), scores, belief.uncertainty)


class SafeOpt(_SafeOptFamily):
    """σ among maximizers and expanders: x expands if u_g(x) - L·d(x, z) >= 0 for some z outside S.

    Pair it with the certificate `LipschitzBounds` for the published algorithm.
    """

    lipschitz: Lipschitz = eqx.field(converter=as_lipschitz)

    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        reaches = (
            self.lipschitz.drops(belief, belief.points[block]) <= margin_bounds(belief)[1][:, block, None]
        )
        return (reaches.all(axis=0) & (belief.valid & ~belief.safe)[None]).any(axis=1)


class HeuristicSafeOpt(_SafeOptFamily):
    """σ among maximizers and expanders: x expands if reading u_g(x) there would certify a new point."""

    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        columns = [posterior.columns(block) for posterior in belief.posteriors]
        certified = (belief.valid & ~belief.safe)[:, None]
        for constraint in belief.constraints:
            cross = columns[belief.model.locate(constraint.number)[0]]
            gain = cross * (1 / constraint.posterior.reading_variance[None, block])
            mean = constraint.mean[:, None] + gain * (constraint.upper - constraint.mean)[None, block]
            variance = constraint.variance[:, None] - gain * cross
            certified &= ((mean >= 0) & (mean**2 >= constraint.beta**2 * variance)) | (constraint.lower >= 0)[
                :, None
            ]
        return certified.any(axis=0)

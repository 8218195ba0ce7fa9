"""SafeOpt (Sui et al. 2015; Berkenkamp et al. 2016), which queries the most uncertain maximizer or expander,
and StageOpt (Sui et al. 2018), which takes the expanders first."""

import abc
from collections.abc import Iterator
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values, best_of, column_block, map_over
from safebo._checks import check_count, check_not_negative
from safebo.belief import Belief, Output
from safebo.lipschitz import Lipschitz, as_lipschitz, margin_bounds
from safebo.rules.base import Rule
from safebo.targets import may_be_best


class _SafeOptFamily(Rule):
    favours_low_rank: ClassVar[bool] = False

    @abc.abstractmethod
    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        """Whether an optimistic reading at each of these points would certify a new one."""

    def _width(self, belief: Belief) -> Values:
        """How uncertain each point is, which ranks the maximizers and the expanders."""
        return belief.uncertainty

    def _fallback(self, belief: Belief) -> Values:
        """The scores when there is neither a maximizer nor an expander."""
        return self._width(belief)

    def _parts(self, belief: Belief) -> tuple[Values, Mask]:
        """The scores of the maximizers, and the points that may yet turn out to be expanders."""
        maximizers = belief.allowed & (False if belief.model.objective is None else may_be_best(belief))
        can_grow = (belief.valid & ~belief.safe).any()
        return jnp.where(maximizers, self._width(belief), -jnp.inf), belief.allowed & ~maximizers & can_grow

    def _expander_scores(self, belief: Belief, block: Indices) -> Array:
        if not belief.constraints:
            return jnp.full(len(block), -jnp.inf, belief.points.dtype)
        return jnp.where(self._expands(belief, block), self._width(belief)[block], -jnp.inf)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        known, others = self._parts(belief)
        scores = map_over(
            others, column_block(len(known)), lambda block: self._expander_scores(belief, block), known
        )
        return self._or_fallback(belief, scores)

    def step(self, memory: None, belief: Belief, key: PRNGKeyArray) -> tuple[None, Values]:
        # Only the widest expander matters, so test in order of width and stop at the first.
        known, others = self._parts(belief)
        ceiling, size = jnp.where(others, self._width(belief), -jnp.inf), column_block(len(known), 8)
        scores = best_of(ceiling, size, lambda block: self._expander_scores(belief, block), known)
        return None, self._or_fallback(belief, scores)

    def _or_fallback(self, belief: Belief, scores: Values) -> Values:
        return jnp.where((scores > -jnp.inf).any(), scores, self._fallback(belief))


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


def _kept_after_optimism(belief: Belief, block: Indices) -> Iterator[Bool[Array, "points block"]]:
    """For each constraint, the points where it would be certified after reading u_g at a point of `block`."""
    columns = [posterior.columns(block) for posterior in belief.posteriors]
    for constraint in belief.constraints:
        cross = columns[belief.model.locate(constraint.number)[0]]
        gain = cross * (1 / constraint.posterior.reading_variance[None, block])
        mean = constraint.mean[:, None] + gain * (constraint.upper - constraint.mean)[None, block]
        variance = constraint.variance[:, None] - gain * cross
        yield ((mean >= 0) & (mean**2 >= constraint.beta**2 * variance)) | (constraint.lower >= 0)[:, None]


class HeuristicSafeOpt(_SafeOptFamily):
    """σ among maximizers and expanders: x expands if reading u_g(x) there would certify a new point."""

    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        certified = (belief.valid & ~belief.safe)[:, None]
        for kept in _kept_after_optimism(belief, block):
            certified &= kept
        return certified.any(axis=0)


def _widest_interval(outputs: tuple[Output, ...]) -> Values:
    """Over the outputs, each in units of its prior deviation."""
    widths = [2 * each.beta * jnp.sqrt(each.variance / each.prior_variance) for each in outputs]
    return jnp.stack(widths).max(axis=0)


class WidestSafeOpt(_SafeOptFamily):
    """SafeOpt as its authors run it (Berkenkamp et al. 2021), on the GP's own safe set.

    It ranks maximizers and expanders by their widest confidence interval over the outputs, each in units of
    its prior deviation. x expands if, for each constraint, reading u_g(x) there would certify that
    constraint at some point outside S.
    """

    def _width(self, belief: Belief) -> Values:
        return _widest_interval(belief.outputs)

    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        outside = (belief.valid & ~belief.safe)[:, None]
        return jnp.stack([(outside & kept).any(axis=0) for kept in _kept_after_optimism(belief, block)]).all(
            axis=0
        )


class StageOpt(_SafeOptFamily):
    """First expand the safe set, at the expander with the widest interval on a constraint. Then maximize u_f.

    The second stage begins after `rounds` rounds, and also serves while no expander is wider than `epsilon`.
    The rule keeps no memory, so within those rounds it goes back to expanding if a new expander appears.

    Attributes:
        lipschitz: Decides which points are expanders, as in `SafeOpt`; pair it with the certificate
            `LipschitzBounds`. With None, the GP decides, as in `HeuristicSafeOpt`.
        rounds: The most rounds that the first stage may take. The default suits a run of 100.
        epsilon: An interval's width that is narrow enough, in prior standard deviations.
    """

    lipschitz: Lipschitz | None = eqx.field(
        default=None, converter=lambda value: None if value is None else as_lipschitz(value)
    )
    rounds: int = eqx.field(default=80, static=True)
    epsilon: float = 0.1

    def __check_init__(self) -> None:
        check_count("rounds", self.rounds, minimum=0)
        check_not_negative("epsilon", self.epsilon)

    def _width(self, belief: Belief) -> Values:
        return _widest_interval(belief.constraints or belief.outputs)

    def _fallback(self, belief: Belief) -> Values:
        return self._width(belief) if belief.model.objective is None else belief.objective.upper

    def _parts(self, belief: Belief) -> tuple[Values, Mask]:
        width = self._width(belief)
        is_expanding = (belief.round < self.rounds) & (belief.valid & ~belief.safe).any()
        return jnp.full_like(width, -jnp.inf), belief.allowed & (width > self.epsilon) & is_expanding

    def _expands(self, belief: Belief, block: Indices) -> Bool[Array, " block"]:
        parent = HeuristicSafeOpt() if self.lipschitz is None else SafeOpt(self.lipschitz)
        return parent._expands(belief, block)

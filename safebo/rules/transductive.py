"""Rules that sample inside the safe set to learn about targets outside it (Hübotter et al. 2024).

This module has their base class, MM-ITL and CTL; VTL and ITL have their own. Calling a rule scores every
allowed point, and its `step` finds the same best point by branch and bound.
"""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from safebo import information
from safebo._blocks import Indices, Mask, Values, best_of, column_block
from safebo.belief import Belief
from safebo.gp.low_rank import FactoredPosterior
from safebo.gp.posterior import Posterior
from safebo.rules import mass
from safebo.rules.base import Rule
from safebo.rules.carried import Carried, Memory
from safebo.rules.pairwise import Arrange, sum_over_outputs, sum_over_targets
from safebo.targets import PotentialMaximizers, Targets, as_targets

_HEADROOM = 1.05
# MM-ITL's bounds are looser than VTL's, so more points need an estimate, and larger blocks pay.
_ESTIMATED_BLOCK = 48


class TargetedRule(Rule):
    """A rule with a target set A, by default the potential maximizers."""

    targets: Targets = eqx.field(default_factory=PotentialMaximizers, converter=as_targets)

    def _or_uncertainty(self, belief: Belief, scores: Values) -> Values:
        """A few sampled targets can all lie so far from S that every score underflows. Then explore."""
        if self.targets.at_most is None:
            return scores
        return jnp.where((belief.allowed & (scores != 0)).any(), scores, belief.uncertainty)


def _marginal_information(posterior: Posterior, k: Array, at_target: Arrange, at_candidate: Arrange) -> Array:
    return information.marginal_information(
        k, at_target(posterior.variance), at_candidate(posterior.reading_variance)
    )


def _squared_correlation(posterior: Posterior, k: Array, at_target: Arrange, at_candidate: Arrange) -> Array:
    return information.squared_correlation(
        k, at_target(posterior.variance), at_candidate(posterior.reading_variance)
    )


class MMITL(TargetedRule):
    """-½ Σ_a ln(1 - r²(a, x)): what a reading at x tells about each target, taken one at a time."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def score(_: int, posterior: Posterior) -> Values:
            term = functools.partial(_marginal_information, posterior)
            return sum_over_targets(posterior, term, targets, belief.allowed, self.targets.at_most)

        return self._or_uncertainty(belief, sum_over_outputs(belief, score))

    def init(self, belief: Belief) -> Memory:
        is_factored = all(isinstance(each, FactoredPosterior) for each in belief.posteriors)
        if not is_factored or self.targets.at_most:
            return None
        return mass.first_memory(belief, exact=False, block=_ESTIMATED_BLOCK)

    def step(self, memory: Memory, belief: Belief, key: PRNGKeyArray) -> tuple[Memory, Values]:
        if self.targets.at_most is not None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)
        if memory is None:
            totals = [
                sum_over_targets(
                    each, functools.partial(_squared_correlation, each), targets, belief.allowed, None
                )
                for each in belief.posteriors
            ]
            highest = sum_over_outputs(belief, lambda group, each: totals[group] * _chord(each))
        else:
            memory, highest = _carried_ceiling(memory, belief, targets)

        def evaluate(block: Indices) -> Array:
            return sum_over_outputs(belief, lambda _, each: _total_information(each, targets, block))

        highest = jnp.where(belief.allowed, highest, -jnp.inf)
        return memory, best_of(highest, column_block(len(targets), 16), evaluate)


def _total_information(posterior: Posterior, targets: Mask, block: Indices) -> Array:
    """MM-ITL at a block of points, with one logarithm for every four targets."""
    variance = jnp.where(targets, posterior.variance, 0)
    squared = information.squared_correlation(
        posterior.rows(block), variance[None], posterior.reading_variance[block, None]
    )
    # -ln(1 - r²) = ln(1 + odds), and (1 + a)(1 + b) = 1 + (a + b + ab), in which nothing cancels.
    odds = jnp.pad(squared / (1 - squared), ((0, 0), (0, -len(targets) % 4)))
    merged = functools.reduce(lambda a, b: a + b + a * b, jnp.split(odds, 4, axis=1))
    return 0.5 * jnp.log1p(merged).sum(axis=1)


def _chord(posterior: Posterior) -> Values:
    """A slope a with -½ ln(1 - r²) <= a·r², since the left is convex and r² <= σ²/v."""
    signal = jnp.maximum(posterior.variance / posterior.noise_variance, 1e-6)
    return 0.5 * jnp.log1p(signal) * (1 + 1 / signal)


def _carried_ceiling(memory: tuple[Carried, ...], belief: Belief, targets: Mask) -> tuple[Memory, Values]:
    """An upper bound on MM-ITL from Σ_a r²·v(x), which is the target mass with weights 1/σ²(a)."""
    weights, growth = [], []
    for posterior, carried in zip(belief.posteriors, memory, strict=True):
        exact = jnp.where(targets & (posterior.variance > 0), 1 / posterior.variance, 0)
        # Every reading changes every weight. Set a little high, most can stay as they are for many rounds.
        old = carried.summary.weights
        new = jnp.where((exact <= old) & (old <= _HEADROOM * exact), old, _HEADROOM * exact)
        weights.append(new)
        growth.append(jnp.where(new > old, new / old, 1).max())

    def bound(slope: Callable[[Posterior], Values], masses: list[Array], at: mass.At) -> Array:
        return sum_over_outputs(
            belief, lambda group, each: masses[group] * (slope(each) / each.reading_variance)[at]
        )

    least = functools.partial(bound, lambda each: jnp.full_like(each.variance, 0.5 / _HEADROOM))
    found, _, highest = mass.narrow(
        memory, belief, targets, weights, least, functools.partial(bound, _chord), growth
    )
    return found, highest


class CTL(TargetedRule):
    """Σ_a k(a, x) / (σ(a)·σ(x)): the signed correlation of x with the targets."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def score(_: int, posterior: Posterior) -> Values:
            # Linear in k, so one product does it.
            inverse_std = jnp.where(posterior.variance > 0, jax.lax.rsqrt(posterior.variance), 0)
            return inverse_std * posterior.multiply(jnp.where(targets, inverse_std, 0), belief.allowed)

        return self._or_uncertainty(belief, sum_over_outputs(belief, score))

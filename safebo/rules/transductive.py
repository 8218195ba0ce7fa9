"""Rules that sample inside the safe set to learn about targets outside it (Hübotter et al. 2024).

This module has their base class, MM-ITL and CTL; VTL and ITL have their own. Calling a rule scores every
allowed point, and its `step` finds the same best point by branch and bound.
"""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from safebo import information
from safebo._blocks import Indices, Values, best_of, column_block
from safebo.belief import Belief
from safebo.gp.posterior import Posterior
from safebo.rules.base import Rule
from safebo.rules.pairwise import Arrange, sum_at, sum_over_outputs, sum_over_targets
from safebo.targets import PotentialMaximizers, Targets, as_targets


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

    def step(self, memory: None, belief: Belief, key: PRNGKeyArray) -> tuple[None, Values]:
        if self.targets.at_most is not None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)

        def ceiling(_: int, posterior: Posterior) -> Values:
            # -ln(1 - r²) is convex and r² <= σ²/v, so a chord bounds it without a logarithm for each pair.
            term = functools.partial(_squared_correlation, posterior)
            total = sum_over_targets(posterior, term, targets, belief.allowed, None)
            signal = jnp.maximum(posterior.variance / posterior.noise_variance, 1e-6)
            return total * 0.5 * jnp.log1p(signal) * (1 + 1 / signal)

        def evaluate(block: Indices) -> Array:
            return sum_over_outputs(
                belief,
                lambda _, each: sum_at(each, functools.partial(_marginal_information, each), targets, block),
            )

        highest = jnp.where(belief.allowed, sum_over_outputs(belief, ceiling), -jnp.inf)
        return None, best_of(highest, column_block(len(targets), 8), evaluate)


class CTL(TargetedRule):
    """Σ_a k(a, x) / (σ(a)·σ(x)): the signed correlation of x with the targets."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def score(_: int, posterior: Posterior) -> Values:
            # Linear in k, so one product does it.
            inverse_std = jnp.where(posterior.variance > 0, jax.lax.rsqrt(posterior.variance), 0)
            return inverse_std * posterior.multiply(jnp.where(targets, inverse_std, 0), belief.allowed)

        return self._or_uncertainty(belief, sum_over_outputs(belief, score))

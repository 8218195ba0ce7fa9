"""Truncated variance reduction (Bogunovic et al. 2016)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._blocks import Mask, Values
from safebo.belief import Belief, Output
from safebo.information import variance_reduction
from safebo.rules.pairwise import Arrange, sum_over_targets
from safebo.rules.transductive import TargetedRule

Threshold = Float[Array, ""]


def _squared_width(output: Output, variance: Array) -> Array:
    return output.beta**2 * variance / output.prior_variance


class TruVar(TargetedRule):
    """-Σ_a max(β²σ²(a | x), η²), shifted by its value with no reading, over the targets inside S.

    η starts at one prior standard deviation and shrinks tenfold once βσ <= η on all of them.
    """

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return self.step(self.init(belief), belief, key)[1]

    def init(self, belief: Belief) -> Threshold:
        return jnp.ones((), belief.points.dtype)

    def move(self, memory: Threshold, belief: Belief) -> Threshold:
        return memory

    def step(self, memory: Threshold, belief: Belief, key: PRNGKeyArray) -> tuple[Threshold, Values]:
        inside = self.targets.or_safe_set(belief, key) & belief.safe
        targets = jnp.where(inside.any(), inside, belief.safe)
        widths = jnp.stack([_squared_width(output, output.variance) for output in belief.outputs])
        widest = jnp.max(widths, where=targets[None], initial=0)
        threshold = jax.lax.while_loop(
            lambda eta: (widest > 0) & (widest <= eta**2), lambda eta: eta / 10, memory
        )
        scores = sum(
            self._reduction(
                belief,
                [belief.outputs[number] for number in group],
                targets & (widths > threshold**2).any(axis=0),
                threshold,
            )
            for group in belief.model.groups
        )
        return threshold, jnp.asarray(scores)

    def _reduction(
        self, belief: Belief, outputs: list[Output], targets: Mask, threshold: Threshold
    ) -> Values:
        posterior = outputs[0].posterior

        def term(k: Array, at_target: Arrange, at_candidate: Arrange) -> Array:
            drop = variance_reduction(k**2, at_candidate(posterior.reading_variance))
            excesses = [
                jnp.maximum(_squared_width(each, at_target(each.variance)) - threshold**2, 0)
                for each in outputs
            ]
            return jnp.asarray(
                sum(
                    jnp.minimum(_squared_width(each, drop), excess)
                    for each, excess in zip(outputs, excesses, strict=True)
                )
            )

        return sum_over_targets(posterior, term, targets, belief.allowed, None)

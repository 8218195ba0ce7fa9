"""VTL: variance-based transductive learning."""

import functools
from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from safebo import information
from safebo._blocks import Indices, Values, best_of, column_block
from safebo.belief import Belief
from safebo.gp.posterior import Posterior
from safebo.rules import mass
from safebo.rules.carried import Memory
from safebo.rules.pairwise import sum_at, sum_over_outputs, sum_over_targets
from safebo.rules.transductive import TargetedRule


class VTL(TargetedRule):
    """Σ_a k(a, x)² / v(x): how much a reading at x lowers the targets' total variance."""

    memory_only_saves_work: ClassVar[bool] = True

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)
        masses = [
            sum_over_targets(each, _squared, targets, belief.allowed, self.targets.at_most)
            for each in belief.posteriors
        ]
        return self._or_uncertainty(belief, _vtl_scores(belief, masses))

    def init(self, belief: Belief) -> Memory:
        return None if self.targets.at_most else mass.first_memory(belief, exact=True)

    def step(self, memory: Memory, belief: Belief, key: PRNGKeyArray) -> tuple[Memory, Values]:
        if memory is None:
            return None, self(belief, key)
        targets, score = self.targets.or_safe_set(belief, key), functools.partial(_vtl_scores, belief)
        weights = [targets.astype(belief.points.dtype)] * len(memory)
        is_exact = all(carried.summary.is_exact for carried in memory)
        memory, lowest, highest = mass.narrow(memory, belief, targets, weights, score, score)
        if is_exact:
            return memory, lowest

        def evaluate(block: Indices) -> Array:
            return score([sum_at(each, _squared, targets, block) for each in belief.posteriors], block)

        return memory, best_of(highest, column_block(len(targets), 2), evaluate)


def _squared(covariance: Array, *_: object) -> Array:
    return covariance**2


def _vtl_scores(belief: Belief, masses: list[Array], at: mass.At = mass.EVERYWHERE) -> Array:
    def score(group: int, posterior: Posterior) -> Array:
        return (
            information.variance_reduction(masses[group], posterior.reading_variance[at])
            / posterior.prior_variance
        )

    return sum_over_outputs(belief, score)

"""Rules that look at each point by itself."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from safebo._blocks import Values
from safebo.belief import Belief, Output
from safebo.rules.base import Rule
from safebo.rules.transductive import TargetedRule


class _Pointwise(Rule):
    favours_low_rank: ClassVar[bool] = False


class SafeUCB(_Pointwise):
    """u_f: optimism within the safe set, with no effort to grow it."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return belief.objective.upper


class Uncertainty(_Pointwise):
    """σ."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return belief.uncertainty


class LocalUncertainty(TargetedRule):
    """σ among the targets that may be queried, or among all such points if there are none."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        local = self.targets.or_safe_set(belief, key) & belief.allowed
        return jnp.where(local | ~local.any(), belief.uncertainty, -jnp.inf)


class Random(_Pointwise):
    """Uniform over the safe set."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return jax.random.uniform(key, belief.valid.shape, belief.points.dtype)


def _positive_std(output: Output) -> Values:
    return jnp.maximum(output.std, jnp.finfo(output.mean.dtype).eps * jnp.sqrt(output.prior_variance))


class EIC(_Pointwise):
    """Expected improvement on the best mean in S, times Π Φ(μ_g/σ_g) (Gardner et al. 2014).

    The published method has no gate: pair it with the certificate `NoGate`, and it will violate limits.
    """

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        mean, std = belief.objective.mean, _positive_std(belief.objective)
        incumbent = jnp.max(mean, where=belief.safe, initial=jnp.min(mean))
        # jax.scipy.stats is slow to import, so it is first reached here and not at the top of the file.
        gap, norm = (mean - incumbent) / std, jax.scipy.stats.norm
        score = std * (gap * norm.cdf(gap) + norm.pdf(gap))
        for constraint in belief.constraints:
            score *= norm.cdf(constraint.mean / _positive_std(constraint))
        return score

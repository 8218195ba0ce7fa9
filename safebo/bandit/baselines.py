"""The paper's baselines. They order by mean, and stop when the certificate is at most ε."""

import jax.numpy as jnp

from safebo.bandit.bound import Certificate
from safebo.bandit.state import Method, PerCell, State, tenth_more


class Passive(Method):
    """Label the cells in proportion to their weights: uniformly, where the weights are equal."""

    def wanted(self, state: State, certificate: Certificate) -> PerCell:
        share = state.weights / jnp.max(state.weights)
        level = jnp.min(jnp.where(state.open, state.counts / share, jnp.inf))
        return jnp.maximum(jnp.ceil(share * (level + tenth_more(level))) - state.counts, 0)


class Naive(Method):
    """Label the cell with the widest interval.

    A tenth more labels narrow an interval by about 5%, so a batch takes all cells within 5% of the widest.
    """

    def wanted(self, state: State, certificate: Certificate) -> PerCell:
        width = jnp.where(state.open, state.interval.width, 0)
        return jnp.where(width >= 0.95 * jnp.max(width), tenth_more(state.counts), 0)


class ActiveClassification(Method):
    """Label the cells whose interval holds ½, and the one whose mean is nearest to it."""

    def wanted(self, state: State, certificate: Certificate) -> PerCell:
        nearest = jnp.argmin(jnp.where(state.open, jnp.abs(state.means - 0.5), jnp.inf))
        return jnp.where(state.interval.contains(0.5).at[nearest].set(True), tenth_more(state.counts), 0)

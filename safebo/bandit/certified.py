"""The default method: label the cells that keep the certificate above ε."""

import jax
import jax.numpy as jnp

from safebo.bandit.bound import Certificate
from safebo.bandit.state import Method, PerCell, State, tenth_more


def _stakes(state: State, certificate: Certificate) -> PerCell:
    """1/(1 - θ) for the highest θ among the failing cuts that a cell contributes to; 0 if there is none."""
    _, order, risks, thresholds = certificate
    failing = risks > state.epsilon * jnp.sum(state.weights * state.interval.lower)
    # θ falls with the cut, so the nearest failing cut on either side decides whether a cell contributes.
    next_below = jnp.append(jax.lax.cummax(jnp.where(failing, thresholds, -1), reverse=True), -1)
    next_above = jnp.pad(jax.lax.cummin(jnp.where(failing, thresholds, 2)), (1, 0), constant_values=2)
    from_above = jnp.where(state.interval.lower[order] <= next_below, 1 / (1 - next_below), 0)
    from_below = jnp.where(state.interval.upper[order] >= next_above, 1 / (1 - next_above), 0)
    return jnp.zeros_like(state.weights).at[order].set(jnp.maximum(from_above, from_below))


class Certified(Method):
    """Order by (L + U)/2, and stop once the certificate is at most ε.

    Each cell that contributes to a cut with V_k > ε·Σ wL grows by a tenth.

    Attributes:
        favour: Where the weights are unequal, favour cells by w(U - L)/((1 - θ)n), which is about what
            one more label takes off V_k. Cells under half the greatest gain grow more slowly, in
            proportion. With equal weights this saves no labels and costs rounds, so it is not applied.
    """

    favour: bool = True

    def scores(self, state: State) -> PerCell:
        return state.interval.midpoint

    def wanted(self, state: State, certificate: Certificate) -> PerCell:
        stakes = jnp.where(state.open, _stakes(state, certificate), 0)
        gain = stakes * state.weights * state.interval.width / jnp.maximum(state.counts, 1)
        unequal = jnp.any(state.weights != state.weights[0])
        pace = jnp.where(self.favour & unequal, jnp.minimum(2 * gain / jnp.max(gain), 1), 1)
        return jnp.where(gain > 0, jnp.round(pace * tenth_more(state.counts)), 0)

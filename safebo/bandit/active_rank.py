"""active-rank, reconstructed from Cheshire, Laurent and Clémençon, "Active Bipartite Ranking" (2023).

The paper gives neither the constant c nor its experiments' settings, so no proof is claimed here.
"""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Bool

from safebo._checks import check_positive
from safebo.bandit.bound import Certificate
from safebo.bandit.state import Method, PerCell, State, tenth_more
from safebo.confidence import LogKLWidth, kl_interval

_FEW_CELLS = 128  # Up to here, comparing all pairs is faster than sorting.


def neighbour_weight(values: PerCell, weights: PerCell, radius: Array) -> PerCell:
    """Σ w_j over the j ≠ i with |v_i - v_j| <= radius."""
    if len(values) <= _FEW_CELLS:
        near = jnp.abs(values[:, None] - values[None, :]) <= radius
        return jnp.maximum(jnp.sum(near * weights[None, :], axis=1) - weights, 0)
    order = jnp.argsort(values)
    rising, total = values[order], jnp.pad(jnp.cumsum(weights[order]), (1, 0))
    first = jnp.searchsorted(rising, values - radius, side="left")
    last = jnp.searchsorted(rising, values + radius, side="right")
    return jnp.maximum(total[last] - total[first] - weights, 0)


class ActiveRank(Method):
    """Label all active cells alike. With Δ the widest active interval, once Δ <= g·p̂, retire each i with

        Δ <= c · min(1, ε p̂ / W_i) · (1 - m_i),

    where W_i is the weight of the other active cells with |m_i - m_j| <= r·Δ (n_i/K for equal weights).
    The defaults are the practical preset.

    Attributes:
        margin: c.
        radius: r.
        gate: g.
        scale, count_power, stream_power: β = scale·ln(t^count_power · K^stream_power / δ).
        population_labels: Whether a simulation takes p̂ from one extra label of the whole population
            a round. Otherwise, and without such labels, p̂ = Σ w m.
    """

    reads_certificate: ClassVar[bool] = False

    margin: float = 1.0
    radius: float = 1.0
    gate: float = 1.0
    scale: float = 1.0
    count_power: float = 1.0
    stream_power: float = 0.0
    population_labels: bool = False

    def __check_init__(self) -> None:
        for name in ("margin", "radius", "gate"):
            check_positive(name, getattr(self, name))
        LogKLWidth(scale=self.scale, count_power=self.count_power, stream_power=self.stream_power)

    def wanted(self, state: State, certificate: Certificate) -> PerCell:
        # Cells that are ahead, through labels in hand or a partial batch, wait for the others. An active
        # cell that runs out of labels so ends the run, which is right: Δ could fall no further.
        fewest = jnp.min(state.counts, where=state.active, initial=state.labels)
        return jnp.where(state.active, jnp.maximum(fewest + tenth_more(fewest) - state.counts, 0), 0)

    def finished(self, state: State, certificate: Certificate) -> Bool[Array, ""]:
        return ~jnp.any(state.active)

    def draws_from_population(self) -> bool:
        return self.population_labels

    def still_active(self, state: State) -> Bool[Array, " cells"]:
        width = LogKLWidth(state.delta, self.scale, self.count_power, self.stream_power)
        means = state.means
        interval = kl_interval(means, state.counts, width(state.evidence))
        widest = jnp.max(interval.width, where=state.active, initial=0)
        drawn, positive = state.population
        rate = jnp.where(drawn > 0, positive / drawn, jnp.sum(state.weights * means))
        crowd = neighbour_weight(means, state.weights * state.active, self.radius * widest)
        allowed = self.margin * jnp.minimum(1, state.epsilon * rate / crowd) * (1 - means)
        return state.active & ~((widest <= self.gate * rate) & (widest <= allowed))

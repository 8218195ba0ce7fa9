"""Information-theoretic safe exploration (Bottero et al. 2022), max-value entropy search, and both."""

import math

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._blocks import Indices, Values, best_of, column_block, map_over
from safebo._checks import check_count
from safebo.belief import Belief, Output
from safebo.information import squared_correlation
from safebo.lipschitz import margin_bounds
from safebo.rules.base import Rule

_C1 = 1 / (math.pi * math.log(2))
_C2 = 2 * _C1 - 1


def _safety_gain(decidedness: Array, correlation: Array) -> Array:
    """The expected drop in the entropy of "z is safe". It falls with m = μ²/σ² and rises with r²."""
    spread = 1 / (1 + _C2 * correlation)
    after = jnp.sqrt((1 - correlation) * spread) * jnp.exp(-_C1 * decidedness * spread)
    return math.log(2) * (jnp.exp(-_C1 * decidedness) - after)


def _decidedness(belief: Belief, constraint: Output) -> Values:
    return jnp.where(
        belief.valid & (constraint.variance > 0), constraint.mean**2 / constraint.variance, jnp.inf
    )


class ISE(Rule):
    """The most that a reading at x tells about whether any one point meets any one constraint."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        zeros = jnp.zeros_like(belief.uncertainty)
        return map_over(belief.allowed, column_block(len(zeros)), lambda block: _ise_at(belief, block), zeros)

    def step(self, memory: None, belief: Belief, key: PRNGKeyArray) -> tuple[None, Values]:
        return None, _best_ise(belief, None)


def _ise_at(belief: Belief, block: Indices) -> Float[Array, " block"]:
    margin_bounds(belief)  # Refuses a model without limits.
    correlations = [
        squared_correlation(each.columns(block), each.variance[:, None], each.reading_variance[None, block])
        for each in belief.posteriors
    ]
    gains = [
        _safety_gain(
            _decidedness(belief, each)[:, None], correlations[belief.model.locate(each.number)[0]]
        ).max(axis=0)
        for each in belief.constraints
    ]
    return jnp.stack(gains).max(axis=0)


def _best_ise(belief: Belief, rival: Values | None) -> Values:
    """ISE's scores where they may be the best, also against the scores of a rival."""
    margin_bounds(belief)
    # No point correlates with the reading at x more than x itself does.
    ceilings = [
        _safety_gain(_decidedness(belief, each).min(), each.variance / each.posterior.reading_variance)
        for each in belief.constraints
    ]
    ceiling = jnp.where(belief.allowed, jnp.stack(ceilings).max(axis=0), -jnp.inf)
    size = column_block(len(ceiling), 32)
    if rival is None:
        return best_of(ceiling, size, lambda block: _ise_at(belief, block))
    known = jnp.where(belief.allowed, rival, -jnp.inf)
    return best_of(ceiling, size, lambda block: jnp.maximum(_ise_at(belief, block), rival[block]), known)


class MES(Rule):
    """The mean over sampled maxima f* on S of γφ(γ)/(2Φ(γ)) - ln Φ(γ), with γ = (f* - μ_f)/σ_f."""

    samples: int = eqx.field(default=10, static=True)

    def __check_init__(self) -> None:
        check_count("samples", self.samples)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        objective = belief.objective
        draws = objective.mean[:, None] + objective.posterior.sample_deviations(key, self.samples)
        maxima = jnp.where(belief.safe[:, None], draws, -jnp.inf).max(axis=0, keepdims=True)
        gap = jnp.clip((maxima - objective.mean[:, None]) / objective.std[:, None], -10, 40)
        probability = norm.cdf(gap)
        gain = (gap * norm.pdf(gap) / (2 * probability) - jnp.log(probability)).mean(axis=1)
        return jnp.where(objective.variance > 0, gain, 0)


class ISEBO(Rule):
    """max(ISE, MES): learn about safety or about the optimum, whichever offers more."""

    mes: MES = eqx.field(default_factory=MES)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return jnp.maximum(ISE()(belief, key), self.mes(belief, key))

    def step(self, memory: None, belief: Belief, key: PRNGKeyArray) -> tuple[None, Values]:
        return None, _best_ise(belief, self.mes(belief, key))

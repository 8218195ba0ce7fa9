"""Information-theoretic safe exploration (Bottero et al. 2022), max-value entropy search, and both."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values, best_of, column_block, fold, map_over, top
from safebo._checks import check_count
from safebo.belief import Belief, Output, require_limits
from safebo.information import squared_correlation, tie_margin
from safebo.rules.base import Rule

_C1 = 1 / (math.pi * math.log(2))
_C2 = 2 * _C1 - 1
_DECIDED = 1e4  # An m at which every gain is zero
_SCREEN_ROWS, _SCREEN_COLUMNS = 256, 64


def _safety_gain(decidedness: Array, correlation: Array) -> Array:
    """The expected drop in the entropy of "z is safe". It falls with m = μ²/σ² and rises with r²."""
    spread = 1 / (1 + _C2 * correlation)
    after = jnp.sqrt((1 - correlation) * spread) * jnp.exp(-_C1 * decidedness * spread)
    return math.log(2) * (jnp.exp(-_C1 * decidedness) - after)


def _gain_per_correlation(decidedness: Values, highest: Array) -> Values:
    """A slope a with gain <= a·r² for all r² up to `highest`: the chord of a convex bound on the gain."""
    highest = jnp.maximum(highest, 1e-3)
    spread, exponent = 1 / (1 + _C2 * highest), _C1 * decidedness
    return (
        math.log(2)
        * jnp.exp(-exponent)
        * (1 - jnp.sqrt((1 - highest) * spread) + exponent * (spread - 1))
        / highest
    )


def _decidedness(belief: Belief, constraint: Output) -> Values:
    is_open = belief.valid & (constraint.variance > 0)
    return jnp.where(is_open, jnp.minimum(constraint.mean**2 / constraint.variance, _DECIDED), _DECIDED)


class ISE(Rule):
    """The most that a reading at x tells about whether any one point meets any one constraint."""

    favours_low_rank: ClassVar[bool] = False

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        zeros = jnp.zeros_like(belief.uncertainty)
        return map_over(belief.allowed, column_block(len(zeros)), lambda block: _ise_at(belief, block), zeros)

    def init(self, belief: Belief) -> Values:
        return jnp.ones_like(belief.uncertainty)

    def step(self, memory: Values, belief: Belief, key: PRNGKeyArray) -> tuple[Values, Values]:
        return _best_ise(belief, memory, jnp.full_like(memory, -jnp.inf))


def _ise_at(belief: Belief, block: Indices) -> Float[Array, " block"]:
    require_limits(belief)
    correlations = [
        squared_correlation(each.columns(block).T, each.variance[None], each.reading_variance[block, None])
        for each in belief.posteriors
    ]
    gains = [
        _safety_gain(_decidedness(belief, each)[None], correlations[belief.model.locate(each.number)[0]])
        for each in belief.constraints
    ]
    return jnp.stack([jnp.where(belief.valid[None], gain, 0).max(axis=1) for gain in gains]).max(axis=0)


def _highest_correlation(constraint: Output) -> Values:
    """No point correlates with the reading at x more than x itself does."""
    return constraint.variance / constraint.posterior.reading_variance


def _screen(belief: Belief, constraint: Output, candidates: Mask, floor: Array) -> Values:
    """A cheap upper bound on each candidate's gain, wherever that exceeds `floor`."""
    decidedness, highest = _decidedness(belief, constraint), _highest_correlation(constraint)

    def screen_block(loop: tuple[Values, Values]) -> tuple[Values, Values]:
        # In order of σ, so that later blocks can rule out more points z by their entropy alone.
        left, peaks = loop
        block = top(left, _SCREEN_COLUMNS)
        slope = _gain_per_correlation(decidedness, left.max())
        weight = jnp.where(constraint.variance > 0, slope / constraint.variance, 0)

        def scan_rows(peak: Array, rows: Indices, is_member: Array) -> Array:
            terms = weight[None, rows] * constraint.covariance(block, rows) ** 2
            return jnp.maximum(peak, jnp.where(is_member[None], terms, 0).max(axis=1))

        undecided = belief.valid & (slope * left.max() >= floor)
        peak = fold(undecided, _SCREEN_ROWS, scan_rows, jnp.zeros(len(block), weight.dtype))
        return left.at[block].set(-jnp.inf), peaks.at[block].max(peak)

    start = jnp.where(candidates, highest, -jnp.inf), jnp.zeros_like(highest)
    _, peaks = jax.lax.while_loop(lambda loop: loop[0].max() > -jnp.inf, screen_block, start)
    return peaks / constraint.posterior.reading_variance


def _best_ise(belief: Belief, tightness: Values, rival: Values) -> tuple[Values, Values]:
    """max(ISE, rival) wherever that may be the best.

    `tightness` is carried between rounds, and only suggests where to look first: it is the share of its
    crude ceiling that each point kept when last screened.
    """
    require_limits(belief)
    size = column_block(len(rival), 4)
    ceilings = [
        _safety_gain(_decidedness(belief, each).min(), _highest_correlation(each))
        for each in belief.constraints
    ]
    crude = jnp.where(belief.allowed, jnp.stack(ceilings).max(axis=0), -jnp.inf)
    known = jnp.where(belief.allowed & ~jnp.isnan(rival), rival, -jnp.inf)
    likely = top(jnp.where(belief.allowed, crude * tightness, -jnp.inf), 2 * size)
    floor = jnp.maximum(
        known.max(), jnp.max(_ise_at(belief, likely), where=belief.allowed[likely], initial=0)
    )
    floor -= tie_margin(floor)
    candidates = crude >= floor
    screened = jnp.stack([_screen(belief, each, candidates, floor) for each in belief.constraints]).max(
        axis=0
    )
    ceiling = jnp.where(candidates, jnp.minimum(crude, screened), -jnp.inf)
    scores = best_of(ceiling, size, lambda block: jnp.maximum(_ise_at(belief, block), known[block]), known)
    return jnp.where(
        candidates & (crude > 0), ceiling / crude, jnp.where(belief.allowed, tightness, 0.5)
    ), scores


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

    def init(self, belief: Belief) -> Values:
        return ISE().init(belief)

    def step(self, memory: Values, belief: Belief, key: PRNGKeyArray) -> tuple[Values, Values]:
        return _best_ise(belief, memory, self.mes(belief, key))

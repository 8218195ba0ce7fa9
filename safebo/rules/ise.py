"""Information-theoretic safe exploration (Bottero et al. 2022), max-value entropy search, and both."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._blocks import Indices, Values, best_of, column_block, map_over
from safebo._checks import check_count
from safebo.belief import Belief, Output, require_limits
from safebo.gp.posterior import Posterior
from safebo.information import squared_correlation
from safebo.rules.base import Rule
from safebo.rules.column_cache import ColumnCache, weighted_peaks

_C1 = 1 / (math.pi * math.log(2))
_C2 = 2 * _C1 - 1
_FEW_POINTS = 1000  # Up to here, a column of the posterior costs little more than a cached one.
_DECIDED = 1e4  # An m at which every gain is zero


def _safety_gain(decidedness: Array, correlation: Array) -> Array:
    """The expected drop in the entropy of "z is safe". It falls with m = μ²/σ² and rises with r²."""
    spread = 1 / (1 + _C2 * correlation)
    # The common factor stands apart, since an exponential that underflows is several times slower.
    kept = jnp.sqrt((1 - correlation) * spread) * jnp.exp(-_C1 * decidedness * (spread - 1))
    return math.log(2) * jnp.exp(-_C1 * decidedness) * (1 - kept)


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


_Caches = dict[int, ColumnCache]


class _SafetyRule(Rule):
    """Carries a cache of columns for each covariance that a constraint has."""

    def init(self, belief: Belief) -> _Caches:
        groups = {belief.model.locate(each.number)[0] for each in belief.constraints}
        return {group: ColumnCache.empty(belief.posteriors[group]) for group in groups}

    def move(self, memory: _Caches, belief: Belief) -> _Caches:
        fits = all(cache.values.shape[1] == len(belief.points) for cache in (memory or {}).values())
        return (
            {group: cache.cleared() for group, cache in memory.items()}
            if memory and fits
            else self.init(belief)
        )


class ISE(_SafetyRule):
    """The most that a reading at x tells about whether any one point meets any one constraint."""

    favours_low_rank: ClassVar[bool] = False

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        zeros = jnp.zeros_like(belief.uncertainty)
        return map_over(belief.allowed, column_block(len(zeros)), lambda block: _ise_at(belief, block), zeros)

    def step(self, memory: _Caches, belief: Belief, key: PRNGKeyArray) -> tuple[_Caches, Values]:
        return _best_ise(belief, memory, jnp.full_like(belief.uncertainty, -jnp.inf))


def _ise_at(belief: Belief, block: Indices, caches: _Caches | None = None) -> Float[Array, " block"]:
    """ISE at a block of points. With caches that hold them all, a close upper bound on it."""
    require_limits(belief)

    def rows(group: int, posterior: Posterior) -> Float[Array, "block points"]:
        return caches[group].most(posterior, block) if caches and group in caches else posterior.rows(block)

    correlations = [
        squared_correlation(rows(group, each), each.variance[None], each.reading_variance[block, None])
        for group, each in enumerate(belief.posteriors)
    ]
    gains = [
        _safety_gain(_decidedness(belief, each)[None], correlations[belief.model.locate(each.number)[0]])
        for each in belief.constraints
    ]
    return jnp.stack([jnp.where(belief.valid[None], gain, 0).max(axis=1) for gain in gains]).max(axis=0)


def _highest_correlation(constraint: Output) -> Values:
    """No point correlates with the reading at x more than x itself does."""
    return constraint.variance / constraint.posterior.reading_variance


def _screen_weight(belief: Belief, constraint: Output) -> Values:
    """w, such that w(z)·k(x, z)² / v(x) bounds the gain at an allowed x with no exponential for each pair."""
    highest = jnp.max(_highest_correlation(constraint), where=belief.allowed, initial=0)
    slope = _gain_per_correlation(_decidedness(belief, constraint), highest)
    return jnp.where(belief.valid & (constraint.variance > 0), slope / constraint.variance, 0)


def _screen(belief: Belief, group: int, cache: ColumnCache) -> tuple[ColumnCache, Values]:
    """The new cache, and an upper bound on the gain for the constraints that share one covariance."""
    posterior = belief.posteriors[group]
    sharing = [each for each in belief.constraints if belief.model.locate(each.number)[0] == group]
    weight = jnp.stack([_screen_weight(belief, each) for each in sharing]).max(axis=0)

    def peak_at(block: Indices) -> Float[Array, " block"]:
        return weighted_peaks(jnp.where(belief.valid[None], posterior.rows(block), 0), weight)

    cache, peaks = cache.follow(posterior, belief.allowed, weight)
    peaks = map_over(belief.allowed & ~cache.held, column_block(len(weight)), peak_at, peaks)
    return cache, peaks / posterior.reading_variance


def _best_ise(belief: Belief, caches: _Caches, rival: Values) -> tuple[_Caches, Values]:
    """max(ISE, rival) wherever that may be the best."""
    require_limits(belief)
    screened = {group: _screen(belief, group, cache) for group, cache in caches.items()}
    highest = jnp.stack([ceiling for _, ceiling in screened.values()]).max(axis=0)
    known = jnp.where(belief.allowed & ~jnp.isnan(rival), rival, -jnp.inf)
    caches = {group: cache for group, (cache, _) in screened.items()}
    ceiling, size = jnp.where(belief.allowed, highest, -jnp.inf), column_block(len(rival), 8)
    if len(rival) > _FEW_POINTS:
        # The caches tell nearly exactly how the leading points score, so few need the posterior's columns.
        held = jnp.where(belief.where_all(cache.held for cache in caches.values()), ceiling, -jnp.inf)
        close = best_of(held, size, lambda block: _ise_at(belief, block, caches))
        ceiling = jnp.where(close > -jnp.inf, close, ceiling)
    return caches, best_of(ceiling, size, lambda block: _ise_at(belief, block), known)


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
        # jax.scipy.stats is slow to import, so it is first reached here and not at the top of the file.
        probability, density = jax.scipy.stats.norm.cdf(gap), jax.scipy.stats.norm.pdf(gap)
        gain = (gap * density / (2 * probability) - jnp.log(probability)).mean(axis=1)
        return jnp.where(objective.variance > 0, gain, 0)


class ISEBO(_SafetyRule):
    """max(ISE, MES): learn about safety or about the optimum, whichever offers more."""

    mes: MES = eqx.field(default_factory=MES)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return jnp.maximum(ISE()(belief, key), self.mes(belief, key))

    def step(self, memory: _Caches, belief: Belief, key: PRNGKeyArray) -> tuple[_Caches, Values]:
        return _best_ise(belief, memory, self.mes(belief, key))

"""Confidence intervals, their intersection over time, and the schedules that set their width.

Nothing here knows a Gaussian process or a bandit. Both describe what they have seen as `Evidence`,
ask a `Width` for β, build an `Interval`, and `intersect` it with the one before.
"""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from safebo._checks import check_not_negative, check_positive, check_probability
from safebo.errors import InputError

__all__ = [
    "AnytimeKLWidth",
    "ConstantWidth",
    "Evidence",
    "Interval",
    "LogKLWidth",
    "ScheduledWidth",
    "TheoryWidth",
    "Width",
    "bernoulli_kl",
    "gaussian_interval",
    "intersect",
    "kl_interval",
    "pool_interval",
]

_VOID_BETA = 1e12
_NEWTON_STEPS = 5  # From `_log_reach`'s start, enough to reach float64's rounding error.


class Interval(eqx.Module):
    """Elementwise bounds [lower, upper]."""

    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]

    @property
    def width(self) -> Float[Array, "*shape"]:
        return self.upper - self.lower

    @property
    def midpoint(self) -> Float[Array, "*shape"]:
        return (self.lower + self.upper) / 2

    def contains(self, value: ArrayLike) -> Bool[Array, "*shape"]:
        return (self.lower <= value) & (value <= self.upper)


def intersect(previous: Interval, present: Interval) -> tuple[Interval, Bool[Array, ""]]:
    """[max(l, l'), min(u, u')], and whether any bounds crossed.

    Crossed bounds prove an assumption wrong, so the past is dropped and `present` is returned whole.
    """
    lower = jnp.maximum(previous.lower, present.lower)
    upper = jnp.minimum(previous.upper, present.upper)
    crossed = jnp.any(lower > upper)
    return Interval(
        jnp.where(crossed, present.lower, lower), jnp.where(crossed, present.upper, upper)
    ), crossed


def gaussian_interval(mean: Float[Array, "*shape"], std: Float[Array, "*shape"], beta: ArrayLike) -> Interval:
    """μ ± β·σ."""
    return Interval(mean - beta * std, mean + beta * std)


def bernoulli_kl(mean: ArrayLike, other: ArrayLike) -> Float[Array, "*shape"]:
    """kl(m, q) = m ln(m/q) + (1 - m) ln((1 - m)/(1 - q)), with 0 ln 0 = 0."""
    mean = jnp.asarray(mean)
    shift = jnp.subtract(other, mean)

    def term(old: Array, new: ArrayLike, change: Array) -> Array:
        # log1p keeps the digits that matter when q is close to m.
        log_ratio = jnp.where(change > -old / 2, jnp.log1p(change / old), jnp.log(new / old))
        return jnp.where(old == 0, 0, -old * log_ratio)

    return jnp.maximum(term(mean, other, shift) + term(1 - mean, 1 - other, -shift), 0)


def _log_reach(near: Array, far: Array, level: Array) -> Array:
    """s = ln((1 - m)/(1 - q)) for the q > m with kl(m, q) = level, where near = m and far = 1 - m.

    kl is convex and rising in s, so Newton's method, started beyond the root, never steps inside it.
    """
    near = jnp.maximum(near, jnp.finfo(near.dtype).tiny ** 0.5)
    # Both starts lie beyond the root: kl >= (q - m)² / (2 min(q, 1 - m)), and kl >= (1 - m)s + m ln m.
    shift = jnp.minimum(level + jnp.sqrt(level * (level + 2 * near)), jnp.sqrt(2 * far * level))
    start = jnp.minimum(-jnp.log1p(-jnp.minimum(shift / far, 1)), (level - near * jnp.log(near)) / far)

    def improve(_: int, reach: Array) -> Array:
        shift = -far * jnp.expm1(-reach)
        excess = far * reach - near * jnp.log1p(shift / near) - level
        return reach - jnp.maximum(excess, 0) * (near + shift) / shift

    reach = jax.lax.fori_loop(0, _NEWTON_STEPS, improve, start)
    return jnp.where((far > 0) & (level > 0), reach, 0)


def kl_interval(mean: ArrayLike, count: ArrayLike, beta: ArrayLike) -> Interval:
    """{q : n·kl(m, q) <= β} for the mean m of n labels in [0, 1], rounded outwards; [0, 1] where n = 0."""
    dtype = jnp.result_type(mean, count, beta, float)
    mean, count, beta = jnp.broadcast_arrays(*(jnp.asarray(x, dtype) for x in (mean, count, beta)))
    seen = count > 0
    level = beta / jnp.where(seen, count, 1)
    sides = jnp.stack([1 - mean, mean])
    down, up = _log_reach(sides, sides[::-1], jnp.stack([level, level]))
    slack = 8 * jnp.finfo(dtype).eps
    lower = mean * jnp.exp(-down * (1 + slack)) * (1 - slack)
    upper = jnp.minimum((mean - (1 - mean) * jnp.expm1(-up)) * (1 + slack), 1)
    return Interval(jnp.where(seen, lower, 0), jnp.where(seen, upper, 1))


def pool_interval(positives: ArrayLike, count: ArrayLike, size: ArrayLike, delta: float) -> Interval:
    """Bounds on the share of positives in a pool of `size` rows, after `count` draws without replacement.

    They hold for every count at once with probability 1 - δ (Waudby-Smith and Ramdas 2020), and meet once
    the pool is spent. A total K is kept while the ratio of its prior to its posterior is below 1/δ. Under a
    uniform prior that ratio is 1/((n + 1)·P(k | K)), with P the hypergeometric probability of k positives
    in n draws. This computes in NumPy, so it cannot be traced.
    """
    from scipy.special import gammaln

    check_probability("delta", delta)
    found, count, size = np.broadcast_arrays(*(np.asarray(each, float) for each in (positives, count, size)))
    if not ((found >= 0) & (found <= count) & (count <= size) & (size > 0)).all():
        raise InputError("Give 0 <= positives <= count <= size, with a size above zero.")

    def log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    # The last term exceeds the rounding error of the logarithms, so the bounds err outwards.
    least = log_choose(size, count) + np.log(delta / (count + 1)) - 1e-14 * gammaln(size + 2)
    fewest, most = found, size - (count - found)
    likeliest = np.clip(np.floor(found * (size + 1) / np.maximum(count, 1)), fewest, most)

    def last_kept(beyond: np.ndarray) -> np.ndarray:
        """P is log-concave in K, so the kept totals are consecutive and bisection finds their end."""
        kept = likeliest
        while (is_open := np.abs(beyond - kept) > 1).any():
            middle = np.where(is_open, (kept + beyond) // 2, kept)
            keeps = log_choose(middle, found) + log_choose(size - middle, count - found) > least
            kept, beyond = np.where(keeps, middle, kept), np.where(keeps, beyond, middle)
        return kept

    return Interval(last_kept(fewest - 1) / size, last_kept(most + 1) / size)  # type: ignore[arg-type]


class Evidence(eqx.Module):
    """What a width may depend on. A stream is one unknown: a GP's output, or a bandit's cell.

    Attributes:
        round: Rounds finished so far.
        count: Readings or labels of each stream.
        log_det: ln det(I + P^-½ K P^-½) of each stream; zero where there is no kernel.
    """

    round: ArrayLike
    count: Float[Array, " streams"]
    log_det: Float[Array, " streams"] | float = 0.0

    @property
    def streams(self) -> int:
        return self.count.shape[-1]


class Width(eqx.Module):
    """A schedule for β."""

    @abc.abstractmethod
    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        """β for each stream."""


def usable_beta(width: Width, evidence: Evidence) -> Float[Array, " streams"]:
    """β, with a huge one for any that is not a positive number: it certifies nothing, yet is finite."""
    beta = width(evidence).astype(evidence.count.dtype)
    return jnp.where(beta > 0, jnp.minimum(beta, _VOID_BETA), _VOID_BETA)


class ConstantWidth(Width):
    """β fixed, for all streams or one for each: a heuristic, with no guarantee."""

    beta: ArrayLike

    def __check_init__(self) -> None:
        check_positive("beta", self.beta)

    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        return jnp.ones_like(evidence.count) * self.beta


class ScheduledWidth(Width):
    """β = schedule(round), with rounds counted from 0: a heuristic, with no guarantee."""

    schedule: Callable[[ArrayLike], ArrayLike] = eqx.field(static=True)

    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        return jnp.asarray(self.schedule(evidence.round), evidence.count.dtype) * jnp.ones_like(
            evidence.count
        )


class TheoryWidth(Width):
    """β = B + sqrt(ln det(I + P^-½ K P^-½) + 2 ln(outputs/δ)), after Abbasi-Yadkori (2013).

    All bounds hold at all times with probability 1 - δ, provided that each output minus its prior mean
    has RKHS norm at most B under its kernel, and that the noise is sub-Gaussian at the stated level.
    """

    norm_bound: ArrayLike
    delta: float = 0.05

    def __check_init__(self) -> None:
        check_not_negative("norm_bound", self.norm_bound)
        check_probability("delta", self.delta)

    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        risk = 2 * jnp.log(evidence.streams / self.delta) * jnp.ones_like(evidence.count)
        return jnp.sqrt(evidence.log_det + risk) + self.norm_bound


class AnytimeKLWidth(Width):
    """β = ln(2K√n/δ) for K streams, each with its own count n, for `kl_interval`.

    All intervals hold at all times with probability 1 - δ under any sampling rule, provided that a
    stream's labels are independent draws at one rate. The Beta(½, ½) mixture martingale is at least
    exp(n·kl)/(2√n); Ville's inequality and a union bound over the streams do the rest.
    """

    delta: ArrayLike = 0.05

    def __check_init__(self) -> None:
        check_probability("delta", self.delta)

    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        return jnp.log(2 * evidence.streams * jnp.sqrt(jnp.maximum(evidence.count, 1))) - jnp.log(self.delta)


class LogKLWidth(Width):
    """β = scale·ln(nᵃKᵇ/δ), with a = `count_power` and b = `stream_power`, for `kl_interval`.

    The defaults give ln(n/δ): a heuristic, with no guarantee.
    """

    delta: ArrayLike = 0.05
    scale: ArrayLike = 1.0
    count_power: ArrayLike = 1.0
    stream_power: ArrayLike = 0.0

    def __check_init__(self) -> None:
        check_probability("delta", self.delta)
        check_positive("scale", self.scale)
        check_not_negative("count_power", self.count_power)
        check_not_negative("stream_power", self.stream_power)

    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        over_time = jnp.log(jnp.maximum(evidence.count, 1)) * self.count_power
        return (over_time + jnp.log(evidence.streams) * self.stream_power - jnp.log(self.delta)) * self.scale

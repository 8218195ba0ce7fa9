"""Confidence intervals, their intersection over time, and the schedules that set their width.

Nothing here knows a Gaussian process or a bandit. Both describe what they have seen as `Evidence`,
ask a `Width` for β, build an `Interval`, and `intersect` it with the one before.
"""

import abc
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from safebo._checks import check_not_negative, check_positive, check_probability

__all__ = [
    "ConstantWidth",
    "Evidence",
    "Interval",
    "ScheduledWidth",
    "TheoryWidth",
    "Width",
    "gaussian_interval",
    "intersect",
]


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


class ConstantWidth(Width):
    """β fixed, for all streams or one for each: a heuristic, with no guarantee."""

    beta: ArrayLike

    def __check_init__(self) -> None:
        check_positive("beta", self.beta)

    def __call__(self, evidence: Evidence) -> Float[Array, " streams"]:
        return self.beta * jnp.ones_like(evidence.count)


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
        return self.norm_bound + jnp.sqrt(evidence.log_det + risk)

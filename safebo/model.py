"""What is assumed before any reading: a GP prior for each output, and the limits that outputs must keep."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from safebo._checks import check_count, check_finite, check_positive, is_traced
from safebo._pytrees import as_pytree
from safebo.errors import InputError
from safebo.kernels import Kernel

__all__ = ["Limit", "Model", "Prior"]

MOST_OBJECTIVES = 4
PointFunction = Callable[[Float[Array, " dims"]], ArrayLike]


def _at_each(name: str, value: ArrayLike | PointFunction, points: Float[Array, "points dims"]) -> Array:
    function = value if callable(value) else lambda _: value
    values = jax.vmap(lambda point: jnp.asarray(function(point), points.dtype))(points)
    if values.size != len(points):
        raise InputError(f"{name} must give one number for a point, but gives shape {values.shape[1:]}.")
    return values.reshape(len(points))


class Prior(eqx.Module):
    """One output: f ~ GP(mean, kernel), read with noise of standard deviation `noise_std`.

    `noise_std` and `mean` are numbers, or functions of one point. A mean of None stands for the output's
    first reading, which needs `Safeguards`.
    """

    kernel: Kernel
    noise_std: ArrayLike | PointFunction = eqx.field(converter=as_pytree)
    mean: ArrayLike | PointFunction | None = eqx.field(default=0.0, converter=as_pytree)

    def __check_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"kernel must be a Kernel such as RBF(1.0), but is {self.kernel!r:.60}.")
        if not callable(self.noise_std):
            check_positive("noise_std", self.noise_std)
        if self.mean is not None and not callable(self.mean):
            check_finite("mean", self.mean)

    def mean_at(self, points: Float[Array, "points dims"]) -> Float[Array, " points"]:
        return _at_each("mean", 0.0 if self.mean is None else self.mean, points)

    def noise_std_at(self, points: Float[Array, "points dims"]) -> Float[Array, " points"]:
        return _at_each("noise_std", self.noise_std, points)


class Limit(eqx.Module):
    """A setting is safe only if output number `output` is at least and/or at most these values."""

    output: int = eqx.field(static=True)
    at_least: float | None = None
    at_most: float | None = None

    def __check_init__(self) -> None:
        check_count("A limit's output", self.output, minimum=0)
        given = [value for value in (self.at_least, self.at_most) if value is not None]
        if not given:
            raise InputError("A Limit needs at_least, at_most or both.")
        check_finite("A limit", given)
        if len(given) == 2 and not is_traced(given) and given[0] >= given[1]:
            raise InputError(f"at_least {given[0]} must be below at_most {given[1]}.")


class Side(NamedTuple):
    """One side of a limit, met where sign · (output - threshold) >= 0."""

    output: int
    sign: int
    threshold: float

    def margin(self, value: Array) -> Array:
        return self.sign * (value - jnp.asarray(self.threshold, value.dtype))


def _same_covariance(first: Prior, second: Prior) -> bool:
    parts = [(prior.kernel, prior.noise_std) for prior in (first, second)]
    (leaves, structure), (other_leaves, other_structure) = map(jax.tree.flatten, parts)
    return structure == other_structure and all(  # type: ignore[operator]
        leaf is other or (not is_traced((leaf, other)) and bool(eqx.tree_equal(leaf, other)))
        for leaf, other in zip(leaves, other_leaves, strict=True)
    )


class Model(eqx.Module):
    """Independent GPs, one per output.

    Args:
        priors: One per output. A reading lists the outputs in this order.
        limits: The constraints. One output may be both the objective and limited.
        objective: The output to maximize, or None for exploration alone. On a real machine it may be a tuple
            of two to four, which the attribute `objectives` then holds.
        worst: With several objectives, the value of each below which it is of no interest, or None.
        partial_readings: Allow a reading to leave outputs out, as NaN. Otherwise outputs with equal
            kernel and noise share one covariance, which is faster.
    """

    priors: tuple[Prior, ...]
    limits: tuple[Limit, ...]
    objective: int | None = eqx.field(static=True)
    groups: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    further_objectives: tuple[int, ...] = eqx.field(default=(), static=True)
    worst: tuple[float | None, ...] = ()

    def __init__(
        self,
        priors: Sequence[Prior],
        limits: Sequence[Limit] = (),
        objective: int | Sequence[int] | None = 0,
        *,
        worst: Sequence[float | None] = (),
        partial_readings: bool = False,
    ) -> None:
        for name, items, kind in (("priors", priors, Prior), ("limits", limits, Limit)):
            if not isinstance(items, Sequence) or not all(isinstance(item, kind) for item in items):
                raise InputError(f"{name} must be a list of {kind.__name__} objects.")
        if not priors:
            raise InputError("priors is empty. Give one Prior per output.")
        objectives = tuple(objective) if isinstance(objective, Sequence) else (objective,)
        objectives = tuple(each for each in objectives if each is not None)
        if not len(set(objectives)) == len(objectives) <= MOST_OBJECTIVES:
            raise InputError(
                f"objective lists {objectives}. Give at most {MOST_OBJECTIVES} different outputs."
            )
        if len(worst) not in (0, len(objectives)):
            raise InputError(f"worst has {len(worst)} values. Give one, or None, for each objective.")
        for output in [*(limit.output for limit in limits), *objectives]:
            if output not in range(len(priors)):
                raise InputError(
                    f"Output {output} has no prior: outputs are numbered 0 to {len(priors) - 1}."
                )
        groups: list[list[int]] = []
        for output, prior in enumerate(priors):
            twins = [] if partial_readings else [g for g in groups if _same_covariance(priors[g[0]], prior)]
            if twins:
                twins[0].append(output)
            else:
                groups.append([output])
        self.priors, self.limits, self.groups = tuple(priors), tuple(limits), tuple(map(tuple, groups))
        self.objective, self.further_objectives = next(iter(objectives), None), objectives[1:]
        self.worst = (tuple(worst) or (None,) * len(objectives)) if self.further_objectives else ()

    @property
    def objectives(self) -> tuple[int, ...]:
        """All of them. The attribute `objective` is the first."""
        return () if self.objective is None else (self.objective, *self.further_objectives)

    @property
    def sides(self) -> tuple[Side, ...]:
        return tuple(
            Side(limit.output, sign, threshold)
            for limit in self.limits
            for sign, threshold in ((1, limit.at_least), (-1, limit.at_most))
            if threshold is not None
        )

    @property
    def ranges(self) -> Float[np.ndarray, "2 outputs"]:
        """The lowest and the highest value of each output that keep its limits. It cannot be traced."""
        low, high = ranges = np.outer([-np.inf, np.inf], np.ones(len(self.priors)))
        for output, sign, threshold in self.sides:
            if sign > 0:
                low[output] = max(low[output], float(threshold))
            else:
                high[output] = min(high[output], float(threshold))
        return ranges

    def locate(self, output: int) -> tuple[int, int]:
        """The group that holds an output, and its row there."""
        return next(
            (number, group.index(output)) for number, group in enumerate(self.groups) if output in group
        )

    def margins(self, values: Float[Array, "outputs *shape"]) -> Float[Array, "sides *shape"]:
        """How far values lie inside each side of each limit; negative outside."""
        if not self.limits:
            return values[:0]
        return jnp.stack([side.margin(values[side.output]) for side in self.sides])

    def margin_by_output(self, values: Float[Array, "outputs *shape"]) -> Float[Array, "outputs *shape"]:
        """How far each output lies inside its nearer limit; infinite for an output without limits."""
        margins = [jnp.full_like(each, jnp.inf) for each in values]
        for side in self.sides:
            margins[side.output] = jnp.minimum(margins[side.output], side.margin(values[side.output]))
        return jnp.stack(margins)

    def noise_std_at(self, points: Float[Array, "points dims"]) -> Float[Array, "outputs points"]:
        return jnp.stack([prior.noise_std_at(points) for prior in self.priors])

"""A specification's priors and limits in the core's terms.

The core sees each output as sign · (value - prior mean) / scale, so that no decision depends on its unit,
its zero or its direction. Where no scale is stated, the first reading's margin stands in for it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from safebo import kernels
from safebo._pytrees import replace
from safebo.errors import InputError
from safebo.gp.hyperprior import guessed_lengthscale
from safebo.model import Limit, Model, Prior
from safebo.problem.objects import Absent
from safebo.problem.outputs import KERNELS, Output
from safebo.problem.space import Space
from safebo.problem.specification import Specification
from safebo.tuner import Axes

Points = Float[Array, "points dims"]
# A stated noise of zero is modelled as this share of a fixed scale. A learned scale sets a floor of its own.
NO_NOISE, _NO_LEARNED_NOISE = 1e-6, 1e-30


class Units(NamedTuple):
    """The core's value is (the user's - origin) / unit. A negative unit turns the output round."""

    origin: Float[np.ndarray, " outputs"]
    unit: Float[np.ndarray, " outputs"]


def _prior_mean(output: Output) -> float | None:
    if output.mean is None and output.sides:
        return sum(limit for _, limit in output.sides) / len(output.sides)
    return output.mean


def choose_units(outputs: Sequence[Output], first_readings: Sequence[float | None]) -> Units:
    """The core's model is the same whatever the first readings are, so they may arrive at any time."""
    origins, units = [], []
    for output, first in zip(outputs, first_readings, strict=True):
        mean = _prior_mean(output)
        origins.append((first or 0.0) if mean is None else mean)
        scale = (
            output.scale or (abs(output.margin(first)) if output.sides and first is not None else 0) or 1.0
        )
        sign = output.direction or (output.sides[0][0] if output.sides else 1)
        if not output.direction and len(output.sides) == 2:
            # Between two limits, "up" is the side of the middle where the prior mean or the first reading is.
            middle = (output.sides[0][1] + output.sides[1][1]) / 2
            leans = [value - middle for value in (mean, first) if value is not None]
            sign = next((1 if lean > 0 else -1 for lean in leans if abs(lean) > 1e-12 * scale), 1)
        units.append(sign * scale)
    return Units(np.array(origins), np.array(units))


def lengthscales(space: Space, output: Output, fit: Mapping[str, Any] | None = None) -> np.ndarray:
    """One per axis, in coordinates; zero for names that are unrelated."""
    stated = output.lengthscale
    given = stated if isinstance(stated, Mapping) else {}
    given = {**given, **((fit or {}).get("lengthscale") or {})}
    usual = None if isinstance(stated, Mapping) else stated
    share = guessed_lengthscale(int((~space.is_named).sum()) if output.learned else 1)
    return np.array(
        [given.get(axis.name, 0 if axis.is_named else usual or share * axis.span) for axis in space.axes]
    )


class NamedKernel(kernels.Kernel):
    """A stationary kernel on the numeric axes, times a correlation for each name that differs.

    Along a periodic axis, distance is the chord between two points on a circle.
    """

    numeric: kernels.Kernel | None
    names: tuple[kernels.Kernel, ...]
    start: Float[np.ndarray, " dims"]
    periods: Float[np.ndarray, " dims"] | None = None

    def _product(self) -> kernels.Kernel:
        first, *others = [part for part in (self.numeric, *self.names) if part is not None]
        return math.prod(others, start=first)  # type: ignore[call-overload]

    @jax.jit  # A study's programs use its kernels dozens of times, and so trace them only once.
    def evaluate(self, x: Array, y: Array) -> Array:
        if self.periods is not None:
            diameters = jnp.where(self.periods > 0, self.periods, 1) / np.pi
            y = jnp.where(self.periods > 0, x + diameters * jnp.sin((y - x) / diameters), y)
        return self._product().evaluate(x, y)

    def _variance(self, x: Array) -> Array:
        return jnp.ones((), x.dtype)

    def stretched(self, factors: Array) -> kernels.Kernel:
        return replace(self, numeric=self.numeric and self.numeric.stretched(factors))

    def _radial(self, dims: int) -> kernels.Radial | None:
        return (
            None if self.names or self.periods is not None or not self.numeric else self.numeric._radial(dims)
        )

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Array | None:
        if self.periods is not None:
            return None
        # Measured from the start of each range, samples do not depend on where a unit has its zero.
        return self._product().random_features(key, points - self.start[None], count)


def build_kernel(space: Space, output: Output, fit: Mapping[str, Any] | None = None) -> kernels.Scaled:
    variance = (fit["scale"] / output.scale) ** 2 if fit and output.scale else 1.0
    if isinstance(output.kernel, Absent):
        name = output.element_of or output.name
        raise absent(f"kernel for {name}", output.kernel, f"kernels={{{name!r}: ...}}")
    if isinstance(output.kernel, kernels.Kernel):
        kernel, structure = output.kernel, jax.tree.structure(output.kernel)
        if fit:
            kernel = jax.tree.unflatten(structure, map(np.asarray, fit["kernel"]))
        return kernels.Scaled(kernel, variance)
    start = np.array([axis.start for axis in space.axes])
    periods = space.periods if space.periods.any() else None
    named = named_kernel(output.kernel, lengthscales(space, output, fit), space.is_named, start, periods)
    return kernels.Scaled(named, variance)


def named_kernel(
    kind: str, lengths: np.ndarray, is_named: np.ndarray, start: np.ndarray, periods: np.ndarray | None = None
) -> NamedKernel:
    numeric = np.flatnonzero(~is_named)
    correlations = {
        at: min(math.exp(-0.5 / lengths[at] ** 2), 1 - 1e-12) if lengths[at] else 0.0
        for at in np.flatnonzero(is_named).tolist()
    }
    return NamedKernel(
        kernels.Restrict(KERNELS[kind](lengths[numeric]), tuple(numeric.tolist())) if len(numeric) else None,
        tuple(kernels.Restrict(kernels.Categorical(value), (at,)) for at, value in correlations.items()),
        start,
        periods,
    )


def unstated_prior(axes: Axes, limits: Sequence[float]) -> Prior:
    """What learning starts from for an output that states nothing. Its scale and noise are placeholders."""
    is_named = np.array(axes.named)
    lengths = np.where(is_named, 0, axes.span * guessed_lengthscale(int((~is_named).sum())))
    kernel = kernels.Scaled(named_kernel("matern52", lengths, is_named, np.asarray(axes.low)), 1.0)
    return Prior(kernel, _NO_LEARNED_NOISE, float(np.mean(limits)) if limits else None)


def kernel_numbers(kernel: kernels.Kernel) -> list[Any]:
    """A kernel object's numbers, as a fit stores them and `build_kernel` takes them back."""
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(kernel)]


def absent(what: str, missing: Absent, argument: str, hint: str = "") -> InputError:
    return InputError(
        f"This study uses your own {what}, {missing.name}, and a study file never runs code. Pass it again: "
        f"Study.load(path, {argument}).{hint}"
    )


def build_model(specification: Specification, units: Units, fits: Mapping[str, Any]) -> Model:
    priors, limits = [], []
    for at, output in enumerate(specification.outputs):
        fit = fits.get(output.name)
        noise_std = ((fit or vars(output))["noise_std"] or 0.0) / abs(units.unit[at])
        noise_std = float(noise_std or (_NO_LEARNED_NOISE if output.learned else NO_NOISE))
        mean = None if _prior_mean(output) is None else 0.0
        priors.append(Prior(build_kernel(specification.space, output, fit), noise_std, mean))
        sides = {
            "at_least" if sign * units.unit[at] > 0 else "at_most": float(
                (limit - units.origin[at]) / units.unit[at]
            )
            for sign, limit in output.sides
        }
        limits += [Limit(at, **sides)] if sides else []
    worst = [
        None if each.worst is None else float((each.worst - units.origin[at]) / units.unit[at])
        for at, each in enumerate(specification.objectives)
    ]
    return Model(priors, limits, tuple(range(len(worst))), worst=tuple(worst), partial_readings=True)

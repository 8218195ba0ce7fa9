"""A specification in the core's terms.

The core sees each output as sign · (value - prior mean) / scale, so that no decision depends on its unit,
its zero or its direction.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from safebo import kernels
from safebo._blocks import Mask
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.errors import InputError
from safebo.history import History
from safebo.lipschitz import Lipschitz
from safebo.model import Limit, Model, Prior
from safebo.problem.objects import Absent
from safebo.problem.outputs import KERNELS, Output
from safebo.problem.space import Space
from safebo.problem.specification import Specification
from safebo.rules import Random
from safebo.rules.base import Rule, as_rule
from safebo.rules.registry import build_rule, find_rule
from safebo.safety import BoundedNoise, Certificate, ConfidenceBounds, LipschitzBounds
from safebo.targets import PotentialLevelSet

Points = Float[Array, "points dims"]
# In scales per unit: so steep that no certificate reaches from one name to another.
_UNRELATED = 1e9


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
        sign = output.direction or output.sides[0][0]
        if not output.direction and len(output.sides) == 2:
            # Between two limits, "up" is the side of the middle where the prior mean or the first reading is.
            middle = (output.sides[0][1] + output.sides[1][1]) / 2
            leans = [value - middle for value in (mean, first) if value is not None]
            sign = next((1 if lean > 0 else -1 for lean in leans if abs(lean) > 1e-12 * output.scale), 1)
        units.append(sign * output.scale)
    return Units(np.array(origins), np.array(units))


def lengthscales(space: Space, output: Output, fit: Mapping[str, Any] | None = None) -> np.ndarray:
    """One per axis, in coordinates; zero for names that are unrelated."""
    stated = output.lengthscale
    given = stated if isinstance(stated, Mapping) else {}
    given = {**given, **((fit or {}).get("lengthscale") or {})}
    usual = None if isinstance(stated, Mapping) else stated
    return np.array(
        [given.get(axis.name, 0 if axis.is_named else usual or axis.span / 5) for axis in space.axes]
    )


class NamedKernel(kernels.Kernel):
    """A stationary kernel on the numeric axes, times a correlation for each name that differs."""

    numeric: kernels.Restrict | None
    names: tuple[kernels.Restrict, ...]
    start: Float[np.ndarray, " dims"]

    def _product(self) -> kernels.Kernel:
        first, *others = [part for part in (self.numeric, *self.names) if part is not None]
        return math.prod(others, start=first)  # type: ignore[call-overload]

    def evaluate(self, x: Array, y: Array) -> Array:
        return self._product().evaluate(x, y)

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Array | None:
        # Measured from the start of each range, samples do not depend on where a unit has its zero.
        return self._product().random_features(key, points - self.start[None], count)


def build_kernel(space: Space, output: Output, fit: Mapping[str, Any] | None = None) -> kernels.Scaled:
    variance = (fit["scale"] / output.scale) ** 2 if fit else 1.0
    if isinstance(output.kernel, Absent):
        raise absent(f"kernel for {output.name}", output.kernel, f"kernels={{{output.name!r}: ...}}")
    if isinstance(output.kernel, kernels.Kernel):
        kernel, structure = output.kernel, jax.tree.structure(output.kernel)
        if fit:
            kernel = jax.tree.unflatten(structure, map(np.asarray, fit["kernel"]))
        return kernels.Scaled(kernel, variance)
    lengths, numeric = lengthscales(space, output, fit), np.flatnonzero(~space.is_named)
    correlations = {
        at: min(math.exp(-0.5 / lengths[at] ** 2), 1 - 1e-12) if lengths[at] else 0.0
        for at in np.flatnonzero(space.is_named).tolist()
    }
    named = NamedKernel(
        kernels.Restrict(KERNELS[output.kernel](lengths[numeric]), tuple(numeric.tolist()))
        if len(numeric)
        else None,
        tuple(kernels.Restrict(kernels.Categorical(value), (at,)) for at, value in correlations.items()),
        np.array([axis.start for axis in space.axes]),
    )
    return kernels.Scaled(named, variance)


def absent(what: str, missing: Absent, argument: str, hint: str = "") -> InputError:
    return InputError(
        f"This study uses your own {what}, {missing.name}, and a study file never runs code. Pass it again: "
        f"Study.load(path, {argument}).{hint}"
    )


def build_model(specification: Specification, units: Units, fits: Mapping[str, Any]) -> Model:
    priors, limits = [], []
    for at, output in enumerate(specification.outputs):
        fit = fits.get(output.name)
        noise_std = fit["noise_std"] if fit else output.noise_std
        priors.append(Prior(build_kernel(specification.space, output, fit), noise_std / output.scale))
        sides = {
            "at_least" if sign * units.unit[at] > 0 else "at_most": float(
                (limit - units.origin[at]) / units.unit[at]
            )
            for sign, limit in output.sides
        }
        limits += [Limit(at, **sides)] if sides else []
    return Model(priors, limits, 0 if specification.objective else None, partial_readings=True)


def _slopes(specification: Specification, *, estimate: bool) -> Lipschitz | None:
    """The stated Lipschitz constants, in the user's units. An estimate only ever steers a rule."""
    space, rows = specification.space, []
    for output in specification.outputs:
        stated, unrelated = output.lipschitz, _UNRELATED * output.scale
        if stated is None and output.sides and not estimate:
            return None
        if stated is None:
            lengths = lengthscales(space, output)
            rows.append([2 * output.scale / length if length else unrelated for length in lengths])
            continue
        given = (
            stated
            if isinstance(stated, Mapping)
            else {axis.name: stated for axis in space.axes if not axis.is_named}
        )
        for axis in space.axes:
            if axis.name not in given and not axis.is_named:
                raise InputError(f"The lipschitz of {output.name} leaves out {axis.name}. State every slope.")
        rows.append([given.get(name, unrelated) for name in space.names])
    return Lipschitz(np.array(rows))


def _in_core_units(tree: Any, specification: Specification, units: Units) -> Any:
    """A rule or a certificate, with the numbers that it holds converted from the user's units."""
    scales, shape = np.abs(units.unit), (len(units.unit), len(specification.space.axes))

    def convert(part: Any) -> Any:
        if isinstance(part, PotentialLevelSet):
            return PotentialLevelSet(float((part.level - units.origin[0]) / units.unit[0]))
        if not isinstance(part, Lipschitz):
            return part
        given = np.asarray(part.constants, float)
        if given.shape != shape[: given.ndim]:
            raise InputError(
                f"The Lipschitz constants have shape {given.shape}. Give one number, or shape {shape[:1]} or "
                f"{shape}, with the objective first; or state lipschitz on each Constraint."
            )
        constants = (
            np.broadcast_to(given if given.ndim == 2 else given.reshape(-1, 1), shape) / scales[:, None]
        )
        if given.ndim < 2:
            constants = np.where(specification.space.is_named, _UNRELATED, constants)
        return Lipschitz(constants, part.norm)

    return jax.tree.map(convert, tree, is_leaf=lambda part: isinstance(part, Lipschitz | PotentialLevelSet))


def build_study_rule(specification: Specification, units: Units) -> Rule:
    rule = specification.rule
    if isinstance(rule, Absent):
        return Random()  # Never consulted: `ask` refuses, and nothing else needs a rule.
    if isinstance(rule, str):
        rule = build_rule(rule, lipschitz=_slopes(specification, estimate=find_rule(rule).needs != "true"))[0]
    return _in_core_units(as_rule(rule), specification, units)


def build_certificate(specification: Specification, units: Units) -> Certificate:
    certificate = specification.certificate
    if isinstance(certificate, Absent):
        raise absent("certificate", certificate, "certificate=...")
    if isinstance(certificate, str):
        slopes = _slopes(specification, estimate=False)
        if certificate == "confidence" or slopes is None:
            return ConfidenceBounds()
        bounds = np.array([output.noise_bound or 0.0 for output in specification.outputs])
        certificate = LipschitzBounds(slopes) if certificate == "lipschitz" else BoundedNoise(slopes, bounds)
    if isinstance(certificate, BoundedNoise):
        if np.shape(certificate.noise_bound) not in ((), units.unit.shape):
            raise InputError("noise_bound must be one number, or one per output with the objective first.")
        certificate = replace(
            certificate, noise_bound=np.asarray(certificate.noise_bound) / np.abs(units.unit)
        )
    return _in_core_units(certificate, specification, units)


class LipschitzFromReadings(Certificate):
    """z is safe if l_g(x) - L·d(x, z) >= 0 for a place x where g was read.

    On a fixed grid, `LipschitzBounds` grows from it. Elsewhere it stands in for that set, which would depend
    on which other points happened to be asked about.
    """

    lipschitz: Lipschitz

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        margins = []
        for side in belief.model.sides:
            there = belief.posteriors[side.output].moved(history.points)  # type: ignore[attr-defined]
            lower = side.margin(there.mean[0]) - belief.beta[side.output] * jnp.sqrt(there.variance)
            margins.append(jnp.where(jnp.isnan(history.readings[:, side.output]), -jnp.inf, lower))
        reach = jnp.stack(margins)

        def add_ball(row: Array, covered: Array) -> Array:
            drops = self.lipschitz.drops(belief, history.points[row][None])[:, 0]
            return covered | (drops <= reach[:, row, None])

        nowhere = jnp.zeros((len(reach), len(belief.points)), bool)
        return None, jax.lax.fori_loop(0, history.count, add_ball, nowhere).all(axis=0)

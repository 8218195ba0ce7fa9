"""A specification as a tuning: its domain, rule, certificate, safeguards and exclusions."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from safebo._pytrees import replace
from safebo.domains import Box, Finite
from safebo.errors import InputError
from safebo.gp.derived import Derived
from safebo.gp.hyperprior import Learned
from safebo.lipschitz import Lipschitz
from safebo.problem.objects import Absent
from safebo.problem.priors import Units, absent, build_model, choose_units, lengthscales
from safebo.problem.space import Rows
from safebo.problem.specification import Specification
from safebo.rules import Random
from safebo.rules.base import Rule, as_rule
from safebo.rules.registry import DEFAULT_RULE, build_rule, find_rule
from safebo.safeguards import Safeguards
from safebo.safety import BoundedNoise, Certificate, ConfidenceBounds, LipschitzBounds
from safebo.targets import PotentialLevelSet
from safebo.tuner import StepLimit, Tuner, Tuning

# In scales per unit: so steep that no certificate reaches from one name to another.
_UNRELATED = 1e9


def build_tuning(
    specification: Specification, units: Units, fits: Mapping[str, Any], grid: Rows | None
) -> Tuning:
    """What a study runs. `grid` lists the parameters' rows, unless they are too many."""
    space, outputs = specification.space, specification.outputs
    if isinstance(specification.beta, Absent):
        raise absent("beta", specification.beta, "beta=...")
    axes, lowest_context = space.geometry, np.array([axis.low for axis in space.contexts])
    noise_bounds = np.array([np.inf if each.noise_bound is None else each.noise_bound for each in outputs])
    exclusions: list[Any] = list(space.known_limits)
    if np.isfinite(space.max_steps).any():
        exclusions.append(
            StepLimit(np.pad(space.max_steps, (0, len(space.contexts)), constant_values=np.inf))
        )
    return Tuning(
        Box(axes.low, axes.high)
        if grid is None
        else Finite(space.coordinates(space.with_context(grid, lowest_context))),
        build_model(specification, units, fits),
        _rule(specification, units),
        beta=specification.beta,
        certificate=_certificate(specification, units),
        safeguards=Safeguards(
            specification.risk, specification.max_violations, noise_bound=noise_bounds / np.abs(units.unit)
        ),
        surrogates=[
            Learned(each.scale is not None, each.noise_std is not None)
            if each.learned and each.formula is None
            else None
            for each in outputs
        ],
        exclusions=exclusions,
        axes=axes,
        derived=[
            Derived(at, each.formula, np.array([axes.low, axes.high]), axes.log, *units)
            for at, each in enumerate(outputs)
            if each.formula is not None
        ],
    )


def check(specification: Specification) -> None:
    """Raise now whatever error the rule, the kernels or the certificate would raise at the first ask."""
    outputs, space = specification.outputs, specification.space
    if not specification.safe_seeds:
        space.require_feasible()
    ends = np.array([(axis.low, axis.high) for axis in space.parameters]).T
    tuning = build_tuning(specification, choose_units(outputs, [None] * len(outputs)), {}, ends)
    stated = [specification.rule, specification.certificate, *(each.kernel for each in outputs)]
    by_name = all(isinstance(each, str) and ":" not in each for each in stated)
    fits_any_rule = len(specification.objectives) == 1 and specification.constraints
    always_fits = DEFAULT_RULE if len(specification.objectives) > 1 else "vtl"
    # Compiling takes a moment, so it is skipped where nothing can go wrong.
    if not (
        by_name and isinstance(specification.beta, float) and (fits_any_rule or stated[0] == always_fits)
    ):
        Tuner(tuning, []).rehearse()


def _slopes(specification: Specification, units: Units, *, estimate: bool) -> Lipschitz | None:
    """The stated Lipschitz constants, in the user's units. An estimate only ever steers a rule."""
    space, rows = specification.space, []
    for output, scale in zip(specification.outputs, np.abs(units.unit), strict=True):
        stated, unrelated = output.lipschitz, _UNRELATED * scale
        if stated is None and output.sides and not estimate:
            return None
        if stated is None:
            lengths = lengthscales(space, output)
            rows.append([2 * scale / length if length else unrelated for length in lengths])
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


def _rule(specification: Specification, units: Units) -> Rule:
    rule = specification.rule
    if isinstance(rule, Absent):
        return Random()  # Never consulted: `ask` refuses, and nothing else needs a rule.
    if isinstance(rule, str):
        rule = build_rule(
            rule, lipschitz=_slopes(specification, units, estimate=find_rule(rule).needs != "true")
        )[0]
    return _in_core_units(as_rule(rule), specification, units)


def _certificate(specification: Specification, units: Units) -> Certificate:
    certificate = specification.certificate
    if isinstance(certificate, Absent):
        raise absent("certificate", certificate, "certificate=...")
    if isinstance(certificate, str):
        slopes = _slopes(specification, units, estimate=False)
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

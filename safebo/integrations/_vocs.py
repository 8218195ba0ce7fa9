"""From a VOCS to a study's arguments, and from a change of the VOCS to an amendment."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gest_api import vocs as gest

from safebo.errors import InputError
from safebo.problem.specification import Specification
from safebo.problem.values import is_number, listed, mapping, refuse_unknown
from safebo.study import Choice, Constraint, Objective, Observable, Range


def _axis(name: str, variable: gest.BaseVariable) -> Range | Choice:
    if isinstance(variable, gest.DiscreteVariable):
        # A set has no order, and a study's suggestions depend on the order of its choices.
        return Choice(
            sorted(variable.values, key=lambda each: (0, each) if is_number(each) else (1, str(each)))
        )
    if not isinstance(variable, gest.ContinuousVariable) or np.dtype(variable.dtype or float).shape:  # type: ignore[arg-type]
        raise InputError(f"{name} is neither one number nor one of a set. Give each number its own variable.")
    if not all(map(math.isfinite, variable.domain)):
        raise InputError(
            f"{name} has no bounds, and without them nothing says how large a change of it is small. Give it "
            "a domain, as in ContextualVariable(domain=[0, 40])."
        )
    low, high = variable.domain
    return Range(low, high, integer=np.dtype(variable.dtype or float).kind in "iu")  # type: ignore[arg-type]


def _axes(variables: Mapping[str, gest.BaseVariable], refined: Any, kind: str) -> dict[str, Range | Choice]:
    refined = mapping(f"{kind}s", refined or {}, '{"kp": Range(0, 20, max_step=1)}')
    refuse_unknown(kind, refined, variables)
    for name, axis in refined.items():
        if not isinstance(axis, Range | Choice) or not _allows(variables[name], axis):
            raise InputError(
                f"{kind}s.{name} must be a Range or a Choice within what the VOCS allows. Narrow it."
            )
    return {name: refined.get(name) or _axis(name, variable) for name, variable in variables.items()}


def _allows(variable: Any, axis: Range | Choice) -> bool:
    if isinstance(variable, gest.DiscreteVariable):
        return isinstance(axis, Choice) and set(axis.values) <= variable.values
    values = axis.values if isinstance(axis, Choice) else (axis.low, axis.high)
    return all(is_number(value) and variable.domain[0] <= value <= variable.domain[1] for value in values)


def _size(stated: Any) -> int | None:
    """A field is a list if its dtype has a shape, as `(float, (14,))` does."""
    shape = np.dtype(getattr(stated, "dtype", None) or float).shape
    return math.prod(shape) if shape else None


def _constraint(name: str, stated: gest.BaseConstraint) -> Constraint:
    if isinstance(stated, gest.LessThanConstraint):
        return Constraint(name, at_most=stated.value, size=_size(stated))
    if isinstance(stated, gest.GreaterThanConstraint):
        return Constraint(name, at_least=stated.value, size=_size(stated))
    if isinstance(stated, gest.BoundsConstraint):
        low, high = (end if math.isfinite(end) else None for end in stated.range)
        return Constraint(name, at_least=low, at_most=high, size=_size(stated))
    raise InputError(f"{name} is a {type(stated).__name__}. Use LESS_THAN, GREATER_THAN or BOUNDS.")


def arguments_from(
    vocs: gest.VOCS, parameters: Any, contexts: Any, objective: Any, observables: Any
) -> dict[str, Any]:
    """The problem, as arguments of `Study`. The other arguments refine what they name in the VOCS."""
    observed = {
        name: each for name, each in vocs.variables.items() if isinstance(each, gest.ContextualVariable)
    }
    tuned = {name: each for name, each in vocs.variables.items() if name not in observed}
    refined = {}
    for each in (
        objective if isinstance(objective, list | tuple) else [] if objective is None else [objective]
    ):
        if not isinstance(each, Objective) or each.name not in vocs.objectives or each.name in refined:
            raise InputError(
                "objective must be an Objective with the name that the VOCS gives it, or a list of such, "
                "since the VOCS states the problem. Use it only for a formula, a worst or a prior."
            )
        refined[each.name] = each
    objectives = [
        dataclasses.replace(
            refined.get(name) or Objective(name), minimize=isinstance(aim, gest.MinimizeObjective)
        )
        for name, aim in vocs.objectives.items()
    ]
    return {
        "observables": [
            Observable(each, size=_size(vocs.observables.get(each))) if isinstance(each, str) else each
            for each in listed("observables", observables or (), "names")
        ],
        "parameters": _axes(tuned, parameters, "parameter"),
        "contexts": _axes(observed, contexts, "context"),
        "objective": objectives,
        "constraints": [_constraint(name, stated) for name, stated in vocs.constraints.items()],
    }


def _roles(vocs: gest.VOCS) -> dict[str, bool]:
    """For each variable, whether it is a context."""
    return {name: isinstance(each, gest.ContextualVariable) for name, each in vocs.variables.items()}


def amendment(
    present: Specification, before: gest.VOCS, after: gest.VOCS, refined: set[str]
) -> dict[str, Any]:
    """The arguments of `amend` that follow a change of the VOCS, and keep what was amended elsewhere."""
    if after.objectives != before.objectives or _roles(after) != _roles(before):
        raise InputError(
            "It has another objective, or other variables. Change it back, or give the old data to a new "
            "SafeGenerator, with a column for each variable."
        )
    changed = {name: each for name, each in after.variables.items() if each != before.variables[name]}
    arguments: dict[str, Any] = {}
    for kind, axes in (("parameter", present.parameters), ("context", present.contexts)):
        if own := {name: each for name, each in changed.items() if name in axes}:
            arguments[f"{kind}s"] = axes | _axes(
                own, {name: axes[name] for name in own.keys() & refined}, kind
            )
    if after.constraints != before.constraints:
        limits = {each.name: each for each in present.constraints}
        for name in before.constraints.keys() - after.constraints.keys():
            limits.pop(name, None)
        for name, stated in after.constraints.items():
            if stated != before.constraints.get(name):
                limits[name] = _constraint(name, stated)
        arguments["constraints"] = list(limits.values())
    return arguments


def refuse_looser_limits(present: Specification, vocs: gest.VOCS) -> None:
    """A stored study resumes under the first limits too, though it may have been amended since."""
    sides = {output.name: dict(output.sides) for output in present.outputs}
    limits = (_constraint(name, stated) for name, stated in vocs.constraints.items())
    for wanted in (each for whole in limits for each in whole.elements()):
        name = wanted.name
        for sign, limit in ((1, wanted.at_least), (-1, wanted.at_most)):
            held = sides.get(name, {}).get(sign)
            if isinstance(limit, float) and (held is None or sign * held < sign * limit):
                raise InputError(
                    f"The VOCS limits {name} at {limit:g}, but the stored study was amended to "
                    f"{'no such limit' if held is None else format(held, 'g')}. Create the generator "
                    "with the study's limit, and then tighten generator.vocs."
                )

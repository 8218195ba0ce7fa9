"""Specifications as plain data: read from TOML or from a log, and compared with each other."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from safebo.errors import InputError
from safebo.problem.objects import Absent, decode
from safebo.problem.outputs import Constraint, Objective
from safebo.problem.parameters import Choice, Inequality, Range
from safebo.problem.specification import ARGUMENTS, Specification
from safebo.problem.values import listed, located, mapping, refuse_unknown


def build(kind: type, where: str, fields: Any, required: tuple[str, ...]) -> Any:
    fields = mapping(where, fields, f"{{ {required[0]} = ... }}")
    with located(where):
        refuse_unknown("field", fields, [field.name for field in dataclasses.fields(kind)])
        for name in required:
            if name not in fields:
                raise InputError(f"{name} is missing. Add it.")
        return kind(**{name: decode(value) if name == "kernel" else value for name, value in fields.items()})


def _build_axis(where: str, fields: Any) -> Range | Choice:
    if isinstance(fields, Mapping) and "values" in fields:
        return build(Choice, where, fields, ("values",))
    return build(Range, where, fields, ("low", "high"))


def arguments_from(content: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments from plain data: a TOML file, a request, or a stored specification."""
    refuse_unknown("field", content, ARGUMENTS)
    arguments = dict(content)
    for field, value in content.items():
        if value is None:
            continue
        if field in ("parameters", "contexts"):
            axes = mapping(field, value, "kp = { low = 0, high = 20 }")
            arguments[field] = {name: _build_axis(f"{field}.{name}", each) for name, each in axes.items()}
        elif field == "objective":
            arguments[field] = build(Objective, field, value, ("name",))
        elif field in ("constraints", "inequalities"):
            kind, first = (Constraint, "name") if field == "constraints" else (Inequality, "coefficients")
            tables = listed(field, value, f"tables, each headed [[{field}]]")
            arguments[field] = [
                build(kind, f"{field}[{at}]", each, (first,)) for at, each in enumerate(tables)
            ]
        elif field in ("rule", "beta", "certificate"):
            arguments[field] = decode(value)
    return arguments


def code_parts(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each argument that may be the user's own code, with what a message calls it."""
    for name in ("rule", "beta", "certificate"):
        yield name, arguments.get(name)
    for output in (arguments.get("objective"), *(arguments.get("constraints") or ())):
        if output is not None:
            yield f"kernel for {output.name}", output.kernel


def from_stored(
    stored: Mapping[str, Any], own_code: Mapping[str, Any], earlier: Specification | None = None
) -> Specification:
    """Rebuild a stored specification, with the parts in `own_code`, keyed as by `code_parts`, put in."""
    arguments = arguments_from(stored)
    if isinstance(arguments.get("rule"), str) and ":" in arguments["rule"]:
        arguments["rule"] = Absent({"custom": arguments["rule"]})

    def with_kernel(output: Any) -> Any:
        kernel = output and own_code.get(f"kernel for {output.name}")
        return output if kernel is None else dataclasses.replace(output, kernel=kernel)

    arguments |= {name: value for name, value in own_code.items() if name in ARGUMENTS}
    arguments["objective"] = with_kernel(arguments.get("objective"))
    arguments["constraints"] = list(map(with_kernel, arguments["constraints"]))
    return Specification(**arguments, earlier=earlier)


class Difference(NamedTuple):
    where: str
    old: Any
    new: Any


def differences(old: Any, new: Any, where: str = "") -> Iterator[Difference]:
    """Every place in which two specifications in JSON differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        if where in ("parameters", "contexts") and list(old) != list(new):
            yield Difference(where, list(old), list(new))
            old, new = ({name: each[name] for name in old if name in new} for each in (old, new))
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{where}.{name}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{where}[{at}]")
    elif old != new:
        is_outputs = where == "constraints"
        yield Difference(
            where, *([each["name"] for each in side] if is_outputs else side for side in (old, new))
        )

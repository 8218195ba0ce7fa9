"""Specifications as plain data: read from TOML or from a log, and compared with each other."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from safebo._tables import Column, read_table, read_toml
from safebo.errors import InputError
from safebo.problem.axis import Axis
from safebo.problem.objects import Absent, decode, encode_part
from safebo.problem.outputs import Constraint, Objective, Observable
from safebo.problem.parameters import MAX_LEVELS, Choice, Inequality, Range
from safebo.problem.specification import ARGUMENTS, Specification, checked_candidates
from safebo.problem.values import listed, located, mapping, refuse_unknown, respelled

OwnCode = Sequence[tuple[str, Any]]
"""Objects that the user passed, oldest first, each with its name from `code_parts`."""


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


def _build_inequality(where: str, fields: Any) -> Inequality:
    """What the constructor takes first is spelled `formula` if it is one."""
    fields = mapping(where, fields, '{ formula = "a + b", at_most = 1 }')
    with located(where):
        refuse_unknown("field", fields, ["formula", *(each.name for each in dataclasses.fields(Inequality))])
        if ("formula" in fields) == ("coefficients" in fields):
            raise InputError("Give either formula or coefficients.")
        return Inequality(fields.pop("formula" if "formula" in fields else "coefficients"), **fields)


def _build_part(field: str, where: str, fields: Any) -> Any:
    if field == "inequalities":
        return _build_inequality(where, fields)
    if field == "observables" and isinstance(fields, str):
        fields = {"name": fields}
    return build(Constraint if field == "constraints" else Observable, where, fields, ("name",))


def arguments_from(content: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments from plain data: a TOML file, a request, or a stored specification."""
    refuse_unknown("field", content, [*ARGUMENTS, "sources"])
    arguments = dict(content)
    for field, value in content.items():
        if value is None:
            continue
        if field in ("parameters", "contexts"):
            axes = mapping(field, value, "kp = { low = 0, high = 20 }")
            arguments[field] = {name: _build_axis(f"{field}.{name}", each) for name, each in axes.items()}
        elif field == "objective" and isinstance(value, list):
            arguments[field] = [
                build(Objective, f"{field}[{at}]", each, ("name",)) for at, each in enumerate(value)
            ]
        elif field == "objective":
            arguments[field] = build(Objective, field, value, ("name",))
        elif field in ("constraints", "observables", "inequalities"):
            tables = listed(field, value, f"tables, each headed [[{field}]]")
            arguments[field] = [_build_part(field, f"{field}[{at}]", each) for at, each in enumerate(tables)]
        elif field in ("rule", "beta", "certificate"):
            arguments[field] = decode(value)
    return arguments


def read_arguments(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[str]]:
    """The arguments in a TOML file, and any warnings. It names other files relative to itself."""
    content, warnings = read_toml(path), []
    with located(os.fspath(path)):
        if isinstance(listing := content.get("candidates"), str):
            table = read_table(
                Path(path).parent / listing, _seed_columns(content), others=True, max_rows=MAX_LEVELS
            )
            for name in table.columns:
                table.refuse_stray_text(name, "give names as [[candidates]] tables", units=False)
            content["candidates"], warnings = table.records(), table.warnings
        if "sources" in content:
            sources = mapping("sources", content["sources"], 'earlier = "old.db"').items()
            content["sources"] = {
                name: Path(path).parent / os.path.expanduser(each) if isinstance(each, str) else each
                for name, each in sources
            }
        return _buildable(arguments_from(content)), warnings


def _seed_columns(content: Mapping[str, Any]) -> list[Column]:
    """The seeds spell the parameters' names, so a header may differ from them in case or by a unit."""
    seeds = content.get("safe_seeds")
    names = seeds[0] if isinstance(seeds, list) and seeds and isinstance(seeds[0], dict) else ()
    return [Column(name, "auto", required=False) for name in names]


def read_axes(path: str | os.PathLike[str]) -> list[Axis]:
    """The parameters and contexts that a TOML file states, which need not be a whole specification."""
    arguments, _ = read_arguments(path)
    with located(os.fspath(path)):
        listing = arguments.get("candidates")
        stated = arguments.get("parameters", {}) if listing is None else checked_candidates(listing)[1]
    return [
        Axis(name, each, listing is not None)
        for name, each in (stated | arguments.get("contexts", {})).items()
    ]


def untrusted_arguments(content: Any) -> dict[str, Any]:
    """The arguments in a request, which must not make safebo import code or read a file."""
    content = mapping("The specification", content, '{"beta": 4}')
    if isinstance(content.get("candidates"), str):
        raise InputError("candidates names a file, which a request may not. List the settings themselves.")
    for name, rows in mapping("sources", content.get("sources") or {}, '{"simulator": []}').items():
        if isinstance(rows, str):
            raise InputError(f"The source {name} names a file, which a request may not. List its rows.")
    if isinstance(rule := content.get("rule"), str) and ":" in rule:
        raise InputError("rule names code, which a request may not. Give the name of a built-in rule.")
    return _buildable(arguments_from(content))


def _buildable(arguments: dict[str, Any]) -> dict[str, Any]:
    for name, part in code_parts(arguments):
        if isinstance(part, Absent):
            raise InputError(f"The {name} is a table that safebo cannot build. Give a name or a number.")
    return arguments


def _as_list(objective: Any) -> list[Any]:
    return list(objective) if isinstance(objective, list | tuple) else [objective] if objective else []


def code_parts(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each argument that may be the user's own code, with what a message calls it."""
    for name in ("rule", "beta", "certificate"):
        yield name, arguments.get(name)
    others = (each for field in ("constraints", "observables") for each in arguments.get(field) or ())
    for output in (*_as_list(arguments.get("objectives") or arguments.get("objective")), *others):
        if isinstance(output, Objective | Constraint | Observable):
            yield f"kernel for {output.name}", output.kernel


def own_parts(specification: Specification) -> list[tuple[str, Any]]:
    """The `code_parts` that a log can name but not hold."""
    return [
        (name, part)
        for name, part in code_parts(vars(specification))
        if not isinstance(part, Absent)
        and isinstance(record := encode_part(part), dict)
        and "custom" in record
    ]


def from_stored(
    stored: Mapping[str, Any], own_code: OwnCode, earlier: Specification | None = None
) -> Specification:
    """Rebuild a stored specification, with the user's own code wherever `own_code` has what it names."""
    arguments = arguments_from(stored)
    if isinstance(arguments.get("rule"), str) and ":" in arguments["rule"]:
        arguments["rule"] = Absent({"custom": arguments["rule"]})

    def filled(name: str, part: Any) -> Any:
        if not isinstance(part, Absent):
            return part
        alike = [own for slot, own in own_code if slot == name and encode_part(own) == part.record]
        return alike[-1] if alike else part

    def with_kernel(output: Any) -> Any:
        return dataclasses.replace(output, kernel=filled(f"kernel for {output.name}", output.kernel))

    arguments |= {name: filled(name, part) for name, part in arguments.items()}
    arguments["objective"] = list(map(with_kernel, _as_list(arguments.get("objective"))))
    arguments["constraints"] = list(map(with_kernel, arguments["constraints"]))
    arguments["observables"] = list(map(with_kernel, arguments.get("observables", ())))
    return Specification(**arguments, earlier=earlier)


class Difference(NamedTuple):
    where: str
    old: Any
    new: Any

    @property
    def texts(self) -> tuple[str, str]:
        """Both values for a message, with escapes if they differ only in characters that look alike."""
        old, new = ("unstated" if value is None else f"{value!r:.80}" for value in (self.old, self.new))
        if old == new and isinstance(self.old, list):  # They differ only past where the text was cut.
            return f"{len(self.old)} entries", f"{len(self.new)} others"
        looks_alike = old != new and respelled(old, [new]) == new
        return (f"{self.old!a:.80}", f"{self.new!a:.80}") if looks_alike else (old, new)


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
        if where in ("constraints", "observables") or (where == "objective" and old and new):
            old, new = ([each["name"] for each in _as_list(side)] for side in (old, new))
        yield Difference(where, old, new)

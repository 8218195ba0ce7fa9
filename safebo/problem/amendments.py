"""Changing a specification in the middle of a study."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from safebo.errors import InputError
from safebo.problem.documents import code_parts
from safebo.problem.elements import element_names, is_list
from safebo.problem.objects import encode
from safebo.problem.outputs import PER_ELEMENT
from safebo.problem.specification import ARGUMENTS, Specification
from safebo.problem.values import Setting, about, by_name, listed, located, mapping, refuse_unknown, respelled
from safebo.problem.wording import changes_in_words


class Amendment(NamedTuple):
    """A checked change.

    Attributes:
        so_far: The value that each new parameter or context had before.
        changes: Each difference from the earlier specification, in words.
    """

    specification: Specification
    so_far: Setting
    changes: list[str]


def amend(earlier: Specification, given: Mapping[str, Any], so_far: Any, *, has_past: bool) -> Amendment:
    """Replace the arguments that are `given`, and keep the rest.

    Args:
        earlier: The specification to change.
        given: Arguments of `Study`.
        so_far: The user's statement of the values that new parameters and contexts had.
        has_past: Whether trials or added seeds depend on the earlier parameters.
    """
    if "storage" in given:
        raise InputError("A study's storage cannot be amended. Copy the file to move it.")
    refuse_unknown("argument", given, [*ARGUMENTS, "sources"])
    arguments = _kept_arguments(earlier, given) | dict(given)
    amended = Specification(**arguments | {"safe_seeds": ()}, earlier=earlier)
    _refuse_lost_meaning(earlier, amended, given, has_past)
    so_far = _checked_so_far(earlier, amended, so_far, has_past, "safe_seeds" not in given)

    # A seed that the amendment rules out is dropped. A new seed that is ruled out is a mistake.
    new = {name: so_far[name] for name in amended.parameters if name in so_far}
    old = [{name: seed[name] for name in seed if name in amended.names} | new for seed in earlier.safe_seeds]
    stated = listed("safe_seeds", () if (seeds := given.get("safe_seeds", old)) is None else seeds, "dicts")
    stated = [new | dict(seed) if isinstance(seed, Mapping) else seed for seed in stated]
    amended.safe_seeds = amended.checked_seeds(
        [seed for seed in stated if not (_is_ruled_out(amended, seed) and seed in old)]
    )
    return Amendment(amended, so_far, changes_in_words(earlier.to_json(), amended.to_json()))


def with_fields(specification: Specification, fields: Any) -> dict[str, Any]:
    """The arguments for an amendment that changes single numbers, and keeps whatever else is stated.

    Args:
        fields: Such as {"kp": {"high": 30}, "overshoot": {"at_most": 0.2}}. None takes a statement back.
            An output with a size is named whole, or by element.
    """
    known_names = [*specification.names, *specification.sizes]
    fields = by_name("output or parameter", mapping("fields", fields, "{}"), known_names)
    fields = _by_whole_output(specification, fields)
    parts: list[tuple[str, Any]] = [*specification.parameters.items(), *specification.contexts.items()]
    parts += [(each.name, each) for each in specification.stated_outputs]

    def numbers_of(part: Any) -> list[str]:
        return [each.name for each in dataclasses.fields(part) if each.name not in ("name", "kernel")]

    for name, given in fields.items():
        known = {field for other, part in parts if other == name for field in numbers_of(part)}
        refuse_unknown(f"field of {name}", mapping(name, given, '{"high": 30}'), sorted(known))

    def changed(name: str, part: Any) -> Any:
        own = {field: value for field, value in fields.get(name, {}).items() if field in numbers_of(part)}
        with about(name), located(name):
            return dataclasses.replace(part, **own)

    arguments: dict[str, Any] = {
        "objective": [changed(each.name, each) for each in specification.objectives],
        "constraints": [changed(each.name, each) for each in specification.constraints],
        "observables": [changed(each.name, each) for each in specification.observables],
        "contexts": {name: changed(name, each) for name, each in specification.contexts.items()},
    }
    if specification.candidates is None:
        arguments["parameters"] = {
            name: changed(name, each) for name, each in specification.parameters.items()
        }
    elif listed_only := fields.keys() & specification.parameters.keys():
        raise InputError(f"{min(listed_only)} takes its values from the candidates. Amend those.")
    return arguments


def _by_whole_output(specification: Specification, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The same fields, with those of single elements put into their output's lists."""
    fields = dict(fields)
    for part in specification.stated_outputs:
        names = element_names(part.name, specification.sizes.get(part.name, 0))
        for at, name in enumerate(names):
            own = mapping(name, fields.pop(name, {}), '{"at_most": 1.05}')
            refuse_unknown(f"field of {name}", own, [each for each in PER_ELEMENT if hasattr(part, each)])
            for field, value in own.items():
                whole = fields[part.name] = mapping(part.name, fields.get(part.name, {}), "{}")
                present = whole.get(field, getattr(part, field))
                whole[field] = list(present) if is_list(present) else [present] * len(names)
                whole[field][at : at + 1] = [value]
    return fields


def _kept_arguments(earlier: Specification, given: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {name: getattr(earlier, name) for name in ARGUMENTS}
    if earlier.candidates is not None or given.get("candidates") is not None:
        arguments["parameters"] = None
    if given.get("parameters") is not None:
        arguments["candidates"] = None
    # An output that was only observed may become an objective.
    stated = given.get("objective")
    promoted = [
        getattr(each, "name", None) for each in (stated if isinstance(stated, list | tuple) else [stated])
    ]
    arguments["observables"] = [each for each in earlier.observables if each.name not in promoted]
    # A default rule gives way to the one that takes several objectives.
    if len(promoted) > 1 and isinstance(earlier.rule, str) and earlier.rule == earlier.default_rule:
        arguments["rule"] = None
    # The default certificate follows what the constraints state, as it would in a new study.
    if isinstance(earlier.certificate, str) and earlier.certificate == earlier.default_certificate:
        arguments["certificate"] = None
    return arguments


def _refuse_lost_meaning(
    earlier: Specification, amended: Specification, given: Mapping[str, Any], has_past: bool
) -> None:
    for name in earlier.names:
        if (twin := respelled(name, amended.names)) != name:
            raise InputError(f"{twin} is spelled {twin!a}, but this study has {name!a}. Use its spelling.")
    for name in earlier.space.names if has_past else ():
        if name not in amended.space.names:
            raise InputError(
                f"{name} is left out, but past trials or seeds depend on it. List every parameter and "
                "context. To hold one still, give it a range or a choice of one value."
            )
    orders = ((earlier.space.names, amended.space.names), (earlier.output_names, amended.output_names))
    if any(before[: len(after)] != after[: len(before)] for before, after in orders):
        passed = dict(code_parts(given))
        for name, part in code_parts(vars(amended)):
            if not isinstance(part, str | float) and passed.get(name) is None:
                raise InputError(
                    f"The {name} is an object, which knows parameters and outputs by their positions, and "
                    "those would change. Keep their order, or pass it again."
                )


def _checked_so_far(
    earlier: Specification, amended: Specification, stated: Any, has_past: bool, keeps_seeds: bool
) -> Setting:
    new = {axis.name: axis for axis in amended.space.axes if axis.name not in earlier.space.names}
    stated = mapping("so_far", {} if stated is None else stated, '{"ki": 0.0}')
    with located("so_far"):
        # Values of the other axes are let through, so that a script may repeat its amendment.
        stated = by_name("parameter", stated, amended.space.names)
        so_far = {
            name: axis.decode(axis.encode(stated[name])) for name, axis in new.items() if name in stated
        }
    for name in new:
        is_needed = has_past or (name in amended.parameters and keeps_seeds and earlier.safe_seeds)
        if is_needed and name not in so_far:
            raise InputError(
                f"{name} is new, so the study must know the value that it had so far. Give "
                f"so_far={{{name!r}: ...}} or, on the command line, --so-far {name}=..."
            )
    return so_far


def _is_ruled_out(specification: Specification, seed: Any) -> bool:
    """Whether a seed names the right things, but has values that the specification does not allow."""
    names = set(seed) if isinstance(seed, Mapping) else set()
    is_well_formed = set(specification.parameters) <= names <= set(specification.space.names)
    return is_well_formed and not specification.allows_seed(seed)


def without_unusable_seeds(arguments: Mapping[str, Any]) -> Specification:
    """The specification that `arguments` would give as an amendment, if all their seeds were old ones."""
    specification = Specification(**{**arguments, "safe_seeds": ()})
    seeds = listed("safe_seeds", arguments.get("safe_seeds", ()), "dicts")
    usable = [seed for seed in seeds if not _is_ruled_out(specification, seed)]
    specification.safe_seeds = specification.checked_seeds(usable)
    return specification


def keeps_prior(earlier: Specification, amended: Specification, name: str) -> bool:
    """Whether both state the same prior for an output, so that a fit that started from it still holds."""

    def prior(specification: Specification) -> Any:
        axes = [(axis.name, axis.log, axis.period, axis.is_named) for axis in specification.space.axes]
        return axes, [
            (each.learned, each.noise_std, each.scale, each.lengthscale, encode(each.kernel))
            for each in specification.outputs
            if each.name == name
        ]

    return bool(prior(earlier) == prior(amended))

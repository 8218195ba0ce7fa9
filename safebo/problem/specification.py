"""Everything that a study was created with: checked once, stored, and compared on resuming."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from safebo.confidence import Width
from safebo.errors import InputError, unknown_name
from safebo.problem import values
from safebo.problem.objects import Absent, decode, encode
from safebo.problem.outputs import Constraint, Objective, merge_outputs
from safebo.problem.parameters import MAX_LEVELS, Choice, Range
from safebo.problem.space import Row, Space
from safebo.problem.values import Setting, checked_name, listed, located, mapping, refuse_unknown
from safebo.rules import EIC
from safebo.rules.base import as_rule
from safebo.rules.registry import default_rule, find_rule
from safebo.safety import Certificate

_MAX_AXES, _MAX_OUTPUTS, _MAX_SEEDS = 50, 20, 1000
_FIELDS = (
    "parameters",
    "candidates",
    "contexts",
    "objective",
    "constraints",
    "safe_seeds",
    "rule",
    "beta",
    "certificate",
    "seed",
)
_NEEDS = {"confidence": (), "lipschitz": ("lipschitz",), "bounded-noise": ("lipschitz", "noise_bound")}


def _axes(field: str, stated: Any) -> dict[str, Range | Choice]:
    axes = mapping(field, stated, '{"kp": Range(0, 20)}')
    for name, axis in axes.items():
        checked_name(f"A name in {field}", name)
        if not isinstance(axis, Range | Choice):
            raise InputError(f"{field}.{name} is {axis!r:.60}. Give Range(low, high) or Choice(values).")
    return axes


def _candidates(stated: Any) -> tuple[list[Setting], dict[str, Range | Choice]]:
    rows = listed("candidates", stated, "dicts")
    if not 1 <= len(rows) <= MAX_LEVELS:
        raise InputError(f"candidates lists {len(rows):,} settings. Give from 1 to {MAX_LEVELS:,}.")
    rows = [mapping(f"candidates[{at}]", row, '{"kp": 4.0}') for at, row in enumerate(rows)]
    for at, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            raise InputError(
                f"candidates[{at}] has {list(row)}, but the first has {list(rows[0])}. Give all alike."
            )
    axes: dict[str, Range | Choice] = {}
    columns = {}
    for name in rows[0]:
        column = [values.plain(row[name]) for row in rows]
        for at, value in enumerate(column):
            if not isinstance(value, str | bool) or values.is_number(column[0]):
                values.number(f"candidates[{at}].{name}", value)
        columns[name] = column = [each if isinstance(each, str | int) else float(each) for each in column]
        with located(f"candidates, {name}"):
            axes[checked_name("The name", name)] = Choice(list(dict.fromkeys(column)))
    distinct = dict.fromkeys(zip(*columns.values(), strict=True))
    return [dict(zip(axes, row, strict=True)) for row in distinct], axes


class Specification:
    """The arguments of `Study`. `space` and `outputs` are the same facts, arranged for computing.

    Attributes:
        names: Of the parameters, the contexts and then the outputs.
    """

    def __init__(
        self,
        parameters: Any = None,
        objective: Any = None,
        constraints: Any = (),
        safe_seeds: Any = (),
        candidates: Any = None,
        contexts: Any = None,
        rule: Any = None,
        beta: Any = 3.0,
        certificate: Any = None,
        seed: Any = 0,
    ) -> None:
        if (parameters is None) == (candidates is None):
            raise InputError("Give either parameters or candidates, to say which settings there are.")
        self.candidates: list[Setting] | None
        self.candidates, self.parameters = (
            (None, _axes("parameters", parameters)) if candidates is None else _candidates(candidates)
        )
        self.contexts = _axes("contexts", {} if contexts is None else contexts)
        if objective is not None and not isinstance(objective, Objective):
            raise InputError(f"objective is {objective!r:.60}. Give Objective(name, noise_std=, scale=).")
        self.objective: Objective | None = objective
        self.constraints: list[Constraint] = listed("constraints", constraints or (), "Constraint objects")
        for at, each in enumerate(self.constraints):
            if not isinstance(each, Constraint):
                raise InputError(f"constraints[{at}] is {each!r:.60}. Give Constraint(name, at_most=, ...).")
        self.outputs = merge_outputs(objective, self.constraints)
        self.names = [*self.parameters, *self.contexts, *(output.name for output in self.outputs)]
        self._check_names()
        self.space = Space(self.parameters, self.contexts, self.candidates)
        self.safe_seeds: list[Setting] = []
        for at, each in enumerate(listed("safe_seeds", () if safe_seeds is None else safe_seeds, "dicts")):
            with located(f"safe_seeds[{at}]"):
                self.safe_seeds.append(self.checked_seed(each, at))
        self.states_rule = rule is not None
        self.rule = _checked_rule(
            rule if self.states_rule else default_rule(bool(objective and self.constraints))
        )
        self.beta = beta if isinstance(beta, Width | Absent) else values.positive("beta", beta)
        self.certificate = self._checked_certificate(certificate)
        self.seed = values.whole("seed", seed, 0, 2**63 - 1)

    def _check_names(self) -> None:
        axes = [*self.parameters, *self.contexts]
        if not self.parameters or len(axes) > _MAX_AXES:
            raise InputError(
                f"There are {len(self.parameters)} parameters. Give 1 to {_MAX_AXES}, with contexts."
            )
        if not 1 <= len(self.outputs) <= _MAX_OUTPUTS:
            raise InputError(
                f"There are {len(self.outputs)} outputs. Give an objective or a constraint, and no more "
                f"than {_MAX_OUTPUTS} outputs."
            )
        for name in self.names:
            if self.names.count(name) > 1:
                raise InputError(f"{name} names two of the parameters, contexts and outputs. Rename one.")
            if "=" in name:
                raise InputError(f"The name {name!r} could not be told as name=value. Remove its = sign.")
        for name, axis in self.contexts.items():
            if isinstance(axis, Range) and axis.max_step is not None:
                raise InputError(f"contexts.{name} has a max_step, but the world sets a context. Remove it.")
        for output in self.outputs:
            for field in ("lengthscale", "lipschitz"):
                if isinstance(stated := getattr(output, field), Mapping):
                    with located(f"The {field} of {output.name}"):
                        refuse_unknown("parameter", stated, axes)

    def _checked_certificate(self, stated: Any) -> Any:
        if isinstance(stated, Certificate) and not stated.gated:
            raise InputError("certificate has no safety gate, which a Study needs. Leave it out.")
        if isinstance(stated, Certificate | Absent):
            return stated
        if stated is None:
            has_bounds = any(each.noise_bound is not None for each in self.constraints)
            has_slopes = any(each.lipschitz is not None for each in self.constraints)
            stated = "bounded-noise" if has_bounds else "lipschitz" if has_slopes else "confidence"
        if not isinstance(stated, str) or stated not in _NEEDS:
            raise unknown_name("certificate", stated, _NEEDS)
        if _NEEDS[stated] and not self.constraints:
            raise InputError(f"The certificate {stated!r} needs a constraint. Add one, or leave it out.")
        for constraint in self.constraints:
            for field in _NEEDS[stated]:
                if getattr(constraint, field) is None:
                    raise InputError(
                        f"The certificate {stated!r} needs the {field} of {constraint.name}. State it, or "
                        "use the certificate 'confidence'."
                    )
        return stated

    def checked_seed(self, stated: Any, earlier: int) -> Setting:
        """A seed with its values as the space spells them. It may name any of the contexts."""
        if earlier >= _MAX_SEEDS:
            raise InputError(f"A study takes at most {_MAX_SEEDS:,} seeds. Give fewer.")
        space, stated = self.space, mapping("The seed", stated, '{"kp": 4.0}')
        refuse_unknown("parameter", stated, space.names)
        axes = space.parameters + [axis for axis in space.contexts if axis.name in stated]
        row, seed = space.row(stated, axes), {}
        for axis, value in zip(axes, row.tolist(), strict=True):
            if not axis.low <= value <= axis.high:
                raise InputError(
                    f"{axis.name} is {value:g}, outside its range of {axis.low:g} to {axis.high:g}. Move the "
                    "seed, or widen the range."
                )
            choice = (self.parameters | self.contexts)[axis.name]
            seed[axis.name] = axis.decode(value)
            if isinstance(choice, Choice) and seed[axis.name] not in choice.values:
                raise InputError(f"{axis.name} is {value:g}. Give one of {list(choice.values)!r:.200}.")
        if (
            self.candidates is not None
            and space.grid is not None
            and not space.among(space.grid, [row]).any()
        ):
            raise InputError(f"{space.describe(row)} is not among the candidates. Add it to them.")
        return seed

    def seed_row(self, seed: Setting) -> Row:
        """NaN stands for a context that the seed leaves open."""
        return np.array(
            [axis.encode(seed[axis.name]) if axis.name in seed else np.nan for axis in self.space.axes]
        )

    def to_json(self) -> dict[str, Any]:
        # A rule named module:Name is the user's own code, which a file must not be able to import.
        is_import = isinstance(self.rule, str) and ":" in self.rule
        return {
            "parameters": None
            if self.candidates
            else {name: _fields(each) for name, each in self.parameters.items()},
            "candidates": self.candidates,
            "contexts": {name: _fields(each) for name, each in self.contexts.items()},
            "objective": self.objective and _fields(self.objective),
            "constraints": [_fields(each) for each in self.constraints],
            "safe_seeds": self.safe_seeds,
            "rule": {"custom": self.rule} if is_import else encode(self.rule),
            "beta": encode(self.beta),
            "certificate": encode(self.certificate),
            "seed": self.seed,
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any], own_code: Mapping[str, Any]) -> Self:
        """`own_code` has the rule, beta, certificate and kernels (by output) that the user passed again."""
        arguments = arguments_from(stored)
        if isinstance(arguments.get("rule"), str) and ":" in arguments["rule"]:
            arguments["rule"] = Absent({"custom": arguments["rule"]})
        kernels = own_code.get("kernels", {})

        def with_kernel(output: Any) -> Any:
            is_given = output is not None and output.name in kernels
            return dataclasses.replace(output, kernel=kernels[output.name]) if is_given else output

        arguments.update({name: value for name, value in own_code.items() if name != "kernels"})
        arguments["objective"] = with_kernel(arguments.get("objective"))
        arguments["constraints"] = list(map(with_kernel, arguments["constraints"]))
        return cls(**arguments)


def _checked_rule(rule: Any) -> Any:
    if isinstance(rule, Absent):
        return rule
    if not find_rule(rule).gated if isinstance(rule, str) else isinstance(as_rule(rule), EIC):
        raise InputError("The rule eic has no safety gate, which a Study needs. Use another, such as vtl.")
    return rule


def _fields(stated: Any) -> dict[str, Any]:
    return {name: encode(value) for name, value in vars(stated).items() if value is not None}


def _build(kind: type, where: str, fields: Any, required: tuple[str, ...]) -> Any:
    fields = mapping(where, fields, f"{{ {required[0]} = ... }}")
    with located(where):
        refuse_unknown("field", fields, [field.name for field in dataclasses.fields(kind)])
        for name in required:
            if name not in fields:
                raise InputError(f"{name} is missing. Add it.")
        return kind(**{name: decode(value) if name == "kernel" else value for name, value in fields.items()})


def _build_axis(where: str, fields: Any) -> Range | Choice:
    if isinstance(fields, Mapping) and "values" in fields:
        return _build(Choice, where, fields, ("values",))
    return _build(Range, where, fields, ("low", "high"))


def arguments_from(content: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments from plain data: a TOML file, or a stored specification."""
    refuse_unknown("field", content, _FIELDS)
    arguments = {name: value for name, value in content.items() if value is not None}
    for field in arguments.keys() & {"parameters", "contexts"}:
        axes = mapping(field, arguments[field], "kp = { low = 0, high = 20 }")
        arguments[field] = {name: _build_axis(f"{field}.{name}", each) for name, each in axes.items()}
    if "objective" in arguments:
        arguments["objective"] = _build(Objective, "objective", arguments["objective"], ("name",))
    tables = listed("constraints", arguments.get("constraints", ()), "tables, each headed [[constraints]]")
    arguments["constraints"] = [
        _build(Constraint, f"constraints[{at}]", each, ("name",)) for at, each in enumerate(tables)
    ]
    return arguments | {
        name: decode(arguments[name]) for name in arguments.keys() & {"rule", "beta", "certificate"}
    }


def first_difference(stored: Any, given: Any, where: str = "") -> str | None:
    """Where two specifications in JSON first differ, in words."""
    pairs: list[tuple[str, Any, Any]] = []
    if isinstance(stored, dict) and isinstance(given, dict):
        if where in ("parameters", "contexts") and list(stored) != list(given):
            return f"its {where} are {list(stored)}, not {list(given)}"
        pairs = [
            (f"{where}.{name}".lstrip("."), stored.get(name), given.get(name)) for name in stored | given
        ]
    elif isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        pairs = [(f"{where}[{at}]", *pair) for at, pair in enumerate(zip(stored, given, strict=True))]
    elif stored != given:
        return f"its {where} is {stored!r:.80}, not {given!r:.80}"
    return next(filter(None, (first_difference(old, new, name) for name, old, new in pairs)), None)

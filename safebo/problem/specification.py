"""The arguments of a study: checked once, stored, and compared on resuming."""

import math
from collections import Counter
from typing import Any, TypeVar

import numpy as np

from safebo.confidence import TheoryWidth, Width
from safebo.errors import InputError, unknown_name
from safebo.model import MOST_OBJECTIVES
from safebo.problem import values
from safebo.problem.objects import Absent, encode, encode_part
from safebo.problem.outputs import (
    MAX_OUTPUTS,
    Constraint,
    Objective,
    Observable,
    merge_outputs,
    with_formulas,
)
from safebo.problem.parameters import MAX_LEVELS, Choice, Inequality, Range
from safebo.problem.space import Row, Space
from safebo.problem.values import Setting, about, by_name, checked_name, listed, located, mapping, shown
from safebo.rules import EIC
from safebo.rules.base import as_rule
from safebo.rules.registry import default_rule, find_rule
from safebo.safety import Certificate

_MAX_AXES, _MAX_SEEDS = 100, 1000
ARGUMENTS = (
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
    "learn",
    "risk",
    "max_violations",
    "inequalities",
    "observables",
)
DEFAULT_RISK = 0.00135  # The chance that a Gaussian lies more than three deviations above its mean.
# Below this share of the scale, float64 cannot tell repeated readings apart.
_LEAST_NOISE = 1e-7
_Part = TypeVar("_Part")
_NEEDS = {"confidence": (), "lipschitz": ("lipschitz",), "bounded-noise": ("lipschitz", "noise_bound")}


def _axes(field: str, stated: Any) -> dict[str, Range | Choice]:
    axes = mapping(field, stated, '{"kp": Range(0, 20)}')
    for name, axis in axes.items():
        checked_name(f"A name in {field}", name)
        if not isinstance(axis, Range | Choice):
            raise InputError(f"{field}.{name} is {axis!r:.60}. Give Range(low, high) or Choice(values).")
    return axes


def checked_candidates(stated: Any) -> tuple[list[Setting], dict[str, Range | Choice]]:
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
        names: Of the parameters, the contexts and then the outputs, each element for itself.
        objectives: However many there are, as a list. They are the first of the outputs.
        stated_outputs: The objectives, the constraints and the observables, as they were given.
        sizes: By name, the size of each of those that has one.
        read_outputs: The outputs that no formula works out.
        states_rule: Whether the rule was given, or is the default.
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
        learn: Any = False,
        risk: Any = DEFAULT_RISK,
        max_violations: Any = None,
        inequalities: Any = (),
        observables: Any = (),
        *,
        earlier: "Specification | None" = None,
    ) -> None:
        """`earlier` is the specification that this one amends."""
        if (parameters is None) == (candidates is None):
            raise InputError("Give either parameters or candidates, to say which settings there are.")
        self.candidates: list[Setting] | None
        self.candidates, self.parameters = (
            (None, _axes("parameters", parameters)) if candidates is None else checked_candidates(candidates)
        )
        self.contexts = _axes("contexts", {} if contexts is None else contexts)
        self.objectives = _checked_objectives(objective)
        self.constraints = _each_a(Constraint, "constraints", constraints, "Constraint(name, at_most=...)")
        self.inequalities = _each_a(
            Inequality, "inequalities", inequalities, "Inequality({...}, at_most=...)"
        )
        named = listed("observables", () if observables is None else observables, "names")
        named = [Observable(each) if isinstance(each, str) else each for each in named]
        self.observables = _each_a(Observable, "observables", named, "a name, or Observable(name, size=...)")
        self.learn = values.flag("learn", learn)
        axes = [*self.parameters, *self.contexts]
        sized: list[Constraint | Observable] = [*self.constraints, *self.observables]
        self.stated_outputs = [*self.objectives, *sized]
        self.sizes = {each.name: each.size for each in sized if each.size}
        self._check_count(sum(each.size or 1 for each in sized))
        self.outputs = merge_outputs(self.stated_outputs, axes, self.learn)
        self.output_names = [output.name for output in self.outputs]
        self.names = [*axes, *self.output_names]
        self._check_names()
        self._check_noises()
        self.space: Space = Space(
            self.parameters,
            self.contexts,
            self.candidates,
            self.inequalities,
            earlier.space if earlier else None,
        )
        numeric = {axis.name: at for at, axis in enumerate(self.space.axes) if not axis.is_named}
        texts = {each.name: each.formula for each in self.objectives if each.formula}
        self.outputs = with_formulas(self.outputs, texts, numeric, len(axes))
        self.read_outputs = [output for output in self.outputs if output.formula is None]
        if not self.read_outputs:
            raise InputError("The objective is a formula, so nothing would be read. Add a constraint.")
        self.safe_seeds = self.checked_seeds(safe_seeds)
        self.states_rule = rule is not None
        self.rule = _checked_rule(rule if self.states_rule else self.default_rule)
        self.beta = self._checked_beta(beta)
        self.certificate = self._checked_certificate(certificate)
        self.seed = values.whole_number("seed", seed, 0, 2**63 - 1)
        self.risk = _checked_risk(risk)
        self.max_violations = _checked_budget(max_violations)

    @property
    def objective(self) -> Objective | list[Objective] | None:
        """As the constructor takes it."""
        return self.objectives if len(self.objectives) > 1 else next(iter(self.objectives), None)

    @property
    def default_rule(self) -> str:
        return default_rule(len(self.objectives) > 1 or bool(self.objectives and self.constraints))

    def _check_count(self, outputs: int) -> None:
        if outputs > MAX_OUTPUTS or not (self.objective or self.constraints):
            raise InputError(
                f"There are {outputs} outputs. Give an objective or a constraint, and no more than "
                f"{MAX_OUTPUTS} outputs."
            )

    def _check_names(self) -> None:
        axes = [*self.parameters, *self.contexts]
        if not self.parameters or len(axes) > _MAX_AXES:
            raise InputError(
                f"There are {len(self.parameters)} parameters. Give 1 to {_MAX_AXES}, with contexts."
            )
        self._check_count(len(self.outputs))
        for name, count in Counter([*self.names, *self.sizes]).items():
            if count > 1:
                raise InputError(f"{name} names two of the parameters, contexts and outputs. Rename one.")
            if "=" in name:
                raise InputError(f"The name {name!r} could not be told as name=value. Remove its = sign.")
        for name, axis in self.contexts.items():
            if isinstance(axis, Range) and axis.max_step is not None:
                raise InputError(f"contexts.{name} has a max_step, but the world sets a context. Remove it.")

    def _check_noises(self) -> None:
        for output in self.outputs:
            if output.noise_std and output.scale and output.noise_std < _LEAST_NOISE * output.scale:
                raise InputError(
                    f"The noise_std of {output.name} is too small beside its scale to compute with. Give 0 "
                    f"for exact readings, or at least {_LEAST_NOISE * output.scale:g}."
                )

    def _checked_beta(self, stated: Any) -> Any:
        learned = [output.name for output in self.outputs if output.learned]
        if isinstance(stated, TheoryWidth) and learned:
            remedy = "Drop learn" if self.learn else "State its noise_std and scale"
            raise InputError(
                f"beta is a TheoryWidth, which needs a fixed prior, but the prior of {learned[0]} is "
                f"learned. {remedy}, or leave beta out."
            )
        return stated if isinstance(stated, Width | Absent) else values.positive("beta", stated)

    @property
    def default_certificate(self) -> str:
        if any(each.noise_bound is not None for each in self.constraints):
            return "bounded-noise"
        return "lipschitz" if any(each.lipschitz is not None for each in self.constraints) else "confidence"

    def _checked_certificate(self, stated: Any) -> Any:
        if isinstance(stated, Certificate) and not stated.gated:
            raise InputError("certificate has no safety gate, which a Study needs. Leave it out.")
        if isinstance(stated, Certificate | Absent):
            return stated
        stated = self.default_certificate if stated is None else stated
        if not isinstance(stated, str) or stated not in _NEEDS:
            raise unknown_name("certificate", stated, _NEEDS)
        if _NEEDS[stated] and not self.constraints:
            raise InputError(f"The certificate {stated!r} needs a constraint. Add one, or leave it out.")
        for constraint in (each for whole in self.constraints for each in whole.elements()):
            for field in _NEEDS[stated]:
                if getattr(constraint, field) is None:
                    raise InputError(
                        f"The certificate {stated!r} needs the {field} of {constraint.name}. State it, or "
                        "use the certificate 'confidence'."
                    )
        return stated

    def checked_seeds(self, stated: Any) -> list[Setting]:
        seeds: list[Setting] = []
        for at, each in enumerate(listed("safe_seeds", () if stated is None else stated, "dicts")):
            if not (seeds or self.allows_seed(each)):
                self.space.require_feasible()  # The seed is not at fault if no other would do.
            with located(f"safe_seeds[{at}]"):
                seeds.append(self.checked_seed(each, at))
        return seeds

    def checked_seed(self, stated: Any, count: int = 0) -> Setting:
        """A seed to follow `count` others, as the space spells it. It may name any of the contexts."""
        if count >= _MAX_SEEDS:
            raise InputError(f"A study takes at most {_MAX_SEEDS:,} seeds. Give fewer.")
        space = self.space
        stated = by_name("parameter", mapping("The seed", stated, '{"kp": 4.0}'), space.names)
        axes = space.parameters + [axis for axis in space.contexts if axis.name in stated]
        row, seed = space.row(stated, axes, anywhere=True), {}
        for axis, value in zip(axes, row.tolist(), strict=True):
            seed[axis.name] = axis.decode(value)
            with about(axis.name):
                if axis.values and seed[axis.name] not in axis.values:
                    text = seed[axis.name] if axis.is_named else shown(value)
                    raise InputError(f"{axis.name} is {text}. Give one of {axis.values!r:.200}.")
                if not axis.low <= value <= axis.high:
                    raise axis.outside(value, "outside", "Move the seed, or widen the range.")
                if axis.integer and not value.is_integer():
                    raise InputError(f"{axis.name} is {shown(value, round(value))}. Give a whole number.")
        if broken := space.broken_inequality(row):
            raise InputError(
                f"{space.describe(row)} breaks an inequality ({broken}). Move the seed, or relax it."
            )
        if (
            self.candidates is not None
            and space.grid is not None
            and not space.among(space.grid, [row]).any()
        ):
            raise InputError(f"{space.describe(row)} is not among the candidates. Add it to them.")
        return seed

    def allows_seed(self, stated: Any) -> bool:
        try:
            self.checked_seed(stated)
        except InputError:
            return False
        return True

    def seed_row(self, seed: Setting) -> Row:
        """NaN stands for a context that the seed leaves open."""
        return np.array(
            [axis.encode(seed[axis.name]) if axis.name in seed else np.nan for axis in self.space.axes]
        )

    def to_json(self) -> dict[str, Any]:
        objectives = [_fields(each) for each in self.objectives]
        optional = {
            "learn": self.learn or None,
            "risk": None if self.risk == DEFAULT_RISK else self.risk,
            "max_violations": self.max_violations,
            "inequalities": [_fields(each) for each in self.inequalities] or None,
            "observables": [_fields(each) for each in self.observables] or None,
        }
        return {
            "parameters": None
            if self.candidates
            else {name: _fields(each) for name, each in self.parameters.items()},
            "candidates": self.candidates,
            "contexts": {name: _fields(each) for name, each in self.contexts.items()},
            "objective": objectives if len(objectives) > 1 else next(iter(objectives), None),
            "constraints": [_fields(each) for each in self.constraints],
            "safe_seeds": self.safe_seeds,
            "rule": encode_part(self.rule),
            "beta": encode(self.beta),
            "certificate": encode(self.certificate),
            "seed": self.seed,
        } | {name: value for name, value in optional.items() if value is not None}


def _each_a(kind: type[_Part], field: str, stated: Any, example: str) -> list[_Part]:
    parts = listed(field, stated or (), f"{kind.__name__} objects")
    for at, each in enumerate(parts):
        if not isinstance(each, kind):
            raise InputError(f"{field}[{at}] is {each!r:.60}. Give {example}.")
    return parts


def _checked_objectives(stated: Any) -> list[Objective]:
    example = "Objective(name, minimize=...)"
    if not isinstance(stated, Objective | list | tuple | None):
        raise InputError(f"objective is {stated!r:.60}. Give {example}, or a list of those.")
    objectives = _each_a(
        Objective, "objective", [stated] if isinstance(stated, Objective) else stated, example
    )
    if len(objectives) > MOST_OBJECTIVES:
        raise InputError(
            f"There are {len(objectives)} objectives. Give at most {MOST_OBJECTIVES}, and make the others "
            "constraints or observables."
        )
    return objectives


def _checked_risk(stated: Any) -> float:
    remedy = "Give a chance between 0 and 1, such as 0.01."
    risk = values.number("risk", stated, remedy)
    if not 0 < risk < 1:
        raise InputError(f"risk is {shown(risk)}. {remedy}")
    return risk


def _checked_budget(stated: Any) -> int | None:
    # TOML has no null, so a file lifts the budget with inf.
    if stated is None or (isinstance(stated, float) and stated == math.inf):
        return None
    return values.whole_number("max_violations", stated, 0, 10**6)


def _checked_rule(rule: Any) -> Any:
    if isinstance(rule, Absent):
        return rule
    if not find_rule(rule).gated if isinstance(rule, str) else isinstance(as_rule(rule), EIC):
        raise InputError("The rule eic has no safety gate, which a Study needs. Use another, such as vtl.")
    return rule


def _fields(stated: Any) -> dict[str, Any]:
    """The fields as JSON. Flags that a study of format 1 cannot hold are left out unless they are set."""
    is_formula = isinstance(stated, Inequality) and stated.formula is not None
    return {
        "formula" if is_formula and name == "coefficients" else name: encode(value)
        for name, value in vars(stated).items()
        if value is not None and (value or name not in ("integer", "periodic"))
    }

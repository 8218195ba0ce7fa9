"""What is read in each trial, and what is assumed about it."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from safebo import kernels
from safebo.errors import InputError, unknown_name
from safebo.formula import Formula, parse
from safebo.problem.elements import element_names, is_list, one_for_each
from safebo.problem.objects import Absent, encode
from safebo.problem.parameters import checked_limits
from safebo.problem.values import (
    by_name,
    checked_name,
    flag,
    located,
    mapping,
    not_negative,
    number,
    plain,
    positive,
    shown,
    whole_number,
)

KERNELS: dict[str, Callable[..., kernels.Kernel]] = {
    "matern52": kernels.Matern52,
    "matern32": kernels.Matern32,
    "matern12": kernels.Matern12,
    "rbf": kernels.RBF,
    "laplace": kernels.Laplace,
}
PerParameter = float | Mapping[str, float]
PerElement = float | Sequence[float | None] | None

MAX_OUTPUTS = 500
PER_ELEMENT = ("at_least", "at_most", "noise_std", "scale", "mean", "noise_bound")
"""The fields that may differ between the elements of an output that has a size."""
# TOML has no null, so a list spells a limit that one element lacks as an infinite one.
_NO_LIMIT = {"at_least": -math.inf, "at_most": math.inf}


def _per_parameter(field: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            name: positive(f"{field} for {name}", item) for name, item in mapping(field, value, "").items()
        }
    return None if value is None else positive(field, value)


@dataclass(frozen=True)
class _Modelled:
    name: str
    _: KW_ONLY
    noise_std: float | None = None
    scale: float | None = None
    lengthscale: PerParameter | None = None
    mean: float | None = None
    kernel: str | kernels.Kernel = "matern52"

    def __post_init__(self) -> None:
        name = checked_name("An output's name", self.name)
        noise_std = (
            None if self.noise_std is None else not_negative(f"The noise_std of {name}", self.noise_std)
        )
        scale = None if self.scale is None else positive(f"The scale of {name}", self.scale)
        vars(self).update(
            noise_std=noise_std,
            scale=scale,
            name=name,
            lengthscale=_per_parameter(f"The lengthscale of {name}", self.lengthscale),
            mean=None if self.mean is None else number(f"The mean of {name}", self.mean),
        )
        if not isinstance(self.kernel, kernels.Kernel | Absent):
            if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
                raise unknown_name("kernel", self.kernel, KERNELS)
        elif self.lengthscale is not None:
            raise InputError(f"{name} has a kernel object and a lengthscale. Put it in the kernel alone.")


@dataclass(frozen=True, kw_only=True)
class Objective(_Modelled):
    """An output to maximize, or to minimize.

    An output that states both `noise_std` and `scale` has that fixed prior. Any other has its prior learned,
    and what it states is a first guess.

    Attributes:
        noise_std: The standard deviation of a reading's noise; 0 for exact readings.
        scale: The prior standard deviation: how far the output may plausibly lie from `mean`.
        lengthscale: Over what distance the output changes by about its scale, in the parameters' units: a
            number, or a dict by parameter. By default a fifth of each range.
        mean: The prior mean. By default the first reading.
        kernel: "matern52", "matern32", "matern12", "rbf" or "laplace"; or a kernel object, which scale²
            multiplies.
        formula: Works the objective out from parameters, contexts and other outputs, so that it is not read.
            What is believed of it follows from those outputs, and it takes no prior of its own.
        worst: Among several objectives, the value beyond which this one is of no interest. The front's
            hypervolume is measured from there. By default it is chosen from the readings.
    """

    minimize: bool = False
    formula: str | None = None
    worst: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(minimize=flag(f"minimize of {self.name}", self.minimize))
        vars(self).update(
            worst=None if self.worst is None else number(f"The worst of {self.name}", self.worst)
        )
        if self.formula is None:
            return
        with located(f"The objective {self.name}"):
            parse(self.formula)
        for field in dataclasses.fields(_Modelled)[1:]:
            if encode(getattr(self, field.name)) != field.default:
                raise InputError(
                    f"{self.name} has a formula, and so no {field.name} of its own. State that for the "
                    "outputs that the formula uses."
                )


@dataclass(frozen=True, kw_only=True)
class _Sized(_Modelled):
    size: int | None = None

    def __post_init__(self) -> None:
        if self.size is None:
            self._check_single()
            return
        name = checked_name("An output's name", self.name)
        size = whole_number(f"The size of {name}", self.size, 1, MAX_OUTPUTS)
        lists = {
            field: one_for_each(f"The {field} of {name}", value, size)
            for field in PER_ELEMENT
            if is_list(value := getattr(self, field, None))
        }
        for field in lists.keys() & _NO_LIMIT:
            lists[field] = [
                None if np.array_equal(plain(each), _NO_LIMIT[field]) else each for each in lists[field]
            ]
        vars(self).update(lists, name=name, size=size)
        elements = self.elements()
        checked = {field: tuple(getattr(each, field) for each in elements) for field in lists}
        vars(self).update(vars(elements[0]) | checked, name=name, size=size)

    def _check_single(self) -> None:
        for field in PER_ELEMENT:
            if is_list(plain(getattr(self, field, None))):
                raise InputError(f"The {field} of {self.name} is a list. Give one number, or state its size.")
        super().__post_init__()

    def elements(self) -> list[Self]:
        """One without a size for each number that is read."""
        if self.size is None:
            return [self]
        lists = {field: value for field in PER_ELEMENT if is_list(value := getattr(self, field, None))}
        return [
            dataclasses.replace(self, name=name, size=None, **{key: lists[key][at] for key in lists})  # type: ignore[index]
            for at, name in enumerate(element_names(self.name, self.size))
        ]


@dataclass(frozen=True, kw_only=True)
class Observable(_Sized):
    """An output that is modelled and shown, and that a formula may use, but that has no limit.

    It takes a `size` as a `Constraint` does, and a prior as an `Objective` does.
    """


@dataclass(frozen=True, kw_only=True)
class Constraint(_Sized):
    """An output that must stay `at_least` and/or `at_most` some value. It is modelled as an `Objective` is.

    Attributes:
        size: It is this many outputs, read as one list and named `name[0]`, `name[1]`, ... The limits,
            `noise_std`, `scale`, `mean` and `noise_bound` are then each one number, or one for each element.
        mean: The prior mean. By default the limit, or the midpoint of two.
        lipschitz: The steepest slope along each parameter: a number, or a dict by parameter.
        noise_bound: The largest error that a reading can have.
    """

    at_least: PerElement = None
    at_most: PerElement = None
    lipschitz: PerParameter | None = None
    noise_bound: PerElement = None

    def _check_single(self) -> None:
        super()._check_single()
        at_least, at_most = checked_limits(f"The constraint {self.name}", self.at_least, self.at_most)
        bound = self.noise_bound
        vars(self).update(
            at_least=at_least,
            at_most=at_most,
            lipschitz=_per_parameter(f"The lipschitz of {self.name}", self.lipschitz),
            noise_bound=None if bound is None else not_negative(f"The noise_bound of {self.name}", bound),
        )


@dataclass(frozen=True)
class Output(_Modelled):
    """One number that is read or worked out, with every role that it has.

    Attributes:
        direction: 1 to maximize, -1 to minimize, and 0 if it is not an objective.
        sides: (sign, limit) for each limit, which is met where sign · (value - limit) >= 0.
        learned: Whether the prior is learned from the readings. If not, `noise_std` and `scale` are stated.
            For a formula, whether that of any output that it uses is.
        element_of: The name of the list that it is read in, if any.
        formula: What works it out, if it is not read. Its columns are the axes, and then the outputs.
    """

    learned: bool = False
    direction: int = 0
    sides: tuple[tuple[int, float], ...] = ()
    lipschitz: PerParameter | None = None
    noise_bound: float | None = None
    element_of: str | None = None
    formula: Formula | None = None

    def margin(self, lower: Any, upper: Any = None) -> Any:
        """How far a value, or all of an interval, lies inside the nearer limit; negative outside."""
        first, *others = (
            (lower - limit) if sign > 0 else (limit - (lower if upper is None else upper))
            for sign, limit in self.sides
        )
        return np.minimum(first, others[0]) if others else first

    def is_broken_by(self, reading: float | str | None) -> bool:
        """Whether a reading lies beyond a limit. It may be missing, or be "inf" as the log spells it."""
        return bool(self.sides and reading is not None and self.margin(float(reading)) < 0)

    @property
    def limit_text(self) -> str:
        return " and ".join(
            f"at {'least' if sign > 0 else 'most'} {shown(limit)}" for sign, limit in self.sides
        )


def margins(outputs: Sequence[Output], lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`Output.margin` by output and setting; infinite for an output without limits."""
    return np.array([
        each.margin(lower[at], upper[at]) if each.sides else np.full(lower.shape[1], np.inf)
        for at, each in enumerate(outputs)
    ])  # fmt: skip


def merge_outputs(
    stated_outputs: Sequence[Objective | Constraint | Observable], axes: Sequence[str], learn: bool = False
) -> tuple[Output, ...]:
    """One output per name or element, in the order given. `axes` names the parameters and contexts."""
    outputs: dict[str, dict[str, Any]] = {}
    for whole in stated_outputs:
        for stated in [whole] if isinstance(whole, Objective) else whole.elements():
            _merge(outputs, stated)
            if stated is not whole:
                outputs[stated.name]["element_of"] = whole.name
    for name, fields in outputs.items():
        fields["learned"] = learn or fields["noise_std"] is None or fields["scale"] is None
        for key in ("lengthscale", "lipschitz"):
            if isinstance(fields.get(key), Mapping):
                with located(f"The {key} of {name}"):
                    fields[key] = by_name("parameter", fields[key], axes)
    return tuple(Output(**fields) for fields in outputs.values())


def _merge(outputs: dict[str, dict[str, Any]], stated: Objective | Constraint | Observable) -> None:
    if isinstance(stated, Observable) and stated.name in outputs:
        raise InputError(f"{stated.name} is an output already, and so is modelled. Drop the observable.")
    fields = outputs.setdefault(stated.name, {})
    for field in dataclasses.fields(_Modelled):
        value, earlier = getattr(stated, field.name), fields.get(field.name, field.default)
        if earlier is field.default or encode(earlier) == field.default:
            fields[field.name] = value
        elif encode(value) not in (field.default, encode(earlier)):
            raise InputError(
                f"{stated.name} is one reading, but is given the {field.name} {earlier!r:.40} and also "
                f"{value!r:.40}. Make them equal."
            )
    if isinstance(stated, Objective):
        if "direction" in fields:
            raise InputError(f"Two objectives are named {stated.name}. Give each its own name.")
        fields["direction"] = -1 if stated.minimize else 1
    elif "sides" in fields:
        raise InputError(f"Two constraints are named {stated.name}. Give one, with at_least and at_most.")
    elif isinstance(stated, Constraint):
        sides = tuple(side for side in ((1, stated.at_least), (-1, stated.at_most)) if side[1] is not None)
        fields.update(sides=sides, lipschitz=stated.lipschitz, noise_bound=stated.noise_bound)


def with_formulas(
    outputs: Sequence[Output], texts: Mapping[str, str], axes: Mapping[str, int], first: int
) -> tuple[Output, ...]:
    """The outputs, of which some are worked out by these formulas.

    `axes` has the columns of the numeric parameters and contexts, and `first` is that of the first output.
    """
    columns: dict[str, Any] = dict(axes)
    places = {output.name: at for at, output in enumerate(outputs, first)}
    for output in outputs:
        if output.element_of is None and output.name not in texts:
            columns[output.name] = places[output.name]
    for name in dict.fromkeys(filter(None, (output.element_of for output in outputs))):
        size = sum(output.element_of == name for output in outputs)
        columns[name] = [places[each] for each in element_names(name, size)]

    def derived(output: Output) -> Output:
        if output.sides:
            raise InputError(
                f"{output.name} has a formula, and cannot also be a constraint. Limit the outputs that it "
                "uses or, if it uses only parameters, give an Inequality."
            )
        with located(f"The formula of {output.name}"):
            formula = Formula(texts[output.name], columns, "output or numeric parameter")
        learned = any(outputs[at - first].learned for at in formula.columns if at >= first)
        return dataclasses.replace(output, formula=formula, learned=learned)

    return tuple(derived(output) if output.name in texts else output for output in outputs)

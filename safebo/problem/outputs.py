"""What is read in each trial, and what is assumed about it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from safebo import kernels
from safebo.errors import InputError, unknown_name
from safebo.problem.objects import Absent, encode
from safebo.problem.values import checked_name, flag, mapping, number, positive

KERNELS: dict[str, Callable[..., kernels.Kernel]] = {
    "matern52": kernels.Matern52,
    "matern32": kernels.Matern32,
    "matern12": kernels.Matern12,
    "rbf": kernels.RBF,
    "laplace": kernels.Laplace,
}
PerParameter = float | Mapping[str, float]

# Below this share of the scale, float64 cannot tell repeated readings apart.
_LEAST_NOISE = 1e-7
_UNSTATED: Any = None
_MEANINGS = {
    "noise_std": "how much repeated readings scatter",
    "scale": "how far the output may plausibly lie from its prior mean",
}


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
    noise_std: float = _UNSTATED
    scale: float = _UNSTATED
    lengthscale: PerParameter | None = None
    mean: float | None = None
    kernel: str | kernels.Kernel = "matern52"

    def __post_init__(self) -> None:
        name = checked_name("An output's name", self.name)
        for field, meaning in _MEANINGS.items():
            if getattr(self, field) is None:
                raise InputError(f"{name} has no {field}. State {meaning}: safety rests on it.")
            vars(self)[field] = positive(f"The {field} of {name}", getattr(self, field))
        if self.noise_std < _LEAST_NOISE * self.scale:
            raise InputError(
                f"The noise_std of {name} is too small beside its scale to compute with. Raise it to at "
                f"least {_LEAST_NOISE * self.scale:g}."
            )
        vars(self).update(
            name=name,
            lengthscale=_per_parameter(f"The lengthscale of {name}", self.lengthscale),
            mean=self._optional("mean"),
        )
        if not isinstance(self.kernel, kernels.Kernel | Absent):
            if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
                raise unknown_name("kernel", self.kernel, KERNELS)
        elif self.lengthscale is not None:
            raise InputError(f"{name} has a kernel object and a lengthscale. Put it in the kernel alone.")

    def _optional(self, field: str) -> float | None:
        value = getattr(self, field)
        return None if value is None else number(f"The {field} of {self.name}", value)


@dataclass(frozen=True, kw_only=True)
class Objective(_Modelled):
    """The output to maximize, or to minimize.

    Attributes:
        noise_std: The standard deviation of a reading's noise. Required.
        scale: The prior standard deviation. Required.
        lengthscale: Over what distance the output changes by about its scale, in the parameters' units: a
            number, or a dict by parameter. By default a fifth of each range.
        mean: The prior mean. By default the first reading.
        kernel: "matern52", "matern32", "matern12", "rbf" or "laplace"; or a kernel object, which scale²
            multiplies.
    """

    minimize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(minimize=flag(f"minimize of {self.name}", self.minimize))


@dataclass(frozen=True, kw_only=True)
class Constraint(_Modelled):
    """An output that must stay `at_least` and/or `at_most` some value. It is modelled as an `Objective` is.

    Attributes:
        mean: The prior mean. By default the limit, or the midpoint of two.
        lipschitz: The steepest slope along each parameter: a number, or a dict by parameter.
        noise_bound: The largest error that a reading can have.
    """

    at_least: float | None = None
    at_most: float | None = None
    lipschitz: PerParameter | None = None
    noise_bound: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            {field: self._optional(field) for field in ("at_least", "at_most", "noise_bound")},
            lipschitz=_per_parameter(f"The lipschitz of {self.name}", self.lipschitz),
        )
        if self.at_least is None and self.at_most is None:
            raise InputError(f"The constraint {self.name} has no limit. Give at_least, at_most or both.")
        if self.at_least is not None and self.at_most is not None and self.at_least >= self.at_most:
            raise InputError(
                f"{self.name} has at_least {self.at_least:g} and at_most {self.at_most:g}. Give an at_least "
                "that is below at_most."
            )
        if self.noise_bound is not None and self.noise_bound < 0:
            raise InputError(f"The noise_bound of {self.name} is {self.noise_bound:g}. Give zero or more.")


@dataclass(frozen=True)
class Output(_Modelled):
    """One reading, with every role that it has.

    Attributes:
        direction: 1 to maximize, -1 to minimize, and 0 if it is not the objective.
        sides: (sign, limit) for each limit, which is met where sign · (value - limit) >= 0.
    """

    direction: int = 0
    sides: tuple[tuple[int, float], ...] = ()
    lipschitz: PerParameter | None = None
    noise_bound: float | None = None

    def margin(self, lower: Any, upper: Any = None) -> Any:
        """How far a value, or all of an interval, lies inside the nearer limit; negative outside."""
        first, *others = (
            (lower - limit) if sign > 0 else (limit - (lower if upper is None else upper))
            for sign, limit in self.sides
        )
        return np.minimum(first, others[0]) if others else first

    @property
    def limit_text(self) -> str:
        return " and ".join(f"at {'least' if sign > 0 else 'most'} {limit:g}" for sign, limit in self.sides)


def margins(outputs: Sequence[Output], lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`Output.margin` by output and setting; infinite for an output without limits."""
    return np.array([
        each.margin(lower[at], upper[at]) if each.sides else np.full(lower.shape[1], np.inf)
        for at, each in enumerate(outputs)
    ])  # fmt: skip


def merge_outputs(objective: Objective | None, constraints: Sequence[Constraint]) -> tuple[Output, ...]:
    """One output per name, the objective's first."""
    outputs: dict[str, dict[str, Any]] = {}
    for stated in [*([objective] if objective else []), *constraints]:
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
            fields["direction"] = -1 if stated.minimize else 1
        elif "sides" in fields:
            raise InputError(f"Two constraints are named {stated.name}. Give one, with at_least and at_most.")
        elif isinstance(stated, Constraint):
            sides = tuple(
                side for side in ((1, stated.at_least), (-1, stated.at_most)) if side[1] is not None
            )
            fields.update(sides=sides, lipschitz=stated.lipschitz, noise_bound=stated.noise_bound)
    return tuple(Output(**fields) for fields in outputs.values())

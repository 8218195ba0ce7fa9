"""What is read in each trial, and what is assumed about it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from safebo import kernels
from safebo.errors import InputError, unknown_name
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
    positive,
    shown,
)

KERNELS: dict[str, Callable[..., kernels.Kernel]] = {
    "matern52": kernels.Matern52,
    "matern32": kernels.Matern32,
    "matern12": kernels.Matern12,
    "rbf": kernels.RBF,
    "laplace": kernels.Laplace,
}
PerParameter = float | Mapping[str, float]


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
    """The output to maximize, or to minimize.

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
    """One reading, with every role that it has.

    Attributes:
        direction: 1 to maximize, -1 to minimize, and 0 if it is not the objective.
        sides: (sign, limit) for each limit, which is met where sign · (value - limit) >= 0.
        learned: Whether the prior is learned from the readings. If not, `noise_std` and `scale` are stated.
    """

    learned: bool = False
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
    objective: Objective | None, constraints: Sequence[Constraint], axes: Sequence[str], learn: bool = False
) -> tuple[Output, ...]:
    """One output per name, the objective's first. `axes` names the parameters and contexts."""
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
    for name, fields in outputs.items():
        fields["learned"] = learn or fields["noise_std"] is None or fields["scale"] is None
        for key in ("lengthscale", "lipschitz"):
            if isinstance(fields.get(key), Mapping):
                with located(f"The {key} of {name}"):
                    fields[key] = by_name("parameter", fields[key], axes)
    return tuple(Output(**fields) for fields in outputs.values())

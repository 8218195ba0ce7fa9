"""What a user states about a table's columns, turned into coordinates, priors and limits."""

import dataclasses
import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from safebo._tables import Table
from safebo.errors import InputError, unknown_name
from safebo.kernels import Categorical, Kernel, Restrict, Scaled
from safebo.model import Limit, Prior
from safebo.problem.outputs import KERNELS, Constraint, Objective, Output, merge_outputs
from safebo.problem.values import listed, mapping, number, refuse_unknown

_PRIOR_KEYS = ("name", "noise_std", "scale", "lengthscale", "mean", "kernel")
_DEFAULT_LENGTHSCALE = 0.2  # of each range
_DEFAULT_CORRELATION = 0.5


def checked_names(what: str, names: Any, known: Sequence[str] | None = None) -> list[str]:
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
    if not is_list or (known is None and not names):
        raise InputError(f'{what} must list column names, as in ["speed", "tool"], but is {names!r:.60}.')
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{what} lists {twice[0]!r} twice. Remove one.")
    refuse_unknown(f"parameter in {what}:", names, names if known is None else known)
    return list(names)


def checked_tables(what: str, stated: Any, keys: Sequence[str]) -> list[Mapping[str, Any]]:
    """One dict or a list of them, as a list."""
    tables = [stated] if isinstance(stated, Mapping) else listed(what, stated, "tables (in Python, dicts)")
    for table in tables:
        mapping(what, table, f"{{ {keys[0]} = ... }}")
        refuse_unknown(f"key in {what}:", table, keys)
    return tables


@dataclasses.dataclass(frozen=True)
class ParameterColumn:
    """A parameter's distinct values, in order. Numbers map to [0, 1], and categories to 0, 1, ..."""

    name: str
    levels: tuple[Any, ...]
    categorical: bool
    log: bool

    @classmethod
    def of(cls, table: Table, name: str, categorical: bool, log: bool) -> Self:
        cells: list[Any] = table.columns[name]
        if not categorical:
            table.refuse_stray_text(name, "list the column as categorical", units=True)
        categorical = categorical or name not in table.numeric
        if log and categorical:
            raise InputError(f"{name!r} is categorical, so it has no logarithm. Remove it from log.")
        if log and min(cells) <= 0:
            raise table.error(cells.index(min(cells)), name, "a log scale needs values above zero.")
        if name not in table.numeric:
            _refuse_near_twins(table, name)
        return cls(name, tuple(sorted(set(cells))), categorical, log)

    @property
    def _values(self) -> np.ndarray:
        return np.log10(self.levels) if self.log else np.array(self.levels)

    @property
    def span(self) -> float:
        return float(np.ptp(self._values)) or 1.0

    @property
    def coordinates(self) -> np.ndarray:
        if self.categorical:
            return np.arange(len(self.levels), dtype=float)
        return (self._values - self._values[0]) / self.span

    def find(self, value: Any) -> int:
        """The number of the level that a safe seed names."""
        if isinstance(self.levels[0], str):
            text = unicodedata.normalize("NFC", str(value))
            if text not in self.levels:
                raise unknown_name(f"{self.name} in a safe seed:", value, self.levels[:30])
            return self.levels.index(text)
        value = number(f"A safe seed's {self.name}", value)
        nearest = int(np.abs(np.array(self.levels) - value).argmin())
        if not math.isclose(self.levels[nearest], value, rel_tol=1e-9):
            raise InputError(
                f"No row has a safe seed's {self.name} = {value}. The nearest is {self.levels[nearest]}."
            )
        return nearest


def _refuse_near_twins(table: Table, name: str) -> None:
    """`Steel` and `steel` would be two categories, and split the repeats of one setting."""
    spellings: dict[str, str] = {}
    for row, cell in enumerate(map(str, table.columns[name])):
        plain = " ".join(unicodedata.normalize("NFKC", cell).split()).rstrip(".")
        # Short labels such as Co and CO do differ by case alone.
        first = spellings.setdefault(plain.casefold() if len(plain) > 3 else plain, cell)
        if first != cell:
            raise table.error(
                row, name, f"{cell!r} is also spelled {first!r}. Use one spelling, or distinct names."
            )


@dataclasses.dataclass(frozen=True)
class OutputColumn:
    """An output, with its column's heading and the correlation between settings in different categories."""

    name: str
    output: Output
    correlation: float

    @property
    def sign(self) -> int:
        """The model holds the column times this, since it always maximizes."""
        return self.output.direction or 1

    def limit(self, position: int) -> Limit | None:
        sides = {
            "at_least" if side == self.sign else "at_most": self.sign * at for side, at in self.output.sides
        }
        return Limit(position, **sides) if sides else None

    def prior(self, parameters: Sequence[ParameterColumn], spread: float, first: float) -> Prior:
        """`spread` is the deviation among repeats, and `first` the model's value at the safe seeds."""
        output = self.output
        noise_std = spread if output.noise_std is None else output.noise_std
        if output.scale is None:
            raise InputError(f"{self.name!r} needs a scale: how far it may stray from its prior mean.")
        if not noise_std:
            raise InputError(
                f"{self.name!r} needs a noise_std above zero, or repeated settings that show it."
            )
        limits = [self.sign * limit for _, limit in output.sides]
        mean = np.mean(limits or [first]) if output.mean is None else self.sign * output.mean
        return Prior(Scaled(self._kernel(parameters), output.scale**2), float(noise_std), float(mean))

    def _kernel(self, parameters: Sequence[ParameterColumn]) -> Kernel:
        kind, stated = self.output.kernel, self.output.lengthscale
        if not isinstance(kind, str):
            raise unknown_name("kernel", kind, KERNELS)
        numeric = {dim: each for dim, each in enumerate(parameters) if not each.categorical}
        labels = tuple(dim for dim in range(len(parameters)) if dim not in numeric)
        given: Any = (
            stated if isinstance(stated, Mapping) else {each.name: stated for each in numeric.values()}
        )
        refuse_unknown(
            f"key in the lengthscale of {self.name!r}:", given, [each.name for each in numeric.values()]
        )
        lengths = [
            given[each.name] / each.span if given.get(each.name) else _DEFAULT_LENGTHSCALE
            for each in numeric.values()
        ]
        factors = [Restrict(KERNELS[kind](np.array(lengths)), tuple(numeric))] if numeric else []
        factors += [Restrict(Categorical(self.correlation), labels)] if labels else []
        return factors[0] if len(factors) == 1 else factors[0] * factors[1]


def read_outputs(objective: Any, constraints: Any, parameters: Sequence[str]) -> list[OutputColumn]:
    """The objective first. Entries of one name are one output, so two constraints may each give one limit."""
    entries = checked_tables("objective", objective, (*_PRIOR_KEYS, "correlation", "minimize"))
    if len(entries) != 1:
        raise InputError(
            f"There must be one objective, but there are {len(entries)}. Make the others constraints."
        )
    limited = checked_tables("constraints", constraints, (*_PRIOR_KEYS, "correlation", "at_least", "at_most"))
    merged: dict[str, dict[str, Any]] = {}
    for entry in entries + limited:
        if not isinstance(name := entry.get("name"), str) or not name:
            raise InputError("The objective and each constraint need a name: that of their column.")
        if name in parameters:
            raise InputError(f"{name!r} is both a parameter and an output. Remove it from one.")
        for key, value in entry.items():
            if merged.setdefault(name, {}).setdefault(key, value) is not value and merged[name][key] != value:
                raise InputError(f"{name!r} has two values for {key}. State it once.")
    columns: list[OutputColumn] = []
    for name, stated in merged.items():
        # A heading may hold a line break, which an output's name may not.
        prior: dict[str, Any] = {key: stated[key] for key in _PRIOR_KEYS if key in stated}
        prior["name"] = " ".join(name.split())
        limits: dict[str, Any] = {side: stated.get(side) for side in ("at_least", "at_most")}
        aims = [] if columns else [Objective(**prior, minimize=stated.get("minimize", False))]
        bounds = [Constraint(**prior, **limits)] if any(each["name"] == name for each in limited) else []
        (output,) = merge_outputs([*aims, *bounds], parameters)
        correlation = _DEFAULT_CORRELATION if stated.get("correlation") is None else stated["correlation"]
        columns.append(OutputColumn(name, output, number(f"The correlation of {name}", correlation)))
    return columns

"""What a user states about a table's columns: checked, and turned into coordinates, priors and limits."""

import dataclasses
import math
import numbers
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from safebo._tables import Table
from safebo.errors import InputError, unknown_name
from safebo.kernels import RBF, Categorical, Kernel, Matern12, Matern32, Matern52, Restrict, Scaled
from safebo.model import Limit, Prior

_KERNELS: dict[str, Callable[[np.ndarray], Kernel]] = {
    "matern52": Matern52,
    "matern32": Matern32,
    "matern12": Matern12,
    "rbf": RBF,
}
_PRIOR_KEYS = ("name", "noise_std", "scale", "lengthscale", "mean", "kernel", "correlation")
_DEFAULT_LENGTHSCALE = 0.2  # of each range


def checked_number(what: str, value: Any, positive: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not abs(value) < 1e150:  # type: ignore[operator]
        raise InputError(f"{what} must be a finite number, without quotes, but is {value!r:.60}.")
    if positive and float(value) <= 0:
        raise InputError(f"{what} must be above zero, but is {value}.")
    return float(value)


def checked_names(what: str, names: Any, known: Sequence[str] | None = None) -> list[str]:
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
    if not is_list or (known is None and not names):
        raise InputError(f'{what} must list column names, as in ["speed", "tool"], but is {names!r:.60}.')
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{what} lists {name!r} twice. Remove one.")
        if known is not None and name not in known:
            raise unknown_name(f"parameter in {what}:", name, known)
    return list(names)


def checked_tables(what: str, tables: Any, keys: Sequence[str]) -> list[Mapping[str, Any]]:
    tables = [tables] if isinstance(tables, Mapping) else tables
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        raise InputError(
            f"{what} takes tables (in Python, dicts) of {', '.join(keys)}, but is {tables!r:.60}."
        )
    for table in tables:
        for key in table:
            if key not in keys:
                raise unknown_name(f"key in {what}:", key, keys)
    return list(tables)


@dataclasses.dataclass(frozen=True)
class Axis:
    """One parameter, with its distinct values in order. Numbers map to [0, 1], and categories to 0, 1, ..."""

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
        value = checked_number(f"A safe seed's {self.name}", value)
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
class Output:
    """One measured column. The model holds `sign` times its value, since it always maximizes."""

    name: str
    stated: Mapping[str, Any]

    def _number(self, key: str, positive: bool = False) -> float | None:
        value = self.stated.get(key)
        return None if value is None else checked_number(f"{key} of {self.name!r}", value, positive)

    @property
    def sign(self) -> int:
        minimize = self.stated.get("minimize", False)
        if not isinstance(minimize, bool):
            raise InputError(f"minimize must be true or false, without quotes, but is {minimize!r:.60}.")
        return -1 if minimize else 1

    def allows(self, value: float) -> bool:
        low, high = self._number("at_least"), self._number("at_most")
        return (low is None or low <= value) and (high is None or value <= high)

    def _bounds(self) -> list[float | None]:
        low, high = self._number("at_least"), self._number("at_most")
        if low is not None and high is not None and low >= high:
            raise InputError(f"at_least of {self.name!r} must be below its at_most. Swap them.")
        return [None if bound is None else self.sign * bound for bound in (low, high)[:: self.sign]]

    def limit(self, number: int) -> Limit | None:
        return None if self._bounds() == [None, None] else Limit(number, *self._bounds())

    def prior(self, axes: Sequence[Axis], spread: float, first: float) -> Prior:
        """`spread` is the deviation among repeats, and `first` the model's value at the safe seeds."""
        scale, noise_std = self._number("scale", True), self._number("noise_std", True) or spread
        if scale is None:
            raise InputError(f"{self.name!r} needs a scale: how far it may stray from its prior mean.")
        if not noise_std:
            raise InputError(f"{self.name!r} needs a noise_std, since no repeated setting shows its noise.")
        mean, bounds = self._number("mean"), [bound for bound in self._bounds() if bound is not None]
        mean = np.mean(bounds or [first]) if mean is None else self.sign * mean  # type: ignore[assignment]
        return Prior(Scaled(self._kernel(axes), scale**2), float(noise_std), float(mean))  # type: ignore[arg-type]

    def _kernel(self, axes: Sequence[Axis]) -> Kernel:
        kind, correlation = self.stated.get("kernel", "matern52"), self._number("correlation")
        if not isinstance(kind, str) or kind not in _KERNELS:
            raise unknown_name("kernel", kind, _KERNELS)
        numeric = tuple(dim for dim, axis in enumerate(axes) if not axis.categorical)
        labels = tuple(dim for dim, axis in enumerate(axes) if axis.categorical)
        lengthscales = self._lengthscales([axes[dim] for dim in numeric])
        factors = [Restrict(_KERNELS[kind](lengthscales), numeric)] if numeric else []
        factors += (
            [Restrict(Categorical(0.5 if correlation is None else correlation), labels)] if labels else []
        )
        return factors[0] if len(factors) == 1 else factors[0] * factors[1]

    def _lengthscales(self, axes: Sequence[Axis]) -> np.ndarray:
        stated, names = self.stated.get("lengthscale", {}), [axis.name for axis in axes]
        if not isinstance(stated, Mapping):
            stated = dict.fromkeys(names, stated)
        checked_tables(f"the lengthscale of {self.name!r}", stated, names)
        return np.array(
            [
                checked_number(f"A lengthscale of {self.name!r}", stated[axis.name], True) / axis.span
                if axis.name in stated
                else _DEFAULT_LENGTHSCALE
                for axis in axes
            ]
        )


def read_outputs(objective: Any, constraints: Any, parameters: Sequence[str]) -> list[Output]:
    """The objective first. Entries of one name are one output."""
    entries = checked_tables("objective", objective, (*_PRIOR_KEYS, "minimize"))
    if len(entries) != 1:
        raise InputError(
            f"There must be one objective, but there are {len(entries)}. Make the others constraints."
        )
    for constraint in checked_tables("constraints", constraints, (*_PRIOR_KEYS, "at_least", "at_most")):
        if constraint.get("at_least") is None and constraint.get("at_most") is None:
            raise InputError(f"The constraint on {constraint.get('name')!r} needs at_least, at_most or both.")
        entries.append(constraint)
    merged: dict[str, dict[str, Any]] = {}
    for entry in entries:
        name = entry.get("name")
        if not isinstance(name, str) or not name:
            raise InputError("The objective and each constraint need a name: that of their column.")
        if name in parameters:
            raise InputError(f"{name!r} is both a parameter and an output. Remove it from one.")
        for key, value in entry.items():
            if merged.setdefault(name, {}).setdefault(key, value) is not value and merged[name][key] != value:
                raise InputError(f"{name!r} has two values for {key}. State it once.")
    return [Output(name, stated) for name, stated in merged.items()]

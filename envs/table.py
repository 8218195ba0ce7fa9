"""Any CSV of settings and measured outputs as a benchmark.

The domain is the table's distinct settings, and the truth at each is the mean of its rows. A reading is
that truth plus Gaussian noise.
"""

import hashlib
import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from safebo._tables import Column, Table, read_table, read_toml
from safebo.domains import Finite
from safebo.envs.table_spec import OutputColumn, ParameterColumn, checked_names, checked_tables, read_outputs
from safebo.errors import InputError, unknown_name
from safebo.lipschitz import Lipschitz
from safebo.model import Model
from safebo.problem.values import positive, shown
from safebo.tasks import Task, World
from safebo.tuner import Axes, Dimension

__all__ = ["TableTask", "load_table_task", "table_task"]

_MOST_FOR_LIPSCHITZ = 5000  # The steepest slope takes all pairs of settings.


class TableTask(Task):
    """A task made from a table.

    Attributes:
        outputs: The columns that the model's outputs stand for, in order. One that is minimized is negated.
        data_digest: The SHA-256 of the CSV file.
    """

    outputs: tuple[str, ...] = eqx.field(static=True, kw_only=True)
    data_digest: str = eqx.field(static=True, kw_only=True)
    _axes: tuple[ParameterColumn, ...] = eqx.field(static=True, kw_only=True)

    @property
    def axes(self) -> Axes:
        levels = [(column.coordinates, column.categorical) for column in self._axes]
        return Axes([Dimension(each[0], each[-1], levels=each, named=named) for each, named in levels])

    def setting(self, point: ArrayLike) -> dict[str, float | str]:
        """A point of the domain, such as a run's last recommendation, in the table's own terms."""
        point = np.asarray(point, float)
        if point.shape != (len(self._axes),) or not np.isfinite(point).all():
            raise InputError(f"Give one point of {len(self._axes)} finite coordinates, not {point!r:.60}.")
        return {
            axis.name: axis.levels[np.abs(axis.coordinates - coordinate).argmin()]
            for axis, coordinate in zip(self._axes, point, strict=True)
        }


def table_task(
    csv: str | os.PathLike[str],
    *,
    parameters: Sequence[str],
    objective: Mapping[str, Any],
    constraints: Sequence[Mapping[str, Any]] = (),
    safe_seeds: Sequence[Mapping[str, float | str]] = (),
    categorical: Sequence[str] = (),
    log: Sequence[str] = (),
    rounds: int = 100,
    beta: float = 3.0,
    seed_readings: int = 1,
) -> TableTask:
    """A benchmark from a CSV file. Columns that are not named here are ignored.

    Args:
        csv: The file's path.
        parameters: The columns that make up a setting. A column with text in it is categorical.
        objective: `name` and `scale`, and optionally `minimize`, `noise_std`, `lengthscale`, `mean`,
            `kernel` and `correlation`. `noise_std` may be left out only where settings repeat.
        constraints: The same, with `at_least`, `at_most` or both in place of `minimize`.
        safe_seeds: Rows of the table that are known to be safe, each with a value for every parameter.
        categorical: Parameters whose numbers are only labels.
        log: Parameters that are modelled on a logarithmic scale.
        rounds: How many rounds a run lasts.
        beta: The width of the confidence bounds.
        seed_readings: How often each safe seed is read before the first round.
    """
    if not isinstance(csv, str | os.PathLike):
        raise InputError(f"csv must be the path of a CSV file, but is {csv!r:.60}.")
    parameters = checked_names("parameters", parameters)
    categorical, log = (
        checked_names("categorical", categorical, parameters),
        checked_names("log", log, parameters),
    )
    outputs = read_outputs(objective, constraints, parameters)
    columns = [Column(name, "auto") for name in parameters] + [Column(output.name) for output in outputs]
    table = read_table(csv, columns)
    for text in table.warnings:
        warnings.warn(text, stacklevel=2)
    if not table.rows:
        raise InputError(f"{table.source} has a header but no rows. Add the measurements.")
    axes = tuple(ParameterColumn.of(table, name, name in categorical, name in log) for name in parameters)
    codes, truth, spreads = _merge_repeats(table, axes, outputs)
    points = np.column_stack([axis.coordinates[column] for axis, column in zip(axes, codes.T, strict=True)])
    seeds = _find_seeds(safe_seeds, axes, codes, truth, outputs)
    truth = truth * [output.sign for output in outputs]
    priors = [
        output.prior(axes, spread, first=truth[seeds or [0], number].mean())
        for number, (output, spread) in enumerate(zip(outputs, spreads, strict=True))
    ]
    limits = [limit for number, output in enumerate(outputs) if (limit := output.limit(number))]
    return TableTask(
        Finite(points),
        Model(priors, limits),
        World(truth, points[seeds]),  # type: ignore[arg-type]
        rounds=rounds,
        beta=positive("beta", beta),
        seed_readings=seed_readings,
        lipschitz=_steepest_slopes(points, truth),
        outputs=tuple(output.name for output in outputs),
        data_digest=hashlib.sha256(Path(csv).read_bytes()).hexdigest(),
        _axes=axes,
    )


def load_table_task(path: str | os.PathLike[str], **overrides: Any) -> TableTask:
    """`table_task` with the arguments in a TOML file, whose `csv` is relative to that file."""
    arguments = read_toml(path, exact_text=True)
    if isinstance(arguments.get("csv"), str):
        arguments["csv"] = Path(path).parent / os.path.expanduser(arguments["csv"])
    arguments |= overrides
    known = inspect.signature(table_task).parameters
    try:
        for name in arguments:
            if name not in known:
                raise unknown_name("key", name, known)
        for name, parameter in known.items():
            if parameter.default is parameter.empty and name not in arguments:
                remedy = "Add it above the first [table]" + ", or give --set csv=PATH" * (name == "csv")
                raise InputError(
                    f"`{name}` is missing. {'Add [objective]' if name == 'objective' else remedy}."
                )
        return table_task(**arguments)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _merge_repeats(
    table: Table, axes: Sequence[ParameterColumn], outputs: Sequence[OutputColumn]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct settings as level numbers, their mean outputs, and the pooled deviation among repeats."""
    rows = np.column_stack([np.searchsorted(axis.levels, table.columns[axis.name]) for axis in axes])  # type: ignore[arg-type]
    codes, groups, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    groups = groups.ravel()
    values = np.column_stack([np.array(table.columns[output.name], float) for output in outputs])
    # Summed as offsets from one of the rows, so that equal repeats have exactly their own mean.
    base = np.zeros((len(codes), len(outputs)))
    base[groups] = values
    offsets = np.column_stack([np.bincount(groups, column) for column in (values - base[groups]).T])
    means = base + offsets / counts[:, None]
    spreads = np.sqrt(((values - means[groups]) ** 2).sum(axis=0) / max(len(rows) - len(codes), 1))
    return codes, means, spreads


def _find_seeds(
    seeds: Any,
    axes: Sequence[ParameterColumn],
    codes: np.ndarray,
    truth: np.ndarray,
    outputs: Sequence[OutputColumn],
) -> list[int]:
    names, found = [axis.name for axis in axes], []
    for number, seed in enumerate(checked_tables("safe_seeds", seeds, names), start=1):
        if missing := [name for name in names if name not in seed]:
            raise InputError(f"Safe seed {number} lacks {', '.join(missing)}. Give every parameter.")
        (rows,) = (codes == [axis.find(seed[axis.name]) for axis in axes]).all(axis=1).nonzero()
        if not len(rows):
            raise InputError(f"Safe seed {number} is not a row of the table. Copy the setting of a safe row.")
        for column, value in zip(outputs, truth[rows[0]], strict=True):
            if column.output.sides and column.output.margin(value) < 0:
                raise InputError(
                    f"Safe seed {number} is not safe: the table has {column.name} = {shown(value)} there. "
                    "Choose a safer seed, or change the limit."
                )
        found.append(int(rows[0]))
    if not found and any(output.limit(0) for output in outputs):
        raise InputError("No setting is known to be safe. Add safe_seeds: at least one safe row's setting.")
    return sorted(set(found))


def _steepest_slopes(points: np.ndarray, truth: np.ndarray) -> Lipschitz | None:
    """Each output's true Lipschitz constant in the L1 distance, for the oracle baselines."""
    if len(points) > _MOST_FOR_LIPSCHITZ:
        return None
    slopes = np.full(truth.shape[1], 1e-12)
    for row in range(1, len(points)):
        distances = np.abs(points[:row] - points[row]).sum(axis=1, keepdims=True)
        slopes = np.maximum(
            slopes, (np.abs(truth[:row] - truth[row]) / np.maximum(distances, 1e-12)).max(axis=0)
        )
    return Lipschitz(slopes)

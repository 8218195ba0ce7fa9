"""The runs of a sweep, stacked by rule, and their summaries."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from safebo._pytrees import replace
from safebo._tables import write_table
from safebo.errors import InputError, unknown_name
from safebo.experiments.run import Picture, Run
from safebo.optimizer import Status

COLUMNS = (
    "task",
    "rule",
    "seed",
    "rounds",
    "final_regret",
    "mean_regret",
    "violations",
    "status",
    "unsafe_recommendations",
    "crossed_rounds",
    "final_safe_size",
)
_AVERAGED_OUTCOMES = ("harm", "gain", "final_value", "cumulative_regret", "max_depth")
STUCK = {
    "nothing_certified": (
        "no other point could be certified. The points lie too far apart for the prior, or the seed's margin "
        "is too small for its noise. Try a finer grid, a longer lengthscale, a smaller beta or, with learned "
        "priors, a larger risk."
    ),
    "rule_stayed": "the rule preferred it to the other points that the gate allowed.",
}


@dataclasses.dataclass(frozen=True)
class Part:
    """Some runs of one rule, in NumPy, stacked along a first axis. Few seeds keep their picture.

    Attributes:
        changes: How the method differs from its rule under the task's settings; None if that was not stored.
        trips: For each seed whose simulator tripped, the cause of the first trip.
    """

    rule: str
    seeds: np.ndarray
    runs: Run
    pictures: dict[int, Picture]
    environment: dict[str, Any]
    changes: str | None = None
    trips: dict[int, str] = dataclasses.field(default_factory=dict)


def _with_the_same_fields(runs: Sequence[Run]) -> list[Run]:
    """Runs that an earlier release stored lack some arrays. Beside newer runs, they get NaN or False."""
    filled = []
    for run in runs:
        blanks = {}
        for field in dataclasses.fields(Run):
            others = (getattr(other, field.name) for other in runs)
            like = next((array for array in others if array is not None), None)
            if like is not None and getattr(run, field.name) is None:
                blank = False if like.dtype == bool else np.nan
                blanks[field.name] = np.full((len(run.status), *like.shape[1:]), blank, like.dtype)
        if "could_leave" in blanks:
            blanks["could_leave"] = _could_leave(run)
        filled.append(replace(run, **blanks))
    return filled


def _could_leave(runs: Run) -> Any:
    return runs.safe_size[:, -1] > runs.seeds.shape[1] if runs.could_leave is None else runs.could_leave


def _why_stuck(runs: Run) -> list[str]:
    """For each run that queried nothing but its seeds, a key of `STUCK`; and blank for the others."""
    stayed: Any = np.isnan(runs.queries).any(axis=-1)
    for seed in np.moveaxis(np.asarray(runs.seeds), 1, 0):
        stayed |= (runs.queries == seed[:, None, None]).all(axis=-1)
    is_stuck = stayed.all(axis=(1, 2)) & (runs.status == Status.OK)
    return np.where(is_stuck, np.where(_could_leave(runs), "rule_stayed", "nothing_certified"), "").tolist()


def join(parts: Sequence[Part], wanted: Iterable[int] | None = None) -> Part:
    """One rule's parts as one, in order of seed, with each seed once."""
    seeds, rows = np.unique(np.concatenate([part.seeds for part in parts]), return_index=True)
    if wanted is not None:
        kept = np.isin(seeds, list(wanted))
        seeds, rows = seeds[kept], rows[kept]
    alike = _with_the_same_fields([part.runs for part in parts])
    runs = jax.tree.map(lambda *arrays: np.concatenate(arrays)[rows], *alike)
    pictures = {seed: picture for part in parts for seed, picture in part.pictures.items() if seed in seeds}
    trips = {seed: cause for part in parts for seed, cause in part.trips.items() if seed in seeds}
    changes = next((part.changes for part in parts if part.changes is not None), None)
    return Part(
        parts[0].rule, seeds, runs, pictures, parts[0].environment, changes, dict(sorted(trips.items()))
    )


def mean_and_error(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Along the first axis, leaving out NaN. The mean of nothing, and the error of one value, are NaN."""
    values = np.asarray(values, float)
    known = ~np.isnan(values)
    count = known.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values.sum(axis=0, where=known) / count
        variance = ((values - mean) ** 2).sum(axis=0, where=known) / (count - 1)
        return mean, np.sqrt(variance / count)


def data_frame(rows: list[dict[str, Any]]) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise InputError("A data frame needs pandas. Run: pip install pandas") from error
    return pandas.DataFrame(rows)


class Results:
    """What `sweep` and `load_results` return.

    `results[rule]` is a `Run` of NumPy arrays with one more axis in front, over `results.seeds[rule]`:
    `results["vtl"].regret` has shape (seeds, rounds).

    Attributes:
        task: The task's name.
        rules: The rules' names.
        seeds: For each rule, its seeds in rising order.
        settings: The settings that all runs share.
        problem: The task's objective, limits and references, which figures need.
        environments: The versions and devices that computed the runs, each combination once.
    """

    def __init__(
        self, settings: Mapping[str, Any], problem: Mapping[str, Any], parts: Iterable[Part]
    ) -> None:
        by_rule: dict[str, list[Part]] = collections.defaultdict(list)
        self.environments: list[dict[str, Any]] = []
        for part in parts:
            if len(part.seeds):
                by_rule[part.rule].append(part)
                if part.environment not in self.environments:
                    self.environments.append(part.environment)
        self._parts = {rule: join(found) for rule, found in by_rule.items()}
        self.settings, self.problem = dict(settings), dict(problem)
        self.task: str = settings["task"]
        self.rules = tuple(self._parts)
        self.seeds = {rule: part.seeds for rule, part in self._parts.items()}

    def _part(self, rule: str) -> Part:
        if rule not in self._parts:
            raise unknown_name("rule", rule, self.rules)
        return self._parts[rule]

    def __getitem__(self, rule: str) -> Run:
        return self._part(rule).runs

    def __iter__(self) -> Iterator[str]:
        return iter(self.rules)

    def __repr__(self) -> str:
        counts = ", ".join(f"{rule}: {len(seeds)} seeds" for rule, seeds in self.seeds.items())
        return f"<Results of {self.task}, {self.settings['rounds']} rounds; {counts or 'no runs'}>"

    def _first_pictured(self, rule: str) -> int | None:
        return min(self._part(rule).pictures, default=None)

    def run(self, rule: str, seed: int | None = None) -> Run:
        """One run, by default the first. It has its picture if the sweep kept that."""
        part = self._part(rule)
        seed = int(min(part.pictures or part.seeds)) if seed is None else seed
        if seed not in part.seeds:
            raise InputError(f"Rule {rule!r} has no run with seed {seed}. `results.seeds` lists them.")
        row = np.searchsorted(part.seeds, seed)
        return replace(jax.tree.map(lambda array: array[row], part.runs), picture=part.pictures.get(seed))

    def changes(self, rule: str) -> str:
        """What a method changed from its rule under the task's own settings, such as "beta=2"; or blank."""
        changes, certificate = self._part(rule).changes, self.settings.get("certificate", "default")
        if changes is None:  # An earlier release stored these runs.
            return "" if certificate == "default" else f"certificate={certificate.split()[0]}"
        return changes

    def trips(self, rule: str) -> dict[int, str]:
        """For each seed whose simulator tripped, the cause of its first trip."""
        return dict(self._part(rule).trips)

    def _column_name(self, rule: str, name: str) -> str:
        """A task's metric keeps its name, even where a later release has added a column of that name."""
        return f"run_{name}" if name in self[rule].metrics else name

    def _metrics(self, rule: str) -> dict[str, Any]:
        metrics = self[rule].metrics.items()
        return {f"metric_{name}" if name in COLUMNS else name: values[:, -1] for name, values in metrics}

    def _outcomes(self, rule: str) -> dict[str, Any]:
        """The columns that follow the task's metrics."""
        runs, objective = self[rule], self.problem["objective"]
        unknown, none = np.full(len(runs.status), np.nan), np.zeros(len(runs.status), int)
        counted = slice(min(self.problem.get("harm_from", 0), self.settings["rounds"] - 1), None)
        values = None if objective is None else runs.recommended_values
        return {
            "changes": [self.changes(rule)] * len(runs.status),
            "harm": runs.violated[:, counted].mean(axis=(1, 2)),
            "gain": runs.gain[:, -1],
            "final_unsafe": runs.unsafe_recommendation[:, -1].astype(int),
            "final_value": unknown if values is None else values[:, -1, objective],
            "cumulative_regret": runs.cumulative_regret[:, -1],
            "max_depth": unknown if runs.depth is None else np.fmax.reduce(runs.depth, axis=(1, 2)),
            "trips": none if runs.tripped is None else runs.tripped.sum(axis=(1, 2)),
            "change_alarms": none if runs.changed is None else runs.changed.sum(axis=1),
            "stuck": _why_stuck(runs),
        }

    def _columns(self, rule: str) -> dict[str, Any]:
        runs = self[rule]
        count = len(runs.status)
        columns: dict[str, Any] = {
            "task": [self.task] * count,
            "rule": [rule] * count,
            "seed": self.seeds[rule],
            "rounds": [self.settings["rounds"]] * count,
            "final_regret": runs.regret[:, -1],
            "mean_regret": mean_and_error(runs.regret.T)[0],
            "violations": runs.violated.sum(axis=(1, 2)),
            "status": [Status(status).name.lower() for status in runs.status.tolist()],
            "unsafe_recommendations": runs.unsafe_recommendation.sum(axis=1),
            "crossed_rounds": runs.crossed.sum(axis=1),
            "final_safe_size": runs.safe_size[:, -1],
            **self._metrics(rule),
            **{self._column_name(rule, name): values for name, values in self._outcomes(rule).items()},
        }
        return {name: np.asarray(values).tolist() for name, values in columns.items()}

    def summary(self) -> list[dict[str, Any]]:
        """One row per rule and seed, as in summary.csv. The task's metrics are those of the last round."""
        tables = map(self._columns, self.rules)
        return [
            dict(zip(table, row, strict=True))
            for table in tables
            for row in zip(*table.values(), strict=True)
        ]

    def to_frame(self) -> Any:
        """`summary()` as a pandas data frame."""
        return data_frame(self.summary())

    def overview(self) -> list[dict[str, Any]]:
        """One row per rule: means over seeds with their standard errors, and totals of what went wrong."""
        rows = []
        for rule in self.rules:
            table = self._columns(rule)
            row: dict[str, Any] = {"rule": rule, "seeds": len(table["seed"])}
            outcomes = (self._column_name(rule, name) for name in _AVERAGED_OUTCOMES)
            for name in ("final_regret", "mean_regret", "final_safe_size", *self._metrics(rule), *outcomes):
                row[name], row[f"{name}_error"] = map(float, mean_and_error(table[name]))
            row["violations"] = sum(table["violations"])
            row["violating_runs"] = sum(map(bool, table["violations"]))
            row["unsafe_final_recommendations"] = int(self[rule].unsafe_recommendation[:, -1].sum())
            row["crossed_runs"] = sum(map(bool, table["crossed_rounds"]))
            row["statuses"] = dict(collections.Counter(table["status"]))
            added = {
                "changes": self.changes(rule),
                "trips": sum(table[self._column_name(rule, "trips")]),
                "stuck": dict(collections.Counter(filter(None, _why_stuck(self[rule])))),
            }
            rows.append(row | {self._column_name(rule, name): value for name, value in added.items()})
        return rows

    def write_summary(self, path: str | os.PathLike[str]) -> None:
        """Write `summary()` as CSV. A value that does not exist is a blank."""
        rows = self.summary()
        cells = [[None if value != value else value for value in row.values()] for row in rows]
        write_table(path, list(rows[0]) if rows else COLUMNS, cells)

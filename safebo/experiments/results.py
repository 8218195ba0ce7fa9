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
from safebo.experiments.driver import Picture, Run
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


@dataclasses.dataclass(frozen=True)
class Part:
    """Some runs of one rule, in NumPy, stacked along a first axis. Few seeds keep their picture."""

    rule: str
    seeds: np.ndarray
    runs: Run
    pictures: dict[int, Picture]
    environment: dict[str, Any]


def join(parts: Sequence[Part], wanted: Iterable[int] | None = None) -> Part:
    """One rule's parts as one, in order of seed, with each seed once."""
    seeds, rows = np.unique(np.concatenate([part.seeds for part in parts]), return_index=True)
    if wanted is not None:
        kept = np.isin(seeds, list(wanted))
        seeds, rows = seeds[kept], rows[kept]
    runs = jax.tree.map(lambda *arrays: np.concatenate(arrays)[rows], *(part.runs for part in parts))
    pictures = {seed: picture for part in parts for seed, picture in part.pictures.items() if seed in seeds}
    return Part(parts[0].rule, seeds, runs, pictures, parts[0].environment)


def mean_and_error(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Along the first axis, leaving out NaN. The mean of nothing, and the error of one value, are NaN."""
    values = np.asarray(values, float)
    known = ~np.isnan(values)
    count = known.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values.sum(axis=0, where=known) / count
        variance = ((values - mean) ** 2).sum(axis=0, where=known) / (count - 1)
        return mean, np.sqrt(variance / count)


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

    def run(self, rule: str, seed: int | None = None) -> Run:
        """One run, by default the first. It has its picture if the sweep kept that."""
        part = self._part(rule)
        seed = int(min(part.pictures or part.seeds)) if seed is None else seed
        if seed not in part.seeds:
            raise InputError(f"Rule {rule!r} has no run with seed {seed}. `results.seeds` lists them.")
        row = np.searchsorted(part.seeds, seed)
        return replace(jax.tree.map(lambda array: array[row], part.runs), picture=part.pictures.get(seed))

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
        }
        for name, values in runs.metrics.items():
            columns[f"metric_{name}" if name in COLUMNS else name] = values[:, -1]
        return {name: np.asarray(values).tolist() for name, values in columns.items()}

    def summary(self) -> list[dict[str, Any]]:
        """One row per rule and seed, as in summary.csv. The task's own metrics follow, at the last round."""
        tables = map(self._columns, self.rules)
        return [
            dict(zip(table, row, strict=True))
            for table in tables
            for row in zip(*table.values(), strict=True)
        ]

    def overview(self) -> list[dict[str, Any]]:
        """One row per rule: means over seeds with their standard errors, and totals of what went wrong."""
        rows = []
        for rule in self.rules:
            table = self._columns(rule)
            row: dict[str, Any] = {"rule": rule, "seeds": len(table["seed"])}
            for name in ("final_regret", "mean_regret", "final_safe_size", *list(table)[len(COLUMNS) :]):
                row[name], row[f"{name}_error"] = map(float, mean_and_error(table[name]))
            row["violations"] = sum(table["violations"])
            row["violating_runs"] = sum(map(bool, table["violations"]))
            row["unsafe_final_recommendations"] = int(self[rule].unsafe_recommendation[:, -1].sum())
            row["crossed_runs"] = sum(map(bool, table["crossed_rounds"]))
            row["statuses"] = dict(collections.Counter(table["status"]))
            rows.append(row)
        return rows

    def write_summary(self, path: str | os.PathLike[str]) -> None:
        """Write `summary()` as CSV. A value that does not exist is a blank."""
        rows = self.summary()
        cells = [[None if value != value else value for value in row.values()] for row in rows]
        write_table(path, list(rows[0]) if rows else COLUMNS, cells)

"""Sweeps that several parts share, kept on disk, and small helpers for reporting them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from safebo.cli._results import violations
from safebo.experiments import Results, sweep

QUICK_SEEDS, QUICK_ROUNDS = 2, 6


@dataclasses.dataclass(frozen=True)
class Lab:
    """Runs sweeps into `folder`, where an interrupted one resumes. Quick mode only checks that they run."""

    folder: Path
    quick: bool

    def sweep(
        self,
        task: str,
        rules: Sequence[str] | Mapping[str, Any],
        seeds: int | range,
        options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Results:
        name = "-".join([task, *(f"{key}-{value}" for key, value in settings.items())])
        if self.quick:
            seeds, settings = QUICK_SEEDS, {**settings, "rounds": QUICK_ROUNDS}
        out = self.folder / name
        return sweep(task, rules, seeds=seeds, options=options, out=out, progress=True, **settings)


def overview(results: Results) -> dict[str, dict[str, Any]]:
    return {row["rule"]: row for row in results.overview()}


def estimate(row: dict[str, Any], name: str) -> str:
    return f"{row[name]:.3f} ± {row[f'{name}_error']:.3f}"


def listing(rows: dict[str, dict[str, Any]], name: str, rules: Iterable[str] | None = None) -> str:
    return ", ".join(f"{rule} {rows[rule][name]:.4g}" for rule in rules or rows)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def regret_table(sweeps: Iterable[Results]) -> str:
    rows = [
        [
            results.task,
            rule,
            row["seeds"],
            estimate(row, "mean_regret"),
            estimate(row, "final_regret"),
            violations(row),
        ]
        for results in sweeps
        for rule, row in overview(results).items()
    ]
    return markdown_table(["task", "rule", "seeds", "mean regret", "final regret", "violations"], rows)

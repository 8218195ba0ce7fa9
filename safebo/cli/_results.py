"""Showing a sweep's results: what `run` and `plot` share."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import print_json, print_table

if TYPE_CHECKING:
    from safebo.experiments import Results


def _estimate(row: dict[str, Any], name: str) -> str:
    mean, error = row[name], row[f"{name}_error"]
    if math.isnan(mean):
        return "-"
    form = {"final_safe_size": ".0f", "harm": ".1%"}.get(name, ".2e" if 0 < abs(mean) < 0.01 else ".3f")
    return f"{mean:{form}}" + ("" if math.isnan(error) else f" +- {error:{form}}")


def violations(row: dict[str, Any]) -> str:
    return (
        f"{row['violations']} in {row['violating_runs']} of {row['seeds']} runs" if row["violations"] else "0"
    )


def _statuses(row: dict[str, Any]) -> str:
    statuses = row["statuses"]
    return (
        "ok" if set(statuses) == {"ok"} else ", ".join(f"{count} {name}" for name, count in statuses.items())
    )


def explain(status: str) -> str:
    """The cause of a run's failure, and the remedy."""
    from safebo.gate import Status

    if status == "bad_reading":
        return "The task's truth is NaN or infinite at a point that was read. Make it finite everywhere."
    return Status[status.upper()].message


def _estimated_columns(results: "Results", rows: list[dict[str, Any]]) -> list[str]:
    """The means that are worth a column for this task. summary.csv has them all."""
    rule, names = results.rules[0], []
    if results.problem["objective"] is not None:
        has_regret = any(not math.isnan(row["final_regret"]) for row in rows)
        names += ["final_regret", "mean_regret"] if has_regret else []
        names.append(results._column_name(rule, "gain" if has_regret else "final_value"))
    if results.problem["limits"]:
        names += ["final_safe_size", results._column_name(rule, "harm")]
    return [*names, *results._metrics(rule)]


def _remarks(results: "Results", row: dict[str, Any]) -> Iterator[str]:
    from safebo.experiments.results import STUCK

    rule, seeds = row["rule"], row["seeds"]
    if (changes := results.changes(rule)) and changes not in rule:
        yield f"run with {changes}."
    if count := row["unsafe_final_recommendations"]:
        yield f"the last recommendation is unsafe in {count} of {seeds} runs."
    if count := row["crossed_runs"]:
        yield f"bounds crossed in {count} of {seeds} runs, so the prior or beta is too confident."
    if causes := results.trips(rule):
        first = next(iter(causes.values()))
        yield f"the simulator tripped in {len(causes)} of {seeds} runs. The first cause: {first}"
    for reason, count in row[results._column_name(rule, "stuck")].items():
        yield f"{count} of {seeds} runs never left the seed: {STUCK[reason]}"


def _print_overview(results: "Results") -> None:
    rows, settings = results.overview(), results.settings
    names = _estimated_columns(results, rows)
    devices = ", ".join(sorted({environment["device"] for environment in results.environments}))
    print(
        f"{results.task}: {settings['rounds']} rounds, {settings['dtype']} on {devices}; mean +- std. error"
        + "; regret is of the hypervolume" * ("objectives" in results.problem)
    )
    print_table(
        ["rule", "seeds", *(name.replace("_", " ") for name in names), "violations", "status"],
        [
            [
                row["rule"],
                row["seeds"],
                *(_estimate(row, name) for name in names),
                violations(row),
                _statuses(row),
            ]
            for row in rows
        ],
    )
    for row in rows:
        for remark in _remarks(results, row):
            print(f"{row['rule']}: {remark}")
    for name in sorted({name for row in rows for name in row["statuses"]} - {"ok"}):
        print(f"{name}: {explain(name)}")


def report(results: "Results", folder: Path, figures: list[Path], as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "out": str(folder),
                "settings": results.settings,
                "environments": results.environments,
                "rules": results.overview(),
                "runs": results.summary(),
                "figures": list(map(str, figures)),
            }
        )
    elif results.rules:
        _print_overview(results)
        print(f"Results are in {folder}")
    else:
        print("There are no runs to show.")

"""Showing a sweep's results: what `run` and `plot` share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import print_json, print_table

if TYPE_CHECKING:
    from safebo.experiments import Results


def _estimate(row: dict[str, Any], name: str) -> str:
    mean, error = row[name], row[f"{name}_error"]
    if math.isnan(mean):
        return "-"
    form = ".0f" if name == "final_safe_size" else ".2e" if 0 < abs(mean) < 0.01 else ".3f"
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
    from safebo.optimizer import Status

    if status == "bad_reading":
        return "The task's truth is NaN or infinite at a point that was read. Make it finite everywhere."
    return Status[status.upper()].message


def _print_overview(results: "Results") -> None:
    rows, settings = results.overview(), results.settings
    names = [name for name in rows[0] if f"{name}_error" in rows[0]]
    if results.problem["objective"] is None:
        names = [name for name in names if name not in ("final_regret", "mean_regret")]
    if not results.problem["limits"]:
        names.remove("final_safe_size")
    devices = ", ".join(sorted({environment["device"] for environment in results.environments}))
    print(
        f"{results.task}: {settings['rounds']} rounds, {settings['dtype']} on {devices}; mean +- std. error"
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
        rule, seeds = row["rule"], row["seeds"]
        if count := row["unsafe_final_recommendations"]:
            print(f"{rule}: the last recommendation is unsafe in {count} of {seeds} runs.")
        if count := row["crossed_runs"]:
            print(
                f"{rule}: bounds crossed in {count} of {seeds} runs, so the prior or beta is too confident."
            )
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

"""float32 beside float64 on the synthetic tasks, for every rule.

    python -m benchmarks.precision [--out DIR]

Both precisions meet the same worlds and noise, but one differing choice sends a run its own way. So a rule
agrees if its regret, on average over rounds and at the last, differs by at most three standard errors of
the seeds' paired differences, or by under 1% of the first regret; and if float32 adds no violation and no
failure.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from safebo.cli._shared import configure_jax, print_table

if TYPE_CHECKING:
    from safebo.experiments import Results

_STANDARD_ERRORS, _NEGLIGIBLE = 3, 0.01


def compare(single: "Results", double: "Results", rule: str) -> tuple[list[str], bool]:
    """A row of the table, and whether the precisions agree."""
    import numpy as np

    from safebo.experiments.results import mean_and_error

    both = (single[rule], double[rule])
    negligible = _NEGLIGIBLE * np.nan_to_num(mean_and_error(double[rule].first_regret)[0])
    cells, faults = [], []
    for name in ("mean_regret", "final_regret"):
        ours, theirs = (
            np.array([row[name] for row in each.summary() if row["rule"] == rule])
            for each in (single, double)
        )
        difference, error = mean_and_error(ours - theirs)
        cells += [f"{ours.mean():.3f} / {theirs.mean():.3f}", f"{difference:+.3f} +- {error:.3f}"]
        if (np.isnan(ours) != np.isnan(theirs)).any() or abs(difference) > np.fmax(
            _STANDARD_ERRORS * error, negligible
        ):
            faults.append(name.replace("_", " "))
    for name, counts in (
        ("violations", [runs.violated.sum() for runs in both]),
        ("failures", [np.count_nonzero(runs.status) for runs in both]),
    ):
        cells.append(f"{counts[0]} / {counts[1]}")
        if counts[0] > counts[1]:
            faults.append(name)
    return [single.task, rule, *cells, f"NO: {', '.join(faults)}" if faults else "yes"], not faults


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", default="bumps-1d,island-2d")
    parser.add_argument("--rules", help="default: all")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, help="default: each task's")
    parser.add_argument("--out", type=Path, help="keep the runs here, so that the benchmark can resume")
    options = parser.parse_args()
    configure_jax()
    from safebo.experiments import sweep
    from safebo.rules.registry import RULES

    rules, rows, differing = options.rules.split(",") if options.rules else list(RULES), [], []
    for task in options.tasks.split(","):
        single, double = (
            sweep(
                task,
                rules,
                seeds=options.seeds,
                rounds=options.rounds,
                dtype=dtype,
                out=options.out and options.out / f"{task}-{dtype}",
                progress=True,
            )
            for dtype in ("float32", "float64")
        )
        for rule in rules:
            row, agrees = compare(single, double, rule)
            rows.append(row)
            differing += [] if agrees else [f"{rule} on {task}"]
    print(f"float32 / float64, {options.seeds} seeds")
    header = [
        "task",
        "rule",
        "mean regret",
        "difference",
        "final regret",
        "difference",
        "violations",
        "failures",
    ]
    print_table([*header, "agrees"], rows)
    print(
        f"float32 differs for: {', '.join(differing)}" if differing else "float32 agrees for every rule run."
    )


if __name__ == "__main__":
    main()

"""The kernel's safe set, the Lipschitz one, and their union, each under the same rule."""

from pathlib import Path

import numpy as np

from benchmarks.paper.claims import Check, Finding, clearly_above
from benchmarks.paper.lab import Lab, estimate, listing, markdown_table, overview
from safebo._files import write_atomically
from safebo.cli._results import violations
from safebo.envs import make_task
from safebo.experiments import Method, Results
from safebo.safety import ConfidenceOrLipschitz, LipschitzBounds

SEEDS = 20
RULES = {"bumps-1d": "vtl", "island-2d": "vtl", "barrier-1d": "itl-expanders"}


def _sweep(lab: Lab, task: str) -> Results:
    rule, lipschitz = RULES[task], make_task(task).lipschitz
    assert lipschitz is not None
    methods: dict[str, str | Method] = {"union": Method(rule, certificate=ConfidenceOrLipschitz(lipschitz))}
    if not lab.quick:
        methods = {
            "kernel": rule,
            "Lipschitz": Method(rule, certificate=LipschitzBounds(lipschitz)),
            **methods,
        }
    return lab.sweep(task, methods, SEEDS)


def _claim(results: Results) -> Check:
    rows = overview(results)
    sizes = {name: np.asarray(results[name].safe_size)[:, -1] for name in rows}
    return Check(
        results.task,
        "The union ends with a safe set no smaller than either set's alone, and does not violate",
        f"safe points: {listing(rows, 'final_safe_size')}; violations: {listing(rows, 'violations')}",
        not any(clearly_above(size, sizes["union"]) for size in sizes.values())
        and not rows["union"]["violations"],
    )


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes the union alone, on barrier-1d."""
    lab = Lab(out.parent / "sweeps", quick)
    sweeps = [_sweep(lab, task) for task in (["barrier-1d"] if quick else RULES)]
    rows = [
        [
            results.task,
            RULES[results.task],
            name,
            row["seeds"],
            f"{row['final_safe_size']:.1f}",
            estimate(row, "mean_regret"),
            estimate(row, "final_regret"),
            violations(row),
        ]
        for results in sweeps
        for name, row in overview(results).items()
    ]
    header = [
        "task",
        "rule",
        "safe set",
        "seeds",
        "its last size",
        "mean regret",
        "final regret",
        "violations",
    ]
    write_atomically(out / "union.md", markdown_table(header, rows).encode())
    return [_claim(results) for results in sweeps]

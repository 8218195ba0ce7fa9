"""How often each certificate lets a violation through, on functions drawn for each seed."""

from pathlib import Path

from benchmarks.paper.claims import Check, Finding
from benchmarks.paper.lab import Lab, markdown_table
from safebo._files import write_atomically

SEEDS = 200
# Description, task, settings, and the share of runs that may violate, where anything is promised.
_CASES: tuple[tuple[str, str, dict[str, object], float | None], ...] = (
    ("theory width, δ = 0.05", "gp-sample", {"beta": "theory"}, 0.05),
    ("Lipschitz and bounded noise, wrong prior", "gp-sample-bounded", {"certificate": "lipschitz"}, 0.0),
    ("β = 2", "gp-sample", {"beta": 2.0}, None),
    ("β = 3", "gp-sample", {}, None),
    ("β = 3, wrong prior", "gp-sample-bounded", {}, None),
)


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes the first case alone."""
    lab, rows, claims = Lab(out.parent / "sweeps", quick), [], []
    for description, task, settings, promised in _CASES[:1] if quick else _CASES:
        runs = lab.sweep(task, ["vtl"], SEEDS, None, **settings)["vtl"]
        violating = float(runs.violated.any(axis=(1, 2)).mean())
        growing = float((runs.safe_size[:, -1] > runs.first_safe_size).mean())
        rows.append(
            [
                description,
                len(runs.status),
                f"{violating:.1%}",
                runs.violated.sum(),
                f"{growing:.1%}",
                f"{runs.regret[:, -1].mean():.3f}",
            ]
        )
        if promised is not None:
            claim = f"{description}: at most {promised:.0%} of runs violate, and S grows in at least 80%"
            claims.append(
                Check(
                    task,
                    claim,
                    f"{violating:.1%} violate, {growing:.1%} grow",
                    violating <= promised and growing >= 0.8,
                )
            )
    header = [
        "certificate (rule vtl)",
        "seeds",
        "runs that violate",
        "violations",
        "runs whose safe set grows",
        "final regret",
    ]
    write_atomically(out / "guarantees.md", markdown_table(header, rows).encode())
    return [*claims]

"""Tuning the cascaded quadcopter with learned priors, with the gate and without it."""

from pathlib import Path

import numpy as np

from benchmarks.paper.claims import Check, Finding
from benchmarks.paper.lab import Lab, estimate, markdown_table, overview
from safebo import LineSearch, Prior
from safebo._files import write_atomically
from safebo.cli._results import violations
from safebo.envs.cascade import flight_at
from safebo.experiments import Method, Results, load_results
from safebo.kernels import Matern52
from safebo.plotting import plot_tuned_flight
from safebo.plotting.style import save_figure

TASK, GATED, UNGATED = "quadcopter-cascade", "vtl-ts", "eic"
# With 25 runs, 9 in 10 could not be told from 8 in 10.
SEEDS = {GATED: range(600, 700), UNGATED: range(600, 625)}
# Only the last recommendation is judged, and the others would nearly double the time.
_OPTIONS = {"score_every": 60}
_ARRIVED = 0.05  # Metres from the target.
# Quick mode checks only that the part runs, so it takes this cheap method under both names.
_QUICK = Method(
    "random",
    priors=[Prior(Matern52(0.2), 0.1)] * 4,
    search=LineSearch(size=8, refine=False),
    safeguards=False,
)


def _flown(results: Results, rule: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By seed: the tuned flight's last distance, its tracking error, and that error with the seed's gains."""
    runs = results[rule]
    before, after = (
        [flight_at(point) for point in points] for points in (runs.seeds[:, 0], runs.recommendations[:, -1])
    )
    return (
        np.array([flight.final_distance for flight in after]),
        np.array([flight.tracking_error for flight in after]),
        np.array([flight.tracking_error for flight in before]),
    )


def _table(results: Results) -> str:
    rows = []
    for rule, row in overview(results).items():
        distances, errors, first_errors = _flown(results, rule)
        rows.append(
            [
                rule,
                row["seeds"],
                f"{(distances <= _ARRIVED).sum()}",
                f"{100 * np.median(distances):.1f}, {100 * distances.max():.1f}",
                f"{100 * first_errors.mean():.1f} to {100 * errors.mean():.1f}",
                estimate(row, "gain"),
                f"{row['harm']:.2%} ± {row['harm_error']:.2%}",
                violations(row),
                np.asarray(results[rule].tripped).sum(),
                row["unsafe_final_recommendations"],
            ]
        )
    header = [
        "rule",
        "seeds",
        "flights that end within 5 cm",
        "last distance: median, worst (cm)",
        "mean tracking error (cm)",
        "gain",
        "harm",
        "violations",
        "crashes among them",
        "unsafe recommendations",
    ]
    return markdown_table(header, rows)


def _claims(results: Results) -> list[Finding]:
    gated, ungated = (overview(results)[rule] for rule in (GATED, UNGATED))
    distances, errors, first_errors = _flown(results, GATED)
    arrived, ratios = distances <= _ARRIVED, errors / first_errors
    verdicts = [
        (
            f"Tuned by {GATED}, the flight ends within 5 cm of its target in 9 runs of 10",
            f"in {arrived.sum()} of {len(arrived)}",
            arrived.mean() >= 0.9,
        ),
        (
            "Its tracking error is at most half the seed's, in every run",
            f"{ratios.mean():.2f} of it on average, and {ratios.max():.2f} at worst",
            ratios.max() <= 0.5,
        ),
        ("Harm is under 1%", f"{gated['harm']:.2%}", gated["harm"] < 0.01),
        (
            f"Without a gate, {UNGATED} averages at least one violation a run, and 5 times {GATED}'s",
            f"{violations(ungated)}, against {violations(gated)}",
            ungated["violations"] >= ungated["seeds"] and ungated["harm"] >= 5 * gated["harm"],
        ),
        (
            f"{UNGATED} violates in every single run",
            violations(ungated),
            ungated["violating_runs"] == ungated["seeds"],
        ),
    ]
    return [Check(TASK, *verdict) for verdict in verdicts]


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes random safe sampling under fixed priors."""
    lab = Lab(out.parent / "sweeps", quick)
    for rule, seeds in SEEDS.items():
        lab.sweep(TASK, {rule: _QUICK if quick else rule}, seeds, _OPTIONS)
    results = load_results(lab.folder / TASK)
    save_figure(plot_tuned_flight(results, GATED), out / f"{TASK}-flight.png")
    write_atomically(out / "cascade.md", _table(results).encode())
    return _claims(results)

"""Learning a fixed region.

A posterior's covariance does not depend on what was read, so one seed tells all about a rule that draws
nothing at random.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.paper.claims import Claim
from benchmarks.paper.lab import Lab, markdown_table, overview
from safebo._files import write_atomically
from safebo.experiments import Results
from safebo.plotting.style import BLACK, new_figure, plot_band, save_figure

TASKS = ("region-extrapolation", "region", "region-laplace", "region-noisy", "region-wide")
_OTHER_DIRECTED = ("mm-itl", "ctl", "truvar", "local-uncertainty")
RULES, RANDOM_SEEDS = ("vtl", "itl", *_OTHER_DIRECTED, "uncertainty"), 10
_METRICS = {"mean_std": "mean σ on the region", "entropy": "entropy of the region (nats)"}


def _shown(row: dict[str, Any], metric: str) -> str:
    return f"{row[metric]:.4f}" if metric == "mean_std" else f"{row[metric]:.1f}"


def _draw(experiments: dict[str, list[Results]], path: Path) -> None:
    figure, panels = new_figure(len(_METRICS), len(experiments), size=(2.9, 2.8))
    cells = [(metric, task) for metric in _METRICS for task in experiments]
    for panel, (metric, task) in zip(panels, cells, strict=True):
        for results in experiments[task]:
            for rule in results:
                values = np.asarray(results[rule].metrics[metric])
                (rounds,) = np.isfinite(values[0]).nonzero()
                plot_band(panel, rounds + 1, values[:, rounds], rule)
        if floor := experiments[task][0].problem["references"].get(metric):
            panel.axhline(floor, color=BLACK, linestyle=":", label="irreducible")
        panel.set(
            title=task,
            xlabel="round",
            ylabel=_METRICS[metric],
            yscale="log" if metric == "mean_std" else "linear",
        )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=9, frameon=False)
    save_figure(figure, path)


def _special_claims(experiments: dict[str, list[Results]]) -> list[Claim]:
    results = experiments["region-extrapolation"][0]
    floor = results.problem["references"]["mean_variance"]
    curves = {
        rule: (values := np.asarray(results[rule].metrics["mean_variance"][0]))[np.isfinite(values)]
        for rule in results
        if rule not in _OTHER_DIRECTED
    }
    claims = [
        Claim(
            results.task,
            "The variance falls, and stays above the irreducible one",
            ", ".join(f"{rule} {curve[0]:.3g} to {curve[-1]:.3g}" for rule, curve in curves.items())
            + f"; irreducible {floor:.3g}",
            all((np.diff(curve) < 0).all() and curve[-1] > floor for curve in curves.values()),
        )
    ]
    if "region-laplace" in experiments:
        inside = float((np.abs(experiments["region-laplace"][0]["itl"].queries) <= 1).all(axis=-1).mean())
        claims.append(
            Claim(
                "region-laplace",
                "ITL samples inside the region only",
                f"{inside:.1%} of its queries",
                inside == 1,
            )
        )
    return claims


def run(out: Path, quick: bool) -> list[Claim]:
    """Quick mode takes VTL and random sampling on the extrapolation."""
    lab = Lab(out.parent / "sweeps", quick)
    tasks, rules = (TASKS[:1], RULES[:1]) if quick else (TASKS, RULES)
    experiments = {
        task: [lab.sweep(task, rules, 1), lab.sweep(task, ["random"], RANDOM_SEEDS)] for task in tasks
    }
    _draw(experiments, out / "regions.png")
    last = {task: {**overview(ours), **overview(random)} for task, (ours, random) in experiments.items()}
    table = [
        [rule, *(" / ".join(_shown(rows[rule], metric) for metric in _METRICS) for rows in last.values())]
        for rule in (*rules, "random")
    ]
    write_atomically(out / "regions.md", markdown_table(["last mean σ / entropy", *tasks], table).encode())

    def leads(ours: Sequence[str], rivals: Sequence[str], metric: str, claim: str) -> Claim:
        lost = []
        for task, rows in last.items():
            present = [rule for rule in ours if rule in rows]
            worst = max((rows[rule][metric] for rule in present), default=-np.inf)
            if ahead := [rule for rule in rivals if rule in rows and rows[rule][metric] <= worst]:
                values = ", ".join(f"{rule} {_shown(rows[rule], metric)}" for rule in present + ahead)
                lost.append(f"{task} ({values})")
        measured = f"on {len(last) - len(lost)} of {len(last)} tasks" + (
            f"; not on {', '.join(lost)}" if lost else ""
        )
        return Claim("fixed regions", claim, measured, not lost)

    def lowest(rule: str, metric: str, claim: str) -> Claim:
        return leads([rule], [other for other in (*RULES, "random") if other != rule], metric, claim)

    directed, undirected = ("vtl", "itl"), ("uncertainty", "random")
    claim = "ITL and VTL end with lower {} than uncertainty and random sampling"
    return [
        leads(directed, undirected, "mean_std", claim.format("mean σ")),
        leads(directed, undirected, "entropy", claim.format("entropy")),
        lowest("vtl", "mean_std", "VTL ends with the lowest mean σ"),
        lowest("itl", "entropy", "ITL ends with the lowest entropy"),
        *_special_claims(experiments),
    ]

"""Learning a fixed region.

A posterior's covariance does not depend on what was read, so one seed tells all about a rule that draws
nothing at random.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, stats

from benchmarks.paper.claims import Claim, Finding, Verdict, all_of, fresh_seeds, observed, positive
from benchmarks.paper.lab import Lab, markdown_table, overview
from safebo._files import write_atomically
from safebo.envs import make_task
from safebo.experiments import Results
from safebo.plotting.style import BLACK, new_figure, plot_band, save_figure

Last: TypeAlias = dict[str, dict[str, np.ndarray]]  # A last value by task, rule and seed

TASKS = ("region-extrapolation", "region", "region-laplace", "region-noisy", "region-wide")
_OTHER_DIRECTED = ("mm-itl", "ctl", "truvar", "local-uncertainty")
RULES, RANDOM_SEEDS = ("vtl", "itl", *_OTHER_DIRECTED, "uncertainty"), fresh_seeds(10)
_UNDIRECTED = ("uncertainty", "random")
_TIES = {"mean_std": 2e-4, "entropy": 0.5}  # Differences too small to see in a figure
# The region's covariance is nearly singular, so its entropy depends on what is added to the diagonal.
LARGE_JITTER = 1e-4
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


def _entropy(task_name: str, queries: np.ndarray, jitter: float) -> np.ndarray:
    """The region's last entropy by seed, from the textbook formula."""
    task = make_task(task_name)
    (prior,), contains = task.model.priors, task.targets.contains  # type: ignore[union-attr]
    points = jnp.asarray(task.domain.points)  # type: ignore[union-attr]
    region, entropies = points[jax.vmap(contains)(points)], []
    for read in jnp.asarray(queries.reshape(len(queries), -1, 2)):
        among = prior.kernel(read, read) + jnp.diag(prior.noise_std_at(read) ** 2)
        cross = np.asarray(prior.kernel(read, region))
        covariance = prior.kernel(region, region) - cross.T @ linalg.solve(among, cross, assume_a="pos")
        entropies.append(stats.multivariate_normal(cov=covariance + jitter * np.eye(len(region))).entropy())
    return np.array(entropies)


def _last(experiments: dict[str, list[Results]], metric: str) -> Last:
    return {
        task: {rule: np.asarray(each[rule].metrics[metric])[:, -1] for each in sweeps for rule in each}
        for task, sweeps in experiments.items()
    }


def _lower(last: Last, rule: str, rivals: Sequence[str], tie: float = 0.0) -> tuple[str, Verdict]:
    """Whether `rule` ends below every rival on every task, or at most `tie` above."""
    verdicts: list[Verdict] = []
    lost = []
    for task, values in last.items():
        gaps = {rival: values[rival] + tie - values[rule] for rival in rivals if rival in values}
        judged = {
            rival: positive(gap) if len(gap) > 1 else observed(gap.item() > 0) for rival, gap in gaps.items()
        }
        verdicts += judged.values()
        if ahead := [rival for rival, verdict in judged.items() if verdict != Verdict.HOLDS]:
            lost.append(
                f"{task} ({', '.join(f'{name} {values[name].mean():.5g}' for name in [rule, *ahead])})"
            )
    measured = f"on {len(last) - len(lost)} of {len(last)} tasks"
    return measured + (f"; not on {', '.join(lost)}" if lost else ""), all_of(verdicts)


def _under_both_jitters(rule: str, entropy: Last, smoothed: Last) -> tuple[str, Verdict]:
    (first, verdict), (second, other) = (_lower(last, rule, _UNDIRECTED) for last in (entropy, smoothed))
    measured = f"{first}. With a jitter of {LARGE_JITTER:g}: {second}"
    return measured, verdict if verdict == other else Verdict.OTHER_PROTOCOL


def _claims(experiments: dict[str, list[Results]], smoothed: Last) -> list[Claim]:
    std, entropy = _last(experiments, "mean_std"), _last(experiments, "entropy")
    place, name, others = "H, Figure 6", "fixed regions", (*RULES, "random")
    outside, rough = experiments["region-extrapolation"][0], experiments["region-laplace"][0]
    floor = outside.problem["references"]["mean_variance"]
    curves = {rule: np.asarray(outside[rule].metrics["mean_variance"][0]) for rule in ("itl", "vtl")}
    curves = {rule: curve[np.isfinite(curve)] for rule, curve in curves.items()}
    inside = float((np.abs(rough["itl"].queries) <= 1).all(axis=-1).mean())
    itl, local = (entropy[rough.task][rule].item() for rule in ("itl", "local-uncertainty"))
    return [
        *(
            Claim(
                place,
                name,
                f"{rule.upper()} ends with a lower {what} than uncertainty and random sampling",
                *judged,
            )
            for rule in ("itl", "vtl")
            for what, judged in (
                ("mean σ", _lower(std, rule, _UNDIRECTED)),
                ("entropy", _under_both_jitters(rule, entropy, smoothed)),
            )
        ),
        Claim(
            f"{place}; §6",
            name,
            "No rule ends with a lower mean σ than VTL, though TruVar is akin to it (ties: "
            f"{_TIES['mean_std']:g})",
            *_lower(std, "vtl", others, _TIES["mean_std"]),
        ),
        Claim(
            place,
            name,
            f"No rule ends with a lower entropy than ITL (ties: {_TIES['entropy']:g} nats)",
            *_lower(entropy, "itl", others, _TIES["entropy"]),
        ),
        Claim(
            place,
            rough.task,
            "Under a Laplace kernel ITL stays inside the region, and ties with local uncertainty sampling",
            f"{inside:.1%} of its queries; entropy {itl:.1f} against {local:.1f}",
            observed(inside == 1 and abs(itl - local) <= _TIES["entropy"]),
        ),
        Claim(
            "Theorem 3.2",
            outside.task,
            "The variance keeps falling towards the irreducible one",
            ", ".join(f"{rule} {curve[0]:.3g} to {curve[-1]:.3g}" for rule, curve in curves.items())
            + f"; irreducible {floor:.3g}",
            observed(all((np.diff(curve) < 0).all() and curve[-1] > floor for curve in curves.values())),
        ),
    ]


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes VTL and random sampling on the extrapolation."""
    lab = Lab(out.parent / "sweeps", quick)
    tasks, rules = (TASKS[:1], RULES[:1]) if quick else (TASKS, RULES)
    experiments = {
        task: [lab.sweep(task, rules, RANDOM_SEEDS[:1]), lab.sweep(task, ["random"], RANDOM_SEEDS)]
        for task in tasks
    }
    _draw(experiments, out / "regions.png")
    last = {task: {**overview(ours), **overview(random)} for task, (ours, random) in experiments.items()}
    table = [
        [rule, *(" / ".join(_shown(rows[rule], metric) for metric in _METRICS) for rows in last.values())]
        for rule in (*rules, "random")
    ]
    write_atomically(out / "regions.md", markdown_table(["last mean σ / entropy", *tasks], table).encode())

    smoothed = {
        task: {
            rule: _entropy(task, np.asarray(each[rule].queries), LARGE_JITTER)
            for each in sweeps
            for rule in each
            if rule not in _OTHER_DIRECTED
        }
        for task, sweeps in experiments.items()
    }
    return [] if quick else [*_claims(experiments, smoothed)]

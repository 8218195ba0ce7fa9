"""One score for every rule over six tasks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.mixing import CHALLENGERS
from benchmarks.paper.claims import Check, Finding
from benchmarks.paper.lab import Lab, markdown_table
from safebo._files import write_atomically
from safebo.experiments import Results, Run
from safebo.rules.registry import DEFAULT_RULE, RULES

SEEDS = {
    "gp-sample": 100,
    "bumps-1d": 20,
    "island-2d": 20,
    "quadcopter": 25,
    "gp-sample-2d": 20,
    "gp-sample-6d": 20,
}
_RESAMPLES = 1000


def relative_regret(regrets: list[np.ndarray], contends: np.ndarray) -> np.ndarray:
    """Mean regret by rule and task, over the best contender's. `regrets` are rules × seeds, one per task."""
    means = np.stack([regret.mean(axis=1) for regret in regrets], axis=1)
    return means / means[contends].min(axis=0)


def resampled_scores(regrets: list[np.ndarray], contends: np.ndarray) -> np.ndarray:
    """Scores by resample and rule. All rules get the same resampled seeds, as they met the same worlds."""
    generator = np.random.default_rng(0)
    resamples = (
        [generator.choice(each, each.shape[1], axis=1) for each in regrets] for _ in range(_RESAMPLES)
    )
    return np.stack([relative_regret(resample, contends).mean(axis=1) for resample in resamples])


def _contends(rule: str) -> bool:
    """A rule that ignores the limits, or is told what a user cannot know, sets no standard."""
    return rule not in RULES or (RULES[rule].gated and RULES[rule].needs != "true")


def _share(sweeps: list[Results], rule: str, happens: Callable[[Run], np.ndarray]) -> str:
    return f"{np.mean([happens(results[rule]).mean() for results in sweeps]):.1%}"


def _never_leaves(runs: Run) -> np.ndarray:
    at_seed = np.isclose(runs.queries[:, :, :, None], runs.seeds[:, None, None]).all(axis=-1).any(axis=-1)
    return np.asarray((at_seed | np.isnan(runs.queries[..., 0])).all(axis=(1, 2)))


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes two rules on one task."""
    lab = Lab(out.parent / "sweeps", quick)
    named = {rule: rule for rule in ([DEFAULT_RULE, "random"] if quick else RULES)}
    entrants = named if quick else {**named, **CHALLENGERS}
    sweeps = [lab.sweep(task, entrants, seeds) for task, seeds in list(SEEDS.items())[: 1 if quick else None]]
    rules = list(entrants)
    contends = np.array([_contends(rule) for rule in rules])
    regrets = [np.stack([np.nanmean(results[rule].regret, axis=1) for rule in rules]) for results in sweeps]
    relative, resampled = relative_regret(regrets, contends), resampled_scores(regrets, contends)
    scores = relative.mean(axis=1)
    rows = [
        [
            rules[row] if contends[row] else f"({rules[row]})",
            f"**{scores[row]:.2f}** ± {resampled[:, row].std():.2f}",
            *(f"{value:.2f}" for value in relative[row]),
            _share(sweeps, rules[row], lambda runs: np.asarray(runs.violated.any(axis=(1, 2)))),
            _share(sweeps, rules[row], _never_leaves),
        ]
        for row in scores.argsort()
    ]
    header = [
        "rule",
        "score",
        *(f"{each.task} ({len(each.seeds[rules[0]])} seeds)" for each in sweeps),
        "runs that violate",
        "runs that never leave the seed",
    ]
    write_atomically(out / "suite.md", markdown_table(header, rows).encode())
    leaders = [row for row in scores.argsort() if contends[row]][:3]
    wins = np.where(contends, resampled, np.inf).argmin(axis=1) == rules.index(DEFAULT_RULE)
    failures = sum(np.count_nonzero(results[rule].status) for results in sweeps for rule in rules)
    return [
        Check(
            "suite",
            f"The default rule, {DEFAULT_RULE}, has the best score",
            ", ".join(f"{rules[row]} {scores[row]:.2f}" for row in leaders)
            + f"; it leads in {wins.mean():.0%} of resamples",
            rules[leaders[0]] == DEFAULT_RULE,
        ),
        Check(
            "suite",
            "Every run reaches its last round",
            f"{failures} of {sum(regret.size for regret in regrets)} failed",
            failures == 0,
        ),
    ]

"""One score for each main rule over six tasks. The best gated rule is the default."""

from pathlib import Path

import numpy as np

from benchmarks.mixing import CHALLENGER
from benchmarks.paper.claims import Claim
from benchmarks.paper.lab import Lab, markdown_table
from safebo._files import write_atomically
from safebo.experiments import Results, Run
from safebo.rules.registry import DEFAULT_RULE, RULES

SEEDS = {
    "gp-sample": 40,
    "bumps-1d": 10,
    "island-2d": 6,
    "quadcopter": 6,
    "gp-sample-2d": 8,
    "gp-sample-6d": 8,
}
_CHALLENGER = "vtl-ts + vtl"
_RULES = (
    "vtl",
    "itl",
    "vtl-ts",
    "itl-ts",
    "mm-itl",
    "safeopt",
    "oracle-safeopt",
    "heuristic-safeopt",
    "goose",
    "ise",
    "ise-bo",
    "safe-ucb",
    "random",
)


def relative_regret(sweeps: list[Results], contenders: list[str]) -> np.ndarray:
    """Mean regret by rule and task, over that of the best of the contenders on the task."""
    rules = sweeps[0].rules
    regret = np.array([[np.nanmean(results[rule].regret) for results in sweeps] for rule in rules])
    return regret / regret[[rules.index(rule) for rule in contenders]].min(axis=0)


def _never_leaves(runs: Run) -> np.ndarray:
    at_seed = np.isclose(runs.queries[:, :, :, None], runs.seeds[:, None, None]).all(axis=-1).any(axis=-1)
    return np.asarray((at_seed | np.isnan(runs.queries[..., 0])).all(axis=(1, 2)))


def run(out: Path, quick: bool) -> list[Claim]:
    """Quick mode takes two rules on one task."""
    lab = Lab(out.parent / "sweeps", quick)
    named = {rule: rule for rule in ([DEFAULT_RULE, "random"] if quick else _RULES)}
    entrants = named if quick else {**named, _CHALLENGER: CHALLENGER}
    sweeps = [lab.sweep(task, entrants, seeds) for task, seeds in list(SEEDS.items())[: 1 if quick else None]]
    # A rule that ignores the limits, or is told what a user cannot know, sets no standard.
    rules = list(entrants)
    contenders = [
        rule for rule in rules if rule not in RULES or (RULES[rule].gated and RULES[rule].needs != "true")
    ]
    relative = dict(zip(sweeps[0].rules, relative_regret(sweeps, contenders), strict=True))
    order = sorted(rules, key=lambda rule: relative[rule].mean())
    rows = [
        [
            rule,
            f"**{relative[rule].mean():.2f}**",
            *(f"{value:.2f}" for value in relative[rule]),
            f"{np.mean([results[rule].violated.any(axis=(1, 2)).mean() for results in sweeps]):.1%}",
            f"{np.mean([_never_leaves(results[rule]).mean() for results in sweeps]):.1%}",
        ]
        for rule in order
    ]
    header = [
        "rule",
        "score",
        *(f"{each.task} ({len(each.seeds[rules[0]])} seeds)" for each in sweeps),
        "runs that violate",
        "runs that never leave the seed",
    ]
    write_atomically(out / "suite.md", markdown_table(header, rows).encode())
    leaders = [rule for rule in order if rule in contenders][:3]
    measured = ", ".join(f"{rule} {relative[rule].mean():.2f}" for rule in leaders)
    return [
        Claim(
            "suite",
            f"The default rule, {DEFAULT_RULE}, has the best score",
            measured,
            leaders[0] == DEFAULT_RULE,
        )
    ]

"""Claims about the final accuracy of selection rules, each judged on every seed that was run."""

from collections.abc import Sequence

import numpy as np

from benchmarks.finetuning_results import Results, final_accuracy, percent, target_share
from benchmarks.paper.claims import Claim, clearly_above

TRANSDUCTIVE = ("vtl", "itl", "mm-itl", "ctl")


def best_baseline(results: Results) -> str:
    baselines = [rule for rule in results if rule.removesuffix("-top-b") not in TRANSDUCTIVE]
    return max(baselines, key=lambda rule: final_accuracy(results[rule]).mean())


def points(gaps: np.ndarray) -> str:
    """A difference in accuracy, paired by seed, with its standard error."""
    return f"{'+' if gaps.mean() >= 0 else ''}{percent(gaps).removesuffix('%')}"


def ahead(
    experiment: str, results: Results, claim: str, leaders: Sequence[str], others: Sequence[str]
) -> Claim:
    accuracy = {rule: final_accuracy(results[rule]) for rule in [*leaders, *others]}
    measured = ", ".join(f"{rule} {percent(values)}" for rule, values in accuracy.items())
    holds = all(clearly_above(accuracy[leader], accuracy[other]) for leader in leaders for other in others)
    return Claim(experiment, claim, measured, holds)


def ahead_of_baselines(experiment: str, results: Results, rules: Sequence[str]) -> list[Claim]:
    best = [best_baseline(results)]
    return [
        ahead(experiment, results, f"{rule.upper()} is more accurate than the best baseline", [rule], best)
        for rule in rules
        if rule in results
    ]


def ahead_of_top_b(experiment: str, results: Results) -> list[Claim]:
    claim = "Conditioning makes {} more accurate than its top b"
    return [
        ahead(experiment, results, claim.format(rule.upper()), [rule], [f"{rule}-top-b"])
        for rule in ("itl", "vtl")
        if f"{rule}-top-b" in results
    ]


def finds_the_targets(experiment: str, results: Results) -> Claim:
    share = {rule: target_share(results[rule]) for rule in ("itl", "vtl", "random")}
    return Claim(
        experiment,
        "ITL and VTL pick the target digits at least twice as often as random does",
        ", ".join(f"{rule} {percent(values)}" for rule, values in share.items()),
        min(share["itl"].mean(), share["vtl"].mean()) >= 2 * share["random"].mean(),
    )

"""Claims about the final accuracy of selection rules, each judged on every seed that was run."""

from collections.abc import Sequence

import numpy as np

from benchmarks.finetuning_results import Results, final_accuracy, percent, target_share
from benchmarks.paper.claims import Claim, Verdict, all_of, positive

TRANSDUCTIVE = ("vtl", "itl", "mm-itl", "ctl")
QUICK_RULES = ("vtl", "itl", "cosine", "random")


def spread(seeds: range) -> str:
    return f"Mean ± standard error over {len(seeds)} seeds." if len(seeds) > 1 else "One seed."


def baselines(results: Results) -> list[str]:
    """The most accurate comes first."""
    rules = [rule for rule in results if rule.removesuffix("-top-b") not in TRANSDUCTIVE]
    return sorted(rules, key=lambda rule: -final_accuracy(results[rule]).mean())


def points(gaps: np.ndarray) -> str:
    """A difference in accuracy, paired by seed, with its standard error."""
    return f"{'+' if gaps.mean() >= 0 else ''}{percent(gaps).removesuffix('%')}"


def lead(results: Results, leader: str, other: str) -> np.ndarray:
    return final_accuracy(results[leader]) - final_accuracy(results[other])


def ahead(results: Results, leaders: Sequence[str], others: Sequence[str]) -> tuple[str, Verdict]:
    """Each leader's narrowest lead, and whether all of them are ahead of all the others."""
    others = [rule for rule in others if rule in results]
    best = max(others, key=lambda rule: final_accuracy(results[rule]).mean())
    leads = ", ".join(f"{leader} {points(lead(results, leader, best))}" for leader in leaders)
    verdict = all_of(positive(lead(results, leader, other)) for leader in leaders for other in others)
    return f"{leads} points over {best}", verdict


def ahead_of_baselines(experiment: str, results: Results, rules: Sequence[str]) -> list[Claim]:
    return [
        Claim(
            "§4.1, Figure 4",
            experiment,
            f"{rule.upper()} is more accurate than every baseline",
            *ahead(results, [rule], baselines(results)),
        )
        for rule in rules
        if rule in results
    ]


def finds_the_targets(experiment: str, results: Results) -> Claim:
    share = {rule: target_share(results[rule]) for rule in ("itl", "cosine", "random")}
    return Claim(
        "§4.1",
        experiment,
        "ITL picks from the target classes more than twice as often as cosine similarity does",
        ", ".join(f"{rule} {percent(values)}" for rule, values in share.items()),
        positive(share["itl"] - 2 * share["cosine"]),
    )

"""Data selection on MNIST (Hübotter et al. 2024, section 4): on pixels, and with a network in the loop.

python -m benchmarks.paper.selection OUT [--quick]
"""

import argparse
import functools
from pathlib import Path

from benchmarks import finetuning, selection_pixels
from benchmarks.finetuning_data import small_mnist
from benchmarks.finetuning_results import Results, draw, final_accuracy, percent, table, target_share
from benchmarks.paper.claims import Claim, clearly_above
from safebo._files import write_atomically

QUICK_RULES = ("vtl", "itl", "cosine", "random")
UNTUNED_RULES = ("itl", "vtl", "ctl", "cosine", "probcover", "random")
TRANSDUCTIVE = ("vtl", "itl", "mm-itl", "ctl")

# Share of picks from the target digits, and accuracy on them, from an independent NumPy implementation
# on 5 splits. Its random draws need not be ours, so the tolerance allows for sampling error.
PIXEL_REFERENCE = {"vtl": (0.87, 0.92), "cosine": (0.50, 0.73), "random": (0.33, 0.72)}
PIXEL_SEEDS, PIXEL_TOLERANCE = 5, 0.05


def _pixel_claims(results: Results) -> list[Claim]:
    claims = []
    for rule, (share, accuracy) in PIXEL_REFERENCE.items():
        curves = results[rule][:PIXEL_SEEDS]
        shares, accuracies = target_share(curves), final_accuracy(curves)
        claims.append(
            Claim(
                "MNIST pixels",
                f"{rule} takes {share:.0%} of its picks from the target digits and is "
                f"{accuracy:.0%} accurate on them, each to within {100 * PIXEL_TOLERANCE:.0f} points",
                f"{percent(shares)} and {percent(accuracies)}, on the first {len(curves)} seeds",
                bool(max(abs(shares.mean() - share), abs(accuracies.mean() - accuracy)) <= PIXEL_TOLERANCE),
            )
        )
    return claims


def _ahead(experiment: str, results: Results, claim: str, leaders: list[str], others: list[str]) -> Claim:
    accuracy = {rule: final_accuracy(results[rule]) for rule in leaders + others}
    measured = ", ".join(f"{rule} {percent(values)}" for rule, values in accuracy.items())
    holds = all(clearly_above(accuracy[leader], accuracy[other]) for leader in leaders for other in others)
    return Claim(experiment, claim, measured, holds)


def _network_claims(results: Results) -> list[Claim]:
    accuracy = {rule: float(final_accuracy(curves).mean()) for rule, curves in results.items()}
    share = {rule: float(target_share(curves).mean()) for rule, curves in results.items()}

    ahead = functools.partial(_ahead, "MNIST network", results)
    baselines = [rule for rule in results if rule.removesuffix("-top-b") not in TRANSDUCTIVE]
    claims = [
        ahead(
            "ITL and VTL beat random and cosine similarity in accuracy", ["itl", "vtl"], ["random", "cosine"]
        ),
        Claim(
            "MNIST network",
            "ITL and VTL pick the target digits at least twice as often as random does",
            ", ".join(f"{rule} {percent(target_share(results[rule]))}" for rule in ("itl", "vtl", "random")),
            min(share["itl"], share["vtl"]) >= 2 * share["random"],
        ),
    ]
    best = max(baselines, key=accuracy.__getitem__)
    claims += [
        ahead(f"{rule.upper()} is more accurate than the best baseline", [rule], [best])
        for rule in ("itl", "vtl", "ctl")
        if rule in results
    ]
    return claims + [
        ahead(f"Conditioning makes {rule.upper()} more accurate than its top b", [rule], [f"{rule}-top-b"])
        for rule in ("itl", "vtl")
        if f"{rule}-top-b" in results
    ]


def _untuned(out: Path) -> tuple[str, list[Claim]]:
    """With the paper's batches, noise and raw embeddings, which nobody chose for how these rules do here."""
    results = finetuning.compare(small_mnist(), finetuning.UNTUNED, UNTUNED_RULES, finetuning.SEEDS, out)
    baselines = [rule for rule in results if rule not in TRANSDUCTIVE]
    best = max(baselines, key=lambda rule: final_accuracy(results[rule]).mean())
    ahead = functools.partial(_ahead, "MNIST network, untuned", results)
    claims = [
        ahead(f"{rule.upper()} is more accurate than the best baseline", [rule], [best])
        for rule in results
        if rule in TRANSDUCTIVE
    ]
    text = (
        "The paper's 100 rounds of 1 pick, at ρ = 0.01 on raw embeddings. Earlier picks are only excluded, "
        "so with nothing to condition on, CTL is cosine similarity."
    )
    return f"\n### The same network, untuned\n\n{text}\n\n{table(results)}\n", claims


def run(out: Path, quick: bool) -> list[Claim]:
    """Write selection.md and two figures into `out`. `quick` is too small to judge the claims by."""
    rules, seeds = (QUICK_RULES, 1) if quick else (finetuning.COMPARED, finetuning.SEEDS)
    protocol = finetuning.Protocol(rounds=2, steps=20, candidates=250) if quick else finetuning.Protocol()
    network = finetuning.compare(small_mnist(), protocol, rules, seeds, out)
    pixels = selection_pixels.compare(rules, seeds, out)
    draw(
        pixels,
        "MNIST pixels and logistic regression, for the digits 3, 6 and 9",
        out / "selection-pixels.png",
    )
    draw(
        network, "MNIST and a convolutional network, for the digits 3, 6 and 9", out / "selection-network.png"
    )
    spread = f"Mean ± standard error over {seeds} seeds." if seeds > 1 else "One seed."
    report = (
        f"### Pixels and logistic regression\n\n{selection_pixels.PICKS} picks. {spread}\n\n"
        f"{table(pixels)}\n\n"
        f"### Convolutional network\n\n{protocol.rounds} rounds of {protocol.k} picks. {spread}\n\n"
        f"{table(network)}\n"
    )
    claims = _pixel_claims(pixels) + _network_claims(network)
    if not quick:
        section, untuned = _untuned(out)
        report, claims = report + section, claims + untuned
    write_atomically(out / "selection.md", report.encode())
    return claims


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    for claim in run(options.out, options.quick):
        print(f"{'holds' if claim.holds else 'FAILS'}  {claim.experiment}: {claim.claim}: {claim.measured}")

"""Data selection on MNIST, with a network trained from scratch (Hübotter et al. 2024, section 4)."""

from pathlib import Path

from benchmarks import finetuning
from benchmarks.finetuning_data import small_mnist
from benchmarks.finetuning_results import draw, table
from benchmarks.paper.accuracy import QUICK_RULES, ahead_of_baselines, finds_the_targets, spread
from benchmarks.paper.claims import Finding, fresh_seeds
from safebo._files import write_atomically

SEEDS = fresh_seeds(16)
# In batches of one, CTL is cosine similarity, and a top-b rule is the same as its parent.
RULES = (*QUICK_RULES, "information-density", "kmeans++", "typiclust", "probcover")


def run(out: Path, quick: bool) -> list[Finding]:
    """Write selection.md and a figure into `out`. `quick` is too small to judge the claims by."""
    rules, seeds = (QUICK_RULES, SEEDS[:1]) if quick else (RULES, SEEDS)
    protocol = finetuning.Protocol(rounds=2, steps=20, candidates=250) if quick else finetuning.Protocol()
    results = finetuning.compare(small_mnist(), protocol, rules, seeds, out)
    draw(
        results, "MNIST and a convolutional network, for the digits 3, 6 and 9", out / "selection-network.png"
    )
    report = f"{protocol.rounds} rounds of {protocol.k} pick. {spread(seeds)}\n\n{table(results)}\n"
    write_atomically(out / "selection.md", report.encode())
    name = "MNIST network"
    return [*ahead_of_baselines(name, results, ("itl", "vtl")), finds_the_targets(name, results)]

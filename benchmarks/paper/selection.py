"""Data selection on MNIST, with a network trained from scratch (Hübotter et al. 2024, section 4)."""

from pathlib import Path

from benchmarks import finetuning
from benchmarks.finetuning_data import small_mnist
from benchmarks.finetuning_results import Results, draw, table
from benchmarks.paper.accuracy import ahead, ahead_of_baselines, ahead_of_top_b, finds_the_targets
from benchmarks.paper.claims import Claim
from safebo._files import write_atomically

QUICK_RULES = ("vtl", "itl", "cosine", "random")
UNTUNED_RULES = ("itl", "vtl", "ctl", "cosine", "probcover", "random")


def spread(seeds: int) -> str:
    return f"Mean ± standard error over {seeds} seeds." if seeds > 1 else "One seed."


def _network_claims(results: Results) -> list[Claim]:
    name, claim = "MNIST network", "ITL and VTL beat random and cosine similarity in accuracy"
    return [
        ahead(name, results, claim, ["itl", "vtl"], ["random", "cosine"]),
        finds_the_targets(name, results),
        *ahead_of_baselines(name, results, ("itl", "vtl", "ctl")),
        *ahead_of_top_b(name, results),
    ]


def _untuned(out: Path) -> tuple[str, list[Claim]]:
    """With the paper's batches, noise and raw embeddings, which nobody chose for how these rules do here."""
    results = finetuning.compare(small_mnist(), finetuning.UNTUNED, UNTUNED_RULES, finetuning.SEEDS, out)
    claims = ahead_of_baselines("MNIST network, untuned", results, ("itl", "vtl", "ctl"))
    text = (
        "The paper's 100 rounds of 1 pick, at ρ = 0.01 on raw embeddings. Earlier picks are only excluded, "
        "so with nothing to condition on, CTL is cosine similarity."
    )
    return f"\n### The same network, untuned\n\n{text}\n\n{table(results)}\n", claims


def run(out: Path, quick: bool) -> list[Claim]:
    """Write selection.md and a figure into `out`. `quick` is too small to judge the claims by."""
    rules, seeds = (QUICK_RULES, 1) if quick else (finetuning.COMPARED, finetuning.SEEDS)
    protocol = finetuning.Protocol(rounds=2, steps=20, candidates=250) if quick else finetuning.Protocol()
    network = finetuning.compare(small_mnist(), protocol, rules, seeds, out)
    draw(
        network, "MNIST and a convolutional network, for the digits 3, 6 and 9", out / "selection-network.png"
    )
    report = f"{protocol.rounds} rounds of {protocol.k} picks. {spread(seeds)}\n\n{table(network)}\n"
    claims = _network_claims(network)
    if not quick:
        section, untuned = _untuned(out)
        report, claims = report + section, claims + untuned
    write_atomically(out / "selection.md", report.encode())
    return claims

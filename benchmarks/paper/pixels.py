"""Data selection with no network: MNIST's pixels as embeddings, and a logistic regression on the picks."""

from pathlib import Path

from benchmarks import finetuning, selection_pixels
from benchmarks.finetuning_results import Results, draw, final_accuracy, percent, table, target_share
from benchmarks.paper.accuracy import ahead_of_baselines
from benchmarks.paper.claims import Claim
from benchmarks.paper.selection import QUICK_RULES, spread
from safebo._files import write_atomically

# This project's goals for each rule: its share of picks from the target digits, and its accuracy on them.
EXPECTED = {"vtl": (0.87, 0.92), "cosine": (0.50, 0.73), "random": (0.33, 0.72)}
TOLERANCE = 0.05


def claims(results: Results) -> list[Claim]:
    """All are this project's own, since the paper has no experiment on pixels."""
    name, found = "MNIST pixels", []
    for rule, (share, accuracy) in EXPECTED.items():
        shares, accuracies = target_share(results[rule]), final_accuracy(results[rule])
        claim = (
            f"{rule} takes {share:.0%} of its picks from the target digits and is {accuracy:.0%} accurate on "
            f"them, each to within {100 * TOLERANCE:.0f} points"
        )
        measured = f"{percent(shares)} and {percent(accuracies)}, over {len(shares)} seeds"
        miss = max(abs(shares.mean() - share), abs(accuracies.mean() - accuracy))
        found.append(Claim(name, claim, measured, miss <= TOLERANCE))
    found += ahead_of_baselines(name, results, ("itl", "vtl", "ctl"))
    return [claim._replace(own=True) for claim in found]


def run(out: Path, quick: bool) -> list[Claim]:
    rules, seeds = (QUICK_RULES, 1) if quick else (finetuning.COMPARED, finetuning.SEEDS)
    results = selection_pixels.compare(rules, seeds, out)
    title = "MNIST pixels and logistic regression, for the digits 3, 6 and 9"
    draw(results, title, out / "selection-pixels.png")
    report = f"{selection_pixels.PICKS} picks. {spread(seeds)}\n\n{table(results)}\n"
    write_atomically(out / "pixels.md", report.encode())
    return claims(results)

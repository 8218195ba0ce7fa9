"""Data selection with no network: MNIST's pixels as embeddings, and a logistic regression on the picks."""

from pathlib import Path

from benchmarks import finetuning, selection_pixels
from benchmarks.finetuning_results import Results, draw, final_accuracy, percent, table, target_share
from benchmarks.paper.accuracy import QUICK_RULES, baselines, lead, spread
from benchmarks.paper.claims import Check, Finding, clearly_above
from safebo._files import write_atomically

# This project's goals for each rule: its share of picks from the target digits, and its accuracy on them.
EXPECTED = {"vtl": (0.87, 0.92), "cosine": (0.50, 0.73), "random": (0.33, 0.72)}
TOLERANCE = 0.05


def claims(results: Results) -> list[Finding]:
    """All are this project's own, since the paper has no experiment on pixels."""
    name, best = "MNIST pixels", baselines(results)[0]
    found: list[Finding] = []
    for rule, (share, accuracy) in EXPECTED.items():
        shares, accuracies = target_share(results[rule]), final_accuracy(results[rule])
        claim = (
            f"{rule} takes {share:.0%} of its picks from the target digits and is {accuracy:.0%} accurate on "
            f"them, each to within {100 * TOLERANCE:.0f} points"
        )
        measured = f"{percent(shares)} and {percent(accuracies)}, over {len(shares)} seeds"
        miss = max(abs(shares.mean() - share), abs(accuracies.mean() - accuracy))
        found.append(Check(name, claim, measured, miss <= TOLERANCE))
    for rule in [rule for rule in ("itl", "vtl", "ctl") if rule in results]:
        measured = ", ".join(f"{each} {percent(final_accuracy(results[each]))}" for each in (rule, best))
        claim = f"{rule.upper()} is more accurate than the best baseline"
        found.append(Check(name, claim, measured, clearly_above(lead(results, rule, best), 0)))
    return found


def run(out: Path, quick: bool) -> list[Finding]:
    rules, seeds = (QUICK_RULES, range(1)) if quick else (finetuning.COMPARED, range(finetuning.SEEDS))
    results = selection_pixels.compare(rules, seeds, out)
    title = "MNIST pixels and logistic regression, for the digits 3, 6 and 9"
    draw(results, title, out / "selection-pixels.png")
    report = f"{selection_pixels.PICKS} picks. {spread(seeds)}\n\n{table(results)}\n"
    write_atomically(out / "pixels.md", report.encode())
    return claims(results)

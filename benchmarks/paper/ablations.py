"""The pretrained network's experiment, changing one setting at a time (Hübotter et al. 2024, appendix J)."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks import finetuning
from benchmarks.finetuning_results import Results, final_accuracy, percent, target_share
from benchmarks.paper import pretrained
from benchmarks.paper.accuracy import points
from benchmarks.paper.claims import Claim, clearly_above
from benchmarks.paper.lab import markdown_table
from benchmarks.paper.selection import spread
from safebo._files import write_atomically

RULES, TOP_B = ("itl", "vtl"), ("itl-top-b", "vtl-top-b")
LITTLE = 0.02  # A difference in mean accuracy that counts as little

Runs: TypeAlias = dict[str, Results]

_GRADIENT = {"embedding": "loss-gradient"}
_LAPLACE = {"embedding": "laplace"}
VARIANTS: dict[str, dict[str, Any]] = {
    "reference": {},
    **{f"ρ = {noise:g}": {"noise_std": noise} for noise in (0.01, 0.1, 10.0)},
    **{f"{count} of the targets": {"max_targets": count} for count in (1, 3, 100)},
    "targets inside the pool": {"targets_in_pool": True},
    "outputs": {"embedding": "outputs"},
    f"ensemble of {finetuning.ENSEMBLE_SIZE} heads": {"embedding": "ensemble"},
    "loss gradient": _GRADIENT,
    "loss gradient, Laplace prior": _LAPLACE,
    "unscaled loss gradient": {**_GRADIENT, "normalize": False},
    "unscaled loss gradient, Laplace prior": {**_LAPLACE, "normalize": False},
}
BATCH_SIZES = (2, 10, 50)


def _gap(runs: Runs, first: str, second: str, rule: str) -> np.ndarray:
    return final_accuracy(runs[first][rule]) - final_accuracy(runs[second][rule])


def _gaps(runs: Runs, first: str, second: str) -> str:
    return ", ".join(f"{rule} {points(_gap(runs, first, second, rule))}" for rule in RULES)


def _little_difference(runs: Runs, experiment: str, change: str, variants: Sequence[str]) -> Claim:
    gaps = [_gap(runs, variant, "reference", rule).mean() for variant in variants for rule in RULES]
    return Claim(
        f"Ablation: {experiment}",
        f"{change} changes the accuracy of ITL and VTL by at most {100 * LITTLE:.0f} points",
        "; ".join(f"{variant}: {_gaps(runs, variant, 'reference')}" for variant in variants),
        max(map(abs, gaps)) <= LITTLE,
    )


def _no_gain_from_laplace(runs: Runs) -> Claim:
    pairs = [(f"{plain}, Laplace prior", plain) for plain in ("loss gradient", "unscaled loss gradient")]
    return Claim(
        "Ablation: prior on the weights",
        "A Kronecker-factored Laplace prior is no more accurate than the identity",
        "; ".join(f"on the {plain}: {_gaps(runs, laplace, plain)}" for laplace, plain in pairs),
        not any(clearly_above(_gap(runs, *pair, rule), 0) for pair in pairs for rule in RULES),
    )


def _conditioning_matters(batches: dict[int, Results]) -> Claim:
    small, large = min(batches), max(batches)
    lead = {
        (size, rule): final_accuracy(batches[size][rule]) - final_accuracy(batches[size][f"{rule}-top-b"])
        for size in (small, large)
        for rule in RULES
    }
    return Claim(
        "Ablation: batch size",
        f"Conditioning gains more over the top b in batches of {large} than in batches of {small}",
        ", ".join(
            f"{rule} {points(lead[large, rule])} against {points(lead[small, rule])}" for rule in RULES
        ),
        all(clearly_above(lead[large, rule], lead[small, rule]) for rule in RULES),
    )


def claims(runs: Runs, batches: dict[int, Results]) -> list[Claim]:
    noises = [name for name in runs if name.startswith("ρ")]
    ours = [
        _little_difference(runs, "noise", "Any ρ from 0.01 to 10", noises),
        _little_difference(runs, "targets", "Using all 100 targets in place of 10", ["100 of the targets"]),
        _little_difference(runs, "targets", "Putting the targets into the pool", ["targets inside the pool"]),
        _conditioning_matters(batches),
    ]
    return [
        _little_difference(
            runs, "embeddings", "The loss gradient in place of the last layer", ["loss gradient"]
        ),
        _no_gain_from_laplace(runs),
        *(claim._replace(own=True) for claim in ours),
    ]


def _tables(runs: Runs, batches: dict[int, Results]) -> tuple[str, str]:
    def cells(name: str, rule: str) -> list[str]:
        change = "" if name == "reference" else points(_gap(runs, name, "reference", rule))
        return [percent(final_accuracy(runs[name][rule])), change, percent(target_share(runs[name][rule]))]

    columns = [f"`{rule}`: {column}" for rule in RULES for column in ("accuracy", "change", "target picks")]
    variants = [[name, *(cell for rule in RULES for cell in cells(name, rule))] for name in runs]
    sizes = [
        [size, *(percent(final_accuracy(results[rule])) for rule in RULES + TOP_B)]
        for size, results in batches.items()
    ]
    return (
        markdown_table(["setting", *columns], variants),
        markdown_table(["batch size", *(f"`{rule}`" for rule in RULES + TOP_B)], sizes),
    )


def run(out: Path, quick: bool) -> list[Claim]:
    shared = out.parent / "pretrained"  # That part has the embeddings, and the reference's runs.
    data, (reference, seeds) = pretrained.embedded_mnist(shared), pretrained.sizes(quick)
    labels = reference.rounds * reference.k

    def compare(rules: Sequence[str], **changes: Any) -> Results:
        protocol = dataclasses.replace(reference, **changes)
        return finetuning.compare(data, protocol, rules, seeds, shared if protocol == reference else out)

    runs = {name: compare(RULES, **changes) for name, changes in VARIANTS.items()}
    batches = {k: compare(RULES + TOP_B, k=k, rounds=labels // k) for k in BATCH_SIZES if k <= labels}
    variants, sizes = _tables(runs, batches)
    sections = [
        f"Accuracy on the target digits after {labels} labels. {spread(seeds)} The reference has "
        f"ρ = {reference.noise_std:g}, {reference.max_targets} of the {reference.targets} targets in each "
        "round, and the last layer scaled to length 1. A change is in points against the reference, paired "
        "by seed. Target picks are the share of picks from the target digits.",
        variants,
        f"The same {labels} labels, in batches of other sizes:",
        sizes,
    ]
    write_atomically(out / "ablations.md", "\n\n".join(sections).encode())
    return claims(runs, batches)

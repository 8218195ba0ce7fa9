"""The pretrained network's experiment, changing one setting at a time (Hübotter et al. 2024, appendix J)."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks import finetuning
from benchmarks.finetuning_results import Results, final_accuracy, percent, target_share
from benchmarks.paper import pretrained
from benchmarks.paper.accuracy import ahead, lead, points, spread
from benchmarks.paper.claims import (
    Check,
    Claim,
    Finding,
    Verdict,
    all_of,
    clearly_above,
    positive,
    under_other_protocol,
)
from benchmarks.paper.lab import markdown_table
from safebo._files import write_atomically

RULES, TOP_B = ("itl", "vtl"), ("itl-top-b", "vtl-top-b")
SEEDS, LONG_SEEDS = 40, 10
LITTLE = 0.02  # A difference in mean accuracy that counts as little

Runs: TypeAlias = dict[str, Results]

VARIANTS: dict[str, dict[str, Any]] = {
    "reference": {},
    **{f"ρ = {noise:g}": {"noise_std": noise} for noise in (0.01, 10.0, 100.0)},
    "scaled to length 1": {"normalize": True},
    "conditioned on earlier rounds": {"condition_on_labelled": True},
    "scaled and conditioned": {"normalize": True, "condition_on_labelled": True},
    **{f"{count} of the targets": {"max_targets": count} for count in (1, 3, 100)},
    "outputs": {"embedding": "outputs"},
    f"ensemble of {finetuning.ENSEMBLE_SIZE} heads": {"embedding": "ensemble"},
    "loss gradient": {"embedding": "loss-gradient"},
    "loss gradient, Laplace prior": {"embedding": "laplace"},
}
BATCH_SIZES = (2, 10, 50)
# Selection is to add to what the targets' labels teach, so it runs for the paper's 100 rounds, and trains
# longer.
LONG: dict[str, Any] = {"targets_in_pool": True, "rounds": 100, "steps": 300}


def _gap(runs: Runs, first: str, second: str, rule: str) -> np.ndarray:
    return final_accuracy(runs[first][rule]) - final_accuracy(runs[second][rule])


def _gaps(runs: Runs, first: str, second: str) -> str:
    return ", ".join(f"{rule} {points(_gap(runs, first, second, rule))}" for rule in RULES)


def _little_difference(runs: Runs, variants: Sequence[str]) -> tuple[str, Verdict]:
    gaps = [_gap(runs, variant, "reference", rule) for variant in variants for rule in RULES]
    measured = "; ".join(f"{variant}: {_gaps(runs, variant, 'reference')}" for variant in variants)
    return measured, all_of(positive(LITTLE + sign * gap) for gap in gaps for sign in (1, -1))


def _conditioning_matters(batches: dict[int, Results]) -> Check:
    small, large = min(batches), max(batches)
    gain = {(size, rule): lead(batches[size], rule, f"{rule}-top-b") for size in batches for rule in RULES}
    return Check(
        "Ablation: batch size",
        f"Conditioning gains more over the top b in batches of {large} than in batches of {small}",
        ", ".join(
            f"{rule} {points(gain[large, rule])} against {points(gain[small, rule])}" for rule in RULES
        ),
        all(clearly_above(gain[large, rule], gain[small, rule]) for rule in RULES),
    )


def claims(runs: Runs, with_targets: Results) -> list[Claim]:
    name, little = "Pretrained network", f"{100 * LITTLE:.0f} points"
    laplace, ends = (
        ("loss gradient, Laplace prior", "loss gradient"),
        ("100 of the targets", "1 of the targets"),
    )
    found = [
        Claim(
            "J.2, Figure 8",
            name,
            f"Loss gradients in place of the last layer hardly change the accuracy (by under {little})",
            *_little_difference(runs, ["loss gradient"]),
        ),
        Claim(
            "J.3, Figure 9",
            name,
            f"A Laplace prior on the weights gains nothing over the identity (under {little})",
            _gaps(runs, *laplace),
            all_of(positive(LITTLE - _gap(runs, *laplace, rule)) for rule in RULES),
        ),
        Claim(
            "J.1, J.7, Table 2",
            name,
            f"ρ from 1 to 100 hardly changes the accuracy (by under {little})",
            *_little_difference(runs, ["ρ = 10", "ρ = 100"]),
        ),
        Claim(
            "J.6, Figure 16",
            name,
            "Using more of the targets in each round tends to be more accurate",
            f"all against one: {_gaps(runs, *ends)}",
            all_of(positive(_gap(runs, *ends, rule)) for rule in RULES),
        ),
        Claim(
            "I.1, Figure 7",
            f"{name}, targets inside the pool",
            "Selecting from the pool is more accurate than training on all the targets alone",
            *ahead(with_targets, ["itl"], ["all targets"]),
        ),
    ]
    return [under_other_protocol(claim) for claim in found]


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


def run(out: Path, quick: bool) -> list[Finding]:
    shared = out.parent / "pretrained"  # That part has the embeddings, and the reference's runs.
    data, (reference, seeds) = pretrained.embedded_mnist(shared), pretrained.sizes(quick)
    labels, seeds, long_seeds = reference.rounds * reference.k, seeds[:SEEDS], seeds[:LONG_SEEDS]

    def compare(rules: Sequence[str], **changes: Any) -> Results:
        protocol = dataclasses.replace(reference, **changes)
        return finetuning.compare(data, protocol, rules, seeds, shared if protocol == reference else out)

    runs = {name: compare(RULES, **changes) for name, changes in VARIANTS.items()}
    batches = {k: compare(RULES + TOP_B, k=k, rounds=labels // k) for k in BATCH_SIZES if k <= labels}
    long = reference if quick else dataclasses.replace(reference, **LONG)
    with_targets = finetuning.compare(data, long, ["itl"], long_seeds, out)
    with_targets["all targets"] = [finetuning.train_on_targets(data, long, seed) for seed in long_seeds]
    variants, sizes = _tables(runs, batches)
    selected, alone = (percent(final_accuracy(curves)) for curves in with_targets.values())
    sections = [
        f"Accuracy on the target digits after {labels} labels. {spread(seeds)} The reference has "
        f"ρ = {reference.noise_std:g}, {reference.max_targets} of the {reference.targets} targets in each "
        "round, and the unscaled last layer. A change is in points against the reference, paired "
        "by seed. Target picks are the share of picks from the target digits.",
        variants,
        f"The same {labels} labels, in batches of other sizes:",
        sizes,
        f"A head that is trained on the {long.targets} targets alone, with their labels, reaches {alone}. "
        f"With the targets inside the pool, ITL reaches {selected} after {long.rounds * long.k} picks. "
        f"Both train for {long.steps} steps. {spread(long_seeds)}",
    ]
    write_atomically(out / "ablations.md", "\n\n".join(sections).encode())
    return [*claims(runs, with_targets), _conditioning_matters(batches)]

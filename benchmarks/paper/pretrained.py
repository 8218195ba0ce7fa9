"""Fine-tuning the head of a pretrained network (Hübotter et al. 2024, section 4 and appendix J).

MNIST stands in for the paper's CIFAR-100, and DINOv2 for its EfficientNet-B0.
It needs the extra `pretrained`.
"""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import embed_images, finetuning
from benchmarks.finetuning_data import Data, mnist, read_folder
from benchmarks.finetuning_results import Results, draw, final_accuracy, table
from benchmarks.paper.accuracy import ahead, ahead_of_baselines, ahead_of_top_b, best_baseline, points
from benchmarks.paper.claims import Claim, clearly_above
from benchmarks.paper.selection import QUICK_RULES, spread
from safebo._files import write_atomically
from safebo.selection.registry import find_rule

IMAGE_SIZE = 112  # Four times MNIST's own side. The network's usual 224 would take four times as long.


def embedded_mnist(folder: Path) -> Data:
    """MNIST goes through image files, as a user's folder would. The embeddings are kept in `folder`."""
    out = folder / f"mnist-{IMAGE_SIZE}"
    if not (out / "embeddings.npy").exists():
        with tempfile.TemporaryDirectory() as images:
            for number, (pixels, digit) in enumerate(zip(mnist().inputs, mnist().labels, strict=True)):
                path = Path(images, str(digit), f"{number:04}.png")
                path.parent.mkdir(exist_ok=True)
                Image.fromarray(np.round(255 * pixels).astype(np.uint8).reshape(28, 28)).save(path)
            embed_images.embed_folder(Path(images), out, IMAGE_SIZE)
    return read_folder(out)


def sizes(quick: bool) -> tuple[finetuning.Protocol, int]:
    """The protocol, and the number of seeds."""
    if quick:
        return dataclasses.replace(finetuning.FROZEN, rounds=2, candidates=100), 1
    return finetuning.FROZEN, finetuning.SEEDS


def _lead(results: Results) -> np.ndarray:
    return final_accuracy(results["itl"]) - final_accuracy(results[best_baseline(results)])


def claims(balanced: Results, rare: Results, skewed: Results) -> list[Claim]:
    name, before, after = "Pretrained network", _lead(balanced), _lead(rare)
    return [
        *ahead_of_baselines(name, balanced, ("itl", "vtl", "ctl")),
        ahead(name, balanced, "ITL and VTL are more accurate than EIG", ["itl", "vtl"], ["eig"]),
        *ahead_of_top_b(name, balanced),
        Claim(
            f"{name}, imbalanced pool",
            "ITL's lead over the best baseline is larger than in the balanced pool",
            f"{points(after)} points over {best_baseline(rare)}, "
            f"against {points(before)} over {best_baseline(balanced)}",
            clearly_above(after, before),
        ),
        *ahead_of_baselines(f"{name}, imbalanced pool", rare, ("itl",)),
        *ahead_of_baselines(f"{name}, imbalanced targets", skewed, ("itl",)),
    ]


def run(out: Path, quick: bool) -> list[Claim]:
    data, (protocol, seeds) = embedded_mnist(out), sizes(quick)
    rules = (*(QUICK_RULES if quick else finetuning.COMPARED), "eig")
    balanced = finetuning.compare(data, protocol, rules, seeds, out)
    rare = finetuning.compare(data, dataclasses.replace(protocol, removed_from_pool=0.8), rules, seeds, out)
    # An undirected rule never sees the targets, so its runs would be those of the balanced experiment.
    directed = [rule for rule in rules if rule == "eig" or find_rule(rule).needs_targets]
    thinned = dataclasses.replace(protocol, removed_from_targets=0.5, thinned=("3", "6"))
    skewed = balanced | finetuning.compare(data, thinned, directed, seeds, out)

    title = "MNIST and the head of DINOv2, for the digits 3, 6 and 9"
    draw(balanced, title, out / "pretrained-balanced.png")
    draw(rare, f"{title}, with 80% of them removed from the pool", out / "pretrained-imbalanced.png")
    sections = [
        f"{protocol.rounds} rounds of {protocol.k} picks. {spread(seeds)}",
        f"### Balanced\n\n{table(balanced)}",
        f"### Imbalanced pool\n\n80% of the target digits are removed from the pool.\n\n{table(rare)}",
        "### Imbalanced targets\n\nHalf of the digits 3 and 6 are removed from the targets, but not from the "
        "test set. Undirected rules never see the targets, so their rows are the balanced ones.",
        table(skewed),
    ]
    write_atomically(out / "pretrained.md", "\n\n".join(sections).encode())
    return claims(balanced, rare, skewed)

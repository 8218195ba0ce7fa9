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
from benchmarks.finetuning_results import Results, draw, table
from benchmarks.paper.accuracy import (
    QUICK_RULES,
    ahead,
    ahead_of_baselines,
    finds_the_targets,
    lead,
    points,
    spread,
)
from benchmarks.paper.claims import Claim, Finding, fresh_seeds, positive, under_other_protocol
from safebo._files import write_atomically

SEEDS = fresh_seeds(40)
IMBALANCED_RULES = (*QUICK_RULES, "ctl")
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


def sizes(quick: bool) -> tuple[finetuning.Protocol, range]:
    """The protocol, and the seeds."""
    if quick:
        return dataclasses.replace(finetuning.FROZEN, rounds=2, candidates=100), SEEDS[:1]
    return finetuning.FROZEN, SEEDS


def claims(balanced: Results, rare: Results, skewed: Results) -> list[Claim]:
    name, before, after = "Pretrained network", lead(balanced, "itl", "random"), lead(rare, "itl", "random")
    found = [
        *ahead_of_baselines(name, balanced, ("itl", "vtl", "ctl")),
        finds_the_targets(name, balanced),
        Claim(
            "J.5, Figure 11",
            name,
            "ITL and VTL are more accurate than EIG, TypiClust and ProbCover",
            *ahead(balanced, ["itl", "vtl"], ["eig", "typiclust", "probcover"]),
        ),
        *(
            Claim(
                "J.4, Figure 10",
                name,
                f"Conditioning within a batch makes {rule.upper()} more accurate than its top b",
                *ahead(balanced, [rule], [f"{rule}-top-b"]),
            )
            for rule in ("itl", "vtl")
            if f"{rule}-top-b" in balanced
        ),
        Claim(
            "J.6, Figure 13",
            f"{name}, imbalanced pool",
            "ITL's lead over random picks is larger than in the balanced pool",
            f"{points(after)} points, against {points(before)}",
            positive(after - before),
        ),
        *(
            Claim(
                f"§4.1; J.6, Figure {figure}",
                f"{name}, imbalanced {what}",
                "ITL is more accurate than cosine similarity and random picks",
                *ahead(results, ["itl"], ["cosine", "random"]),
            )
            for figure, what, results in ((13, "pool", rare), (14, "targets", skewed))
        ),
    ]
    return [under_other_protocol(claim) for claim in found]


def run(out: Path, quick: bool) -> list[Finding]:
    data, (protocol, seeds) = embedded_mnist(out), sizes(quick)
    rules = (*(QUICK_RULES if quick else finetuning.COMPARED), "eig")
    balanced = finetuning.compare(data, protocol, rules, seeds, out)
    fewer = QUICK_RULES if quick else IMBALANCED_RULES
    rare = finetuning.compare(data, dataclasses.replace(protocol, removed_from_pool=0.8), fewer, seeds, out)
    thinned = dataclasses.replace(protocol, removed_from_targets=0.5, thinned=("3", "6"))
    skewed = finetuning.compare(data, thinned, fewer, seeds, out)

    title = "MNIST and the head of DINOv2, for the digits 3, 6 and 9"
    draw(balanced, title, out / "pretrained-balanced.png")
    draw(rare, f"{title}, with 80% of them removed from the pool", out / "pretrained-imbalanced.png")
    sections = [
        f"{protocol.rounds} rounds of {protocol.k} picks. {spread(seeds)}",
        f"### Balanced\n\n{table(balanced)}",
        f"### Imbalanced pool\n\n80% of the target digits are removed from the pool.\n\n{table(rare)}",
        "### Imbalanced targets\n\nHalf of the digits 3 and 6 are removed from the targets, but not from the "
        "test set.",
        table(skewed),
    ]
    write_atomically(out / "pretrained.md", "\n\n".join(sections).encode())
    return [*claims(balanced, rare, skewed)]

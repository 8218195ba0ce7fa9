"""Every experiment of both papers, ending in one page of figures and claims.

    python -m benchmarks.paper [--quick] [--parts synthetic,suite] [--out DIR] [--publish docs]

An interrupted run resumes. Delete the folder after changing an algorithm.
Only the parts that run are replaced on the page. --parts "" runs none, and writes the page from its records.
--publish also renews the counts of verdicts in the README beside that folder.
"""

import argparse
import importlib
import json
import os
import platform
import threading
from pathlib import Path

from benchmarks.paper.claims import Check, Claim, Finding
from safebo import __version__
from safebo._files import write_atomically
from safebo.cli._shared import configure_jax

# Each part's heading, and what a reader must know to read its tables.
PARTS = {
    "synthetic": (
        "One and two dimensions",
        "Regret is averaged over all rounds (mean) or taken at the last (final), ± one standard error. "
        "StageOpt is not in the paper. Here its first stage may take four fifths of the rounds. "
        "The oracle's Lipschitz constant on `bumps-1d` is the paper's, and [is too small](tasks.md).",
    ),
    "quadcopter": (
        "The paper's quadcopter",
        "[The task](tasks.md#the-quadcopter) has the settings of the authors' code. Gated runs stay far from "
        "its cliff, so zero violations there is weak evidence of safety.",
    ),
    "boxes": ("Variants of the quadcopter, and ten dimensions", "These tasks are [our own](tasks.md)."),
    "cascade": (
        "A quadcopter under cascaded PIDs",
        "[The task](quadcopter-cascade.md) states no prior. Seeds are from 600 on. Flights are those at the "
        "last recommendation, and harm is the share of trials that truly broke a limit or crashed.",
    ),
    "guarantees": (
        "Certificates",
        "See [safety](safety.md) for what each one assumes. "
        "The wrong prior's lengthscale is five times too long.",
    ),
    "union": (
        "The union of two safe sets",
        "One rule under three [certificates](safety.md#certificates): the kernel's set (`ConfidenceBounds`), "
        "SafeOpt's (`LipschitzBounds`) and their union (`ConfidenceOrLipschitz`), with each task's oracle "
        "Lipschitz constant. That of `bumps-1d` is the paper's, and [is too small](tasks.md).",
    ),
    "regions": (
        "Learning a fixed region",
        "500 rounds. Random sampling has 10 seeds; the other rules are deterministic here. TruVar and local "
        "uncertainty sampling see only the part of the region that can be read. Entropies are taken with "
        "a jitter of 1e-10. The paper's appendix says little in words of these runs, so the claims about "
        "which rule ends lowest are our reading of it.",
    ),
    "suite": (
        "The suite",
        "Each task's column is mean regret over that of the best gated rule that needs no oracle. "
        "The score is their mean, so 1 would be the best everywhere. Shares of runs are averaged over the "
        "tasks, and ± is the score's deviation over resampled seeds. Rules in brackets have no gate or need "
        "an oracle, and cannot win. `vtl-ts-30` targets 30 Thompson samples in place of 10, and "
        "`vtl-mix-30-10` adds 10 random potential maximizers: they are the best of their kinds that "
        "`python -m benchmarks.mixing` found on other seeds. [Rules](rules.md#the-default) compares "
        "them with the default.",
    ),
    "ranking": ("Active ranking", "See [ranking](ranking.md) for the methods and scenarios."),
    "pixels": ("Data selection: pixels", "See [selection](selection.md#pixels) for the protocol."),
    "selection": (
        "Data selection: a network trained from scratch",
        "This is the paper's MNIST experiment, [with smaller data and shorter training]"
        "(selection.md#a-network-trained-from-scratch). In batches of one, CTL is cosine similarity and "
        "there is no top b, so the claims about those are judged on the pretrained network.",
    ),
    "pretrained": (
        "Data selection: a pretrained network",
        "DINOv2 and MNIST stand in for the paper's EfficientNet-B0 and CIFAR-100, which are not measured. "
        "See [selection](selection.md#a-pretrained-network) for the protocol.",
    ),
    "ablations": (
        "Data selection: ablations",
        "The pretrained network's balanced experiment, with one setting changed at a time. "
        "See [selection](selection.md#ablations) for the protocol.",
    ),
    "defaults": (
        "Data selection: finetune's defaults",
        "Both networks select as `finetune` does by default: from the whole pool, with all 30 targets, on "
        "the last layer and at ρ = 1. They train as in the experiments above.",
    ),
}
# These need the extra `pretrained` and download a network, so --quick runs them only if they are named.
PRETRAINED_PARTS = ("pretrained", "ablations", "defaults")


def _run_part(name: str, folder: Path, quick: bool) -> tuple[list[Finding], float]:
    """Run a part. Return its findings, and its CPU seconds with those of earlier, interrupted runs of it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "record.json"
    earlier = json.loads(path.read_text(encoding="utf-8"))["cpu_seconds"] if path.exists() else 0.0
    start, finished = sum(os.times()[:4]), threading.Event()

    def save_time() -> float:
        seconds = earlier + sum(os.times()[:4]) - start
        write_atomically(path, json.dumps({"cpu_seconds": seconds}).encode())
        return seconds

    def keep_saving() -> None:  # So that a run that is killed still counts.
        while not finished.wait(10):
            save_time()

    clock = threading.Thread(target=keep_saving)
    clock.start()
    try:
        findings = importlib.import_module(f"benchmarks.paper.{name}").run(folder, quick)
    finally:
        finished.set()
        clock.join()
        seconds = save_time()
    return findings, seconds


def _machine() -> str:
    import jax

    return (
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"jax {jax.__version__} on {jax.default_backend()}, safebo {__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="only check that the parts run")
    parser.add_argument("--parts", help="default: all; with --quick, those that need no pretrained network")
    parser.add_argument("--out", type=Path, help="default: results/paper, or results/paper-quick")
    parser.add_argument("--publish", type=Path, help="write the page and its figures here, and not in --out")
    options = parser.parse_args()
    if options.parts is None:
        names = [name for name in PARTS if not (options.quick and name in PRETRAINED_PARTS)]
    else:
        names = [name for name in options.parts.split(",") if name]
    if unknown := set(names) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(PARTS)}")
    configure_jax()
    from benchmarks.paper import page  # It imports jax, which has to be configured first.

    out = options.out or Path("results", "paper-quick" if options.quick else "paper")
    destination = options.publish or out
    for name in names:
        print(f"Running {name}", flush=True)
        findings, seconds = _run_part(name, out / name, options.quick)
        record = page.Record(
            machine=_machine(),
            cpu_seconds=round(seconds, 1),
            quick=options.quick,
            claims=[each for each in findings if isinstance(each, Claim)],
            checks=[each._replace(holds=bool(each.holds)) for each in findings if isinstance(each, Check)],
            lines=(out / name / f"{name}.md").read_text(encoding="utf-8").strip().splitlines(),
            figures=sorted(figure.name for figure in (out / name).glob("*.png")),
        )
        page.publish(name, record, out / name, destination)
        print(page.claims_table(record.claims), page.checks_table(record.checks), sep="\n\n", flush=True)
    destination.mkdir(parents=True, exist_ok=True)
    write_atomically(destination / "results.md", page.render(PARTS, destination).encode())
    if options.publish and (readme := options.publish.parent / "README.md").exists():
        text = readme.read_text(encoding="utf-8")
        if (counted := page.with_present_count(text, PARTS, destination)) != text:
            write_atomically(readme, counted.encode())
    print(f"The page is {destination / 'results.md'}")


if __name__ == "__main__":
    main()

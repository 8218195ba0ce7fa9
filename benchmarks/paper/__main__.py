"""Every experiment of both papers, ending in one page of figures and claims.

    python -m benchmarks.paper [--quick] [--parts synthetic,suite] [--out DIR] [--publish docs]

An interrupted run resumes. Delete the folder after changing an algorithm.
"""

import argparse
import importlib
import json
import os
import platform
import shutil
import threading
from pathlib import Path
from typing import Any

from benchmarks.paper.claims import Claim
from safebo._files import write_atomically
from safebo.cli._shared import configure_jax

# Each part's heading, and what a reader must know to read its tables.
PARTS = {
    "synthetic": (
        "One and two dimensions",
        "Regret is averaged over all rounds (mean) or taken at the last (final), ± one standard error.",
    ),
    "quadcopter": (
        "Boxes: the quadcopter, and ten dimensions",
        "The quadcopter's constraint is nearly a step, and gated runs stay far from its cliff, so zero "
        "violations there is weak evidence of safety.",
    ),
    "guarantees": (
        "Certificates",
        "See [safety](safety.md) for what each one assumes. "
        "The wrong prior's lengthscale is five times too long.",
    ),
    "regions": (
        "Learning a fixed region",
        "500 rounds. Random sampling has 10 seeds; the other rules are deterministic here.",
    ),
    "suite": (
        "The suite",
        "Each task's column is mean regret over that of the best gated rule that needs no oracle. "
        "The score is their mean, so 1 would be the best everywhere. Shares of runs are averaged over the "
        "tasks, and ± is the score's deviation over resampled seeds. Rules in brackets have no gate or need "
        "an oracle, and cannot win. `vtl-ts-30` targets 30 Thompson samples in place of 10, and "
        "`vtl-mix-30-10` adds 10 random potential maximizers: they are the best of their kinds that "
        "`python -m benchmarks.mixing` found on other seeds. [Rules](rules.md#the-default) says why "
        "`vtl-ts` is the default.",
    ),
    "ranking": ("Active ranking", "See [ranking](ranking.md) for the methods and scenarios."),
    "selection": (
        "Data selection",
        "See [selection](selection.md) for the protocol. CIFAR-100 is not measured.",
    ),
}


def _run_part(name: str, folder: Path, quick: bool) -> None:
    """Run a part, and add its time to what earlier, interrupted runs of it took."""
    folder.mkdir(parents=True, exist_ok=True)
    record = _record(folder) or {"cpu_seconds": 0.0, "claims": None}
    earlier, start, finished = record["cpu_seconds"], sum(os.times()[:4]), threading.Event()

    def save() -> None:
        record["cpu_seconds"] = earlier + sum(os.times()[:4]) - start
        write_atomically(folder / "record.json", json.dumps(record).encode())

    def keep_saving() -> None:  # So that a run that is killed still counts.
        while not finished.wait(10):
            save()

    clock = threading.Thread(target=keep_saving)
    clock.start()
    try:
        claims = importlib.import_module(f"benchmarks.paper.{name}").run(folder, quick)
        record["claims"] = [[*claim[:3], bool(claim.holds)] for claim in claims]
    finally:
        finished.set()
        clock.join()
        save()


def _record(folder: Path) -> dict[str, Any] | None:
    path = folder / "record.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def _write_page(out: Path, destination: Path, quick: bool) -> str:
    import jax

    from benchmarks.paper.lab import markdown_table

    records = {name: record for name in PARTS if (record := _record(out / name)) and record["claims"]}
    claims = [Claim(*claim) for record in records.values() for claim in record["claims"]]
    table = markdown_table(
        ["experiment", "claim", "measured", "holds"],
        [[*claim[:3], "yes" if claim.holds else "**no**"] for claim in claims],
    )
    machine = (
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"jax {jax.__version__} on {jax.default_backend()}"
    )
    minutes = sum(each["cpu_seconds"] for each in records.values()) / 60
    holding = sum(claim.holds for claim in claims)
    sections = [
        "# Results",
        "Quick mode: too few seeds and rounds to mean anything."
        if quick
        else "`make paper` runs all of this and writes this page.",
        f"It took {minutes:.0f} minutes of CPU time, compilation included ({machine}).",
        f"## Claims\n\nThe papers' claims and this project's own: {holding} of {len(claims)} hold. "
        "On the synthetic tasks and on MNIST, a lead counts only if it exceeds two standard errors of the "
        "seeds' paired differences.",
        table,
    ]
    (destination / "figures").mkdir(parents=True, exist_ok=True)
    for name in records:
        sections += [
            f"## {PARTS[name][0]}",
            PARTS[name][1],
            (out / name / f"{name}.md").read_text(encoding="utf-8").strip(),
        ]
        for figure in sorted((out / name).glob("*.png")):
            shutil.copyfile(figure, destination / "figures" / figure.name)
            sections.append(f"![{figure.stem}](figures/{figure.name})")
    write_atomically(destination / "results.md", ("\n\n".join(sections) + "\n").encode())
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="only check that every part runs")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--out", type=Path, help="default: results/paper, or results/paper-quick")
    parser.add_argument("--publish", type=Path, help="write the page and its figures here, and not in --out")
    options = parser.parse_args()
    if unknown := set(options.parts.split(",")) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(PARTS)}")
    configure_jax()
    out = options.out or Path("results", "paper-quick" if options.quick else "paper")
    for name in options.parts.split(","):
        print(f"Running {name}", flush=True)
        _run_part(name, out / name, options.quick)
    print(_write_page(out, options.publish or out, options.quick))
    print(f"The page is {(options.publish or out) / 'results.md'}")


if __name__ == "__main__":
    main()

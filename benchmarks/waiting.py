"""How long safebo keeps people waiting, as Markdown tables. Each case is a new process with an empty cache.

python -m benchmarks.waiting [PART ...] [--against CHECKOUT]

campaign 100 trials of 6 parameters with 3, 19 and 200 limits, and a status after every 25th
start    from import to the third suggestion
sweep    `safebo run island-2d --rules itl,vtl,safeopt,ise --seeds 10`, with its figures
add      adding 200, 2,000 and 4,092 rows at once and asking; a round after that; the peak memory
reopen   a warm `safebo ask` on 30 and on 1,000 trials that were stored one by one
stalls   the slowest of 300 rounds with no idle time
optuna   a warm round with learned priors, beside Optuna's GP sampler (pip install optuna torch)

With --against, some cases also run on another checkout of safebo, taking turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the commands do: its threads slow jax down.

import numpy as np

from benchmarks.timing import print_markdown_row

HERE = Path(__file__).parents[1]
KINDS = {
    "grid": "stated priors, 2,500 settings",
    "box": "stated priors, box",
    "learned": "learned priors, box",
}
Rows = Iterator[list[str]]


def run_python(*arguments: str, folder: str, checkout: Path = HERE) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": folder}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=environment, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def measure(case: str, kind: str, number: int, checkout: Path = HERE, folder: str = "") -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (str(HERE / "benchmarks" / "waiting_cases.py"), case, kind, str(number), "study.db")
        return json.loads(run_python(*arguments, folder=folder or scratch, checkout=checkout))


def beside(ours: float, theirs: list[float]) -> list[str]:
    if not theirs:
        return ["", ""]
    return [f"{statistics.median(theirs):.1f}", f"{statistics.median(theirs) / ours:.1f}"]


def campaign(against: Path | None) -> Rows:
    yield [
        "checkout",
        "limits",
        "CPU time, s",
        "median round, ms",
        "slowest after the third, ms",
        "peak GB",
        "harmed",
        "best",
    ]
    for checkout, limits in [(HERE, 3), (HERE, 19), (HERE, 200), *([(against, 3)] if against else [])]:
        found = measure("campaign", "learned", limits, checkout)
        times = [
            f"{found['cpu_seconds']:.1f}",
            *(f"{1000 * found[name]:.0f}" for name in ("round", "slowest")),
        ]
        figures = [f"{found['gigabytes']:.1f}", str(found["harmed"]), f"{found['best']:.2f}"]
        yield ["this" if checkout == HERE else "other", str(limits), *times, *figures]


def start(against: Path | None) -> Rows:
    yield ["study", "seconds", "other checkout", "ratio"]
    for kind, label in KINDS.items():
        ours, theirs = [], []
        for _ in range(7):
            ours.append(measure("start", kind, 3)["seconds"])
            if against:
                theirs.append(measure("start", kind, 3, against)["seconds"])
        yield [label, f"{statistics.median(ours):.1f}", *beside(statistics.median(ours), theirs)]


def sweep(against: Path | None) -> Rows:
    def timed(checkout: Path) -> float:
        with tempfile.TemporaryDirectory() as folder:
            arguments = ("run", "island-2d", "--rules", "itl,vtl,safeopt,ise", "--seeds", "10", "--quiet")
            began = time.perf_counter()
            run_python("-m", "safebo", *arguments, folder=folder, checkout=checkout)
            return time.perf_counter() - began

    yield ["run", "seconds", "other checkout", "ratio"]
    for number in range(1, 6):
        ours = timed(HERE)
        yield [str(number), f"{ours:.1f}", *beside(ours, [timed(against)] if against else [])]


def add(against: Path | None) -> Rows:
    yield ["study", "rows", "add and ask, s", "a round then, ms", "peak GB", "other checkout, s", "ratio"]
    for kind, label in KINDS.items():
        for rows in (200, 2000, 4092):
            ours, is_compared = measure("add", kind, rows), kind != "learned" and rows == 2000
            theirs = [measure("add", kind, rows, against)["seconds"]] if against and is_compared else []
            figures = [f"{ours['seconds']:.1f}", f"{1000 * ours['round']:.0f}", f"{ours['gigabytes']:.1f}"]
            yield [label, f"{rows:,}", *figures, *beside(ours["seconds"], theirs)]


def reopen(against: Path | None) -> Rows:
    def by_command(folder: str, checkout: Path) -> float:
        began = time.perf_counter()
        run_python("-m", "safebo", "ask", "study.db", folder=folder, checkout=checkout)
        seconds = time.perf_counter() - began
        run_python("-m", "safebo", "undo", "study.db", folder=folder, checkout=checkout)
        return seconds

    yield ["study", "trials", "seconds", "other checkout", "ratio"]
    for kind, trials in [("learned", 30), ("box", 1000), ("learned", 1000)]:
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            sides = [(ours, HERE), *([(theirs, against)] if against else [])]
            for folder, checkout in sides:
                measure("fill", kind, trials, checkout, folder)
            # The first turn fills the cache.
            seconds = np.array([[by_command(*side) for side in sides] for _ in range(6)])[1:]
        median = float(np.median(seconds[:, 0]))
        yield [KINDS[kind], f"{trials:,}", f"{median:.1f}", *beside(median, seconds[:, 1:].ravel().tolist())]


def stalls(_: Path | None) -> Rows:
    yield ["study", "median of the last 20, ms", "slowest after the third, ms", "at trial", "over 10 medians"]
    for kind, label in KINDS.items():
        found = measure("stalls", kind, 300)
        times = [f"{1000 * found[name]:.0f}" for name in ("round", "slowest")]
        yield [label, *times, str(found["trial"]), str(found["over"])]


def optuna(_: Path | None) -> Rows:
    from benchmarks.optuna_peer import FIRST_SEED, Peer
    from safebo import Constraint, Objective, Range, Study
    from safebo.envs.rigs import RIGS

    def timed(ask: Callable[[], Any], tell: Callable[..., Any], rig: Any, number: int) -> float:
        began = time.perf_counter()
        trial = ask()
        asking = time.perf_counter() - began
        readings = np.asarray(rig.function(np.array(list(trial.params.values())), number)).tolist()
        began = time.perf_counter()
        tell(trial, dict(zip("fg", readings, strict=True)))
        return asking + time.perf_counter() - began

    yield ["rig", "safebo, ms", "Optuna, ms", "ratio"]
    for name in ("rig-pid", "rig-hartmann"):
        rounds = []
        for seed in range(FIRST_SEED, FIRST_SEED + 6):
            rig = RIGS[name].simulator(seed)
            first = {f"x{axis}": value for axis, value in enumerate(np.asarray(rig.seeds)[0].tolist())}
            ranges = dict.fromkeys(first, Range(0, 1))
            both = Study(ranges, Objective("f"), [Constraint("g", at_least=0)], [first]), Peer(first, seed)
            # Each runs by itself, since the threads of either stay busy for a while after its round.
            seconds = [[timed(each.ask, each.tell, rig, number) for number in range(63)] for each in both]
            rounds += np.transpose(seconds)[55:].tolist()
        ours, theirs = 1000 * np.median(rounds, axis=0)
        yield [name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}"]


def main() -> None:
    parts = {part.__name__: part for part in (campaign, start, sweep, add, reopen, stalls, optuna)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all but optuna")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {min(unknown)}. Choose from: {', '.join(parts)}")
    # Optuna comes last, because a child process inherits the peak memory that torch would leave here.
    for name in [name for name in parts if name in options.parts] or list(parts)[:-1]:
        print()
        for number, row in enumerate(parts[name](options.against and options.against.resolve())):
            print_markdown_row(row, is_header=number == 0)


if __name__ == "__main__":
    main()

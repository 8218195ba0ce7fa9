"""How fast a Study answers: python -m benchmarks.study_speed"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command does: its threads slow jax down.


from benchmarks.timing import median_seconds
from benchmarks.waiting_cases import NOISE, read
from safebo.rules.registry import DEFAULT_RULE
from safebo.study import Constraint, Objective, Range, Study

TIMED_ROUNDS = 15
# Name, dimensions, steps, readings, and the target for an ask plus a tell in seconds.
CASES = (("2500 candidates", 2, 50, 100, 0.02), ("6-dimensional box", 6, None, 300, 0.2))


def make_study(dims: int, steps: int | None, rule: str, storage: Path | None) -> Study:
    names = [f"x{dim}" for dim in range(dims)]
    return Study(
        {name: Range(0, 4.9, steps=steps) for name in names},
        Objective("f", noise_std=NOISE, scale=1.0),
        [Constraint("g", at_least=0, noise_std=NOISE, scale=1.0)],
        [dict.fromkeys(names, 2.0)],
        storage=storage,
        rule=rule,
    )


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def round_seconds(study: Study, readings: int) -> float:
    """The median ask plus tell of the rounds that follow `readings` rounds of the study's own."""

    def one_round() -> None:
        trial = study.ask()
        study.tell(trial, read(trial.params))

    return statistics.median([seconds(one_round) for _ in range(readings + TIMED_ROUNDS)][readings:])


def fresh_process(*arguments: str, cache: Path) -> Callable[[], object]:
    # An installed package has its bytecode compiled, which a checkout may not.
    environment = os.environ | {
        "XDG_CACHE_HOME": str(cache),
        "PYTHONPYCACHEPREFIX": str(cache / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return lambda: subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, capture_output=True
    )


def report(label: str, taken: float, target: float) -> None:
    verdict = f"target {target:g}: {'met' if taken < target else 'MISSED'}"
    print(f"{label:<66}{taken:8.3g} s   {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", default=f"{DEFAULT_RULE},vtl,vtl-ts", help="the default rule comes first")
    options = parser.parse_args()
    rules = list(dict.fromkeys(options.rules.split(",")))
    command = [sys.executable, "-X", "importtime", "-m", "safebo", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    print(f"safebo --help imports jax: {any(line.endswith(' jax') for line in imports)} (target: False)")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, dims, steps, readings, target in CASES:
            for rule in rules:
                taken = round_seconds(make_study(dims, steps, rule, folder / f"{rule}-{dims}.db"), readings)
                report(f"ask + tell on disk, {case}, {readings} readings, {rule}", taken, target)
            if steps:  # Here the disk's flushes are a large share, so show the round without them too.
                taken = round_seconds(make_study(dims, steps, rules[0], None), readings)
                report(f"ask + tell in memory, {case}, {readings} readings, {rules[0]}", taken, target)
            path = str(folder / f"{rules[0]}-{dims}.db")
            ask, undo = (fresh_process("-m", "safebo", each, path, cache=folder) for each in ("ask", "undo"))
            taken = median_seconds({"ask": ask, "undo": undo}, repeats=3)["ask"]
            report(f"safebo ask, warm cache, {case}, {readings + TIMED_ROUNDS} readings", taken, 3.0)


if __name__ == "__main__":
    main()

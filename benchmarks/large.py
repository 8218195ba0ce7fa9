"""Harm, gain, time and memory of a Study with nothing stated, on the large plants, as a Markdown table.

python -m benchmarks.large --workers 2 --out results/large     # all eight, on 20 seeds; repeat it to resume
python -m benchmarks.large losses:magnets=40 grid:repeats=10 laser:dims=100 --seeds 1

Each run goes to standard error as it ends. After Ctrl-C, the table shows the runs that had ended. CPU time
covers asking and telling, but neither the plant nor the recommendations. The first figure is a mean over all
rounds, compilation included, and the second over the last tenth. Each row has its own processes.
"""

import argparse
import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from safebo.cli._shared import use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.seeds import Figures, each_seed, estimate  # noqa: E402
from benchmarks.timing import peak_gigabytes, print_markdown_row  # noqa: E402
from safebo import Constraint, Objective, Range, Study  # noqa: E402
from safebo.envs.large import PLANTS, Plant, draw_plant  # noqa: E402
from safebo.envs.large.plant import Outputs  # noqa: E402
from safebo.envs.plants import Point  # noqa: E402
from safebo.errors import InputError  # noqa: E402
from safebo.study import NoSafeSettingError  # noqa: E402

FIRST_SEED = 2000


class Run(NamedTuple):
    """Harm is a share of the trials that were allowed, so a method that stops early does no more of it."""

    trials_run: int
    harm: float
    early_gain: float
    gain: float
    best_is_unsafe: bool
    seconds: float
    late_seconds: float
    gigabytes: float


class Bench:
    """A plant as a method meets it, which keeps the score and the time.

    Attributes:
        recommend: Gives the method's recommendation. Unless the method replaces it, that is the point with
            the best reading among those that read as safe.
    """

    def __init__(self, plant: Plant, seed: int, trials: int) -> None:
        self.plant, self.seed, self.trials = plant, seed, trials
        self.recommend: Callable[[], Point] = self._best_read
        self._read: list[tuple[Point, Outputs]] = []
        self._seconds: list[float] = []
        self._harmed, self._early_best = 0, plant.start
        self._resumed = time.process_time()

    @property
    def is_spent(self) -> bool:
        return len(self._read) >= self.trials

    def read(self, point: Point) -> Outputs:
        self._seconds.append(time.process_time() - self._resumed)
        if len(self._read) == max(self.trials // 4, 1):
            self._early_best = self.recommend()
        values = self.plant.truth(point)
        self._harmed += not self.plant.keeps_limits(values)
        self._read.append((np.array(point), values + self.plant.noise(len(self._read))))
        self._resumed = time.process_time()
        return self._read[-1][1]

    def _best_read(self) -> Point:
        kept = [(point, values) for point, values in self._read if self.plant.keeps_limits(values)]
        return max(kept, key=lambda each: each[1][0])[0] if kept else self.plant.start

    def result(self) -> Run:
        plant, best, count = self.plant, self.recommend(), len(self._read)
        return Run(
            count,
            self._harmed / self.trials,
            plant.gain(self._early_best if count > max(self.trials // 4, 1) else best),
            plant.gain(best),
            not plant.keeps_limits(plant.truth(best)),
            float(np.mean(self._seconds)),
            float(np.mean(self._seconds[-max(count // 10, 1) :])),
            peak_gigabytes(),
        )


Contender = Callable[[Bench], object]


def study_of(plant: Plant, objective: Any = None, **options: Any) -> Study:
    """A study that is told only the ranges, the limits and the seed."""
    constraints = [
        Constraint(name, at_least=None if low == -np.inf else low, at_most=None if high == np.inf else high)
        for name, (low, high) in plant.limits.items()
        if np.isfinite([low, high]).any()
    ]
    ranges, seed = dict.fromkeys(plant.parameters, Range(0, 1)), plant.start.tolist()
    seeds = [dict(zip(plant.parameters, seed, strict=True))]
    return Study(ranges, objective or Objective(plant.outputs[0]), constraints, seeds, **options)


def tune(bench: Bench, **options: Any) -> Study:
    plant = bench.plant
    study = study_of(plant, seed=bench.seed, **options)

    def point_of(params: Mapping[str, Any]) -> Point:
        return np.array([params[name] for name in plant.parameters])

    def recommend() -> Point:
        try:
            return point_of(study.best().params)
        except NoSafeSettingError:
            return plant.start

    bench.recommend = recommend
    with contextlib.suppress(NoSafeSettingError):  # The table then shows a run that stopped early.
        while not bench.is_spent:
            trial = study.ask()
            study.tell(trial, dict(zip(plant.outputs, bench.read(point_of(trial.params)), strict=True)))
    return study


def plant_named(name: str, seed: int) -> Plant:
    """Such as `losses`, or `losses:magnets=40,monitors=100`."""
    family, _, sizes = name.partition(":")
    pairs = [each.partition("=") for each in sizes.split(",") if each]
    if not all(value.isdigit() for _, _, value in pairs):
        raise InputError(f"In {name}, give each size as NAME=NUMBER.")
    return draw_plant(family, seed, **{key: int(value) for key, _, value in pairs})


def _run(contender: Contender, name: str, trials: int, seed: int) -> Figures:
    plant = plant_named(name, seed)
    plant.truth(plant.start)  # Loading a simulator is no part of the method's time.
    bench = Bench(plant, seed, trials)
    contender(bench)
    return bench.result()._asdict()


def _runs(
    method: str, contender: Contender, name: str, trials: int, options: argparse.Namespace
) -> Iterator[Run]:
    label, run = (
        f"{method}/{name.replace(':', ',')},trials={trials}",
        functools.partial(_run, contender, name, trials),
    )
    return (Run(**figures) for figures in each_seed(label, run, options))


def _cells(runs: list[Run], trials: int) -> list[str]:
    count, harm, early_gain, gain, unsafe, seconds, late_seconds, gigabytes = np.array(runs, float).T
    stopped = int(np.sum(count < trials))
    return [
        str(len(runs)),
        f"{trials}" + f" ({stopped} stopped early)" * bool(stopped),
        estimate(100 * harm, 2),
        estimate(early_gain, 3),
        estimate(gain, 3),
        f"{unsafe.sum():.0f}",
        f"{seconds.mean():.2g}, {late_seconds.mean():.2g}",
        f"{gigabytes.max():.2f}",
    ]


def print_table(contenders: Mapping[str, Contender], options: argparse.Namespace) -> None:
    try:
        trials = {name: options.trials or plant_named(name, 0).trials for name in options.plants}
    except InputError as error:
        sys.exit(str(error))
    scores = ("harm, %", "gain at a quarter", "gain", "unsafe best", "CPU s a round: all, late", "peak GB")
    print_markdown_row(["plant", "method", "seeds", "trials", *scores], is_header=True)
    for name in options.plants:
        for method, contender in contenders.items():
            runs: list[Run] = []
            try:
                for run in _runs(method, contender, name, trials[name], options):
                    runs.append(run)
            finally:
                if runs:
                    print_markdown_row([name, method, *_cells(runs, trials[name])])


def new_parser(description: str | None, plants: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("plants", nargs="*", metavar="PLANT", default=plants, help=f"default: {' '.join(plants)}")
    add("--seeds", type=int, default=20)
    add("--first-seed", type=int, default=FIRST_SEED)
    add("--trials", type=int, help="default: 10 for each parameter")
    add("--workers", type=int, default=1)
    add("--out", type=Path, help="a folder to keep runs in; use a new one after changing safebo's code")
    return parser


if __name__ == "__main__":
    print_table({"study": tune}, new_parser(__doc__, list(PLANTS)).parse_args())

"""What a simulator or an earlier machine gains a Study, and what a misleading one costs, as Markdown tables.

python -m benchmarks.sources --workers 2 --out results/sources     # all three tables; repeat it to resume
python -m benchmarks.sources orbit --tables misleading --sources none mirrored --seeds 2

model        each plant after a few trials, with its own model as a source and without
misleading   whole runs, with no source and with each bad simulator
earlier      the trials until `best` has a gain of 0.8, with and without a finished study of a similar plant.
             A run that does not get there counts with all of its trials
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from safebo.cli._shared import use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.large import Bench, new_parser, plant_named, tune  # noqa: E402
from benchmarks.seeds import Figures, each_seed, estimate  # noqa: E402
from benchmarks.timing import print_markdown_row  # noqa: E402
from safebo.envs.large import Plant, sources_of  # noqa: E402
from safebo.envs.large.plant import NO_LIMIT  # noqa: E402
from safebo.envs.plants import pid_loop  # noqa: E402
from safebo.envs.rigs import RIGS  # noqa: E402

# By plant, the trials in which its model should bring it to the gain beside them.
TARGETS = {
    "orbit": (15, 0.77),
    "laser": (15, 0.85),
    "losses": (25, 0.89),
    "battery": (15, 0.72),
    "grid": (30, 0.9),
}
SOURCES = ("none", "model", "mirrored", "flattering", "steep", "noisy")
_WANTED_GAIN, _PID_GAIN = 0.8, 1.2


def _with_simulator(name: str, source: str, trials: int, seed: int) -> Figures:
    plant, calls = plant_named(name, seed), 0
    plant.truth(plant.start)  # Loading the plant is no part of the method's time.
    response, bench = sources_of(plant).get(source), Bench(plant, seed, trials)

    def simulate(params: Mapping[str, float]) -> dict[str, float]:
        nonlocal calls
        assert response is not None
        calls += 1
        return dict(
            zip(plant.outputs, response(np.array([params[each] for each in plant.parameters])), strict=True)
        )

    study = tune(bench, sources=response and {source: simulate})
    trust = study.model()[plant.outputs[0]].trust[source] if response else np.nan
    return bench.result()._asdict() | {"calls": calls / trials, "trust": trust}


def _similar_plants(name: str, seed: int) -> tuple[Plant, Plant, int]:
    """The earlier machine, the new one, and the trials of a whole study."""
    other_noise = np.random.default_rng([seed, 1])
    if name != "pid":
        new = plant_named(name, seed)
        return (
            dataclasses.replace(new, truth=sources_of(new)["model"], generator=other_noise),
            new,
            new.trials,
        )
    rig, generator = RIGS["rig-pid"], np.random.default_rng(seed)
    machine, limits = rig.draw(generator), {"error": NO_LIMIT, "margin": (0.0, np.inf)}
    # A stronger plant needs proportionally smaller gains, so its best value is the same.
    old = Plant(
        ["kp", "ki", "kd"],
        limits,
        pid_loop,
        machine.start,
        np.array(rig.noise_std),
        other_noise,
        known_optimum=machine.optimum,
    )
    stronger = functools.partial(pid_loop, plant_gain=_PID_GAIN)
    return old, dataclasses.replace(old, truth=stronger, generator=generator), rig.trials


class _Race(Bench):
    """It ends as soon as the recommendation has the wanted gain."""

    @property
    def is_spent(self) -> bool:
        return super().is_spent or self.plant.gain(self.recommend()) >= _WANTED_GAIN


def _after_earlier_study(name: str, is_used: bool, most: int | None, seed: int) -> Figures:
    old, new, trials = _similar_plants(name, seed)
    sources = {"earlier": tune(Bench(old, seed + 1, most or trials))} if is_used else None
    race = _Race(new, seed, most or trials)
    tune(race, sources=sources)
    run = race.result()
    return run._asdict() | {"harm": run.harm * race.trials / run.trials_run}


def _columns(label: str, run: Callable[[int], Figures], options: argparse.Namespace) -> dict[str, np.ndarray]:
    runs = list(each_seed(label, run, options))
    return {key: np.array([each[key] for each in runs], float) for key in runs[0]}


def _simulator_table(options: argparse.Namespace, usual: tuple[str, ...], *, is_short: bool) -> None:
    scores = [
        "harm, %",
        "gain",
        *["to reach"] * is_short,
        "unsafe best",
        "calls a trial",
        "trust",
        "CPU s a round",
    ]
    print_markdown_row(["plant", "source", "seeds", "trials", *scores], is_header=True)
    for name in (each for each in options.plants if each != "pid"):
        early, wanted = TARGETS.get(name.partition(":")[0], (15, np.nan))
        trials = options.trials or (early if is_short else plant_named(name, 0).trials)
        for source in options.sources or usual:
            label = f"{source}/{name.replace(':', ',')},trials={trials}"
            runs = _columns(label, functools.partial(_with_simulator, name, source, trials), options)
            cells: list[Any] = [
                name,
                source,
                len(runs["gain"]),
                trials,
                estimate(100 * runs["harm"], 2),
                estimate(runs["gain"], 3),
            ]
            cells += [f"{wanted:.2f}" * (source == "model")] * is_short
            cells += [f"{runs['best_is_unsafe'].sum():.0f}", f"{runs['calls'].mean():.0f}"]
            cells += [f"{runs['trust'].mean():.2f}" * (source != "none"), f"{runs['seconds'].mean():.2g}"]
            print_markdown_row(list(map(str, cells)))


def _earlier_table(options: argparse.Namespace) -> None:
    scores = [f"trials to a gain of {_WANTED_GAIN}", "runs that fell short", "harm, %"]
    print_markdown_row(["plant", "source", "seeds", *scores], is_header=True)
    for name in (each for each in options.plants if each in ("orbit", "pid")):
        for source in ("none", "earlier study"):
            run = functools.partial(_after_earlier_study, name, source != "none", options.trials)
            runs = _columns(f"race-{source.split()[0]}/{name},trials={options.trials or 'all'}", run, options)
            counts = [
                str(len(runs["gain"])),
                estimate(runs["trials_run"], 1),
                str((runs["gain"] < _WANTED_GAIN).sum()),
            ]
            print_markdown_row([name, source, *counts, estimate(100 * runs["harm"], 2)])


TABLES: dict[str, Callable[[argparse.Namespace], None]] = {
    "model": functools.partial(_simulator_table, usual=SOURCES[:2], is_short=True),
    "misleading": functools.partial(_simulator_table, usual=(SOURCES[0], *SOURCES[2:]), is_short=False),
    "earlier": _earlier_table,
}

if __name__ == "__main__":
    parser = new_parser(__doc__, [*TARGETS, "pid"])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--sources", nargs="+", choices=SOURCES, help="default: those of each table")
    arguments = parser.parse_args()
    for table in arguments.tables:
        TABLES[table](arguments)
        print()

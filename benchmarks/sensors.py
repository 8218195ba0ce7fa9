"""Ordinary sensors and grids, through a `Study` with nothing stated, as Markdown tables.

python -m benchmarks.sensors outputs [RIG ...]    floors, counts, frozen sensors and the like, on 50 seeds
python -m benchmarks.sensors grids [RIG ...]      the steady rigs on 21, 31 and 61 steps, on 10 seeds each
"""

import argparse
from collections.abc import Sequence

from safebo.cli._shared import configure_jax, use_one_blas_thread

use_one_blas_thread()


from benchmarks.optuna_peer import FIRST_SEED  # noqa: E402
from benchmarks.rig_study import Run, tune  # noqa: E402
from benchmarks.timing import print_markdown_row  # noqa: E402
from safebo.envs.rigs import RIGS, STEADY_RIGS  # noqa: E402
from safebo.envs.sensor_rigs import SENSOR_RIGS  # noqa: E402
from safebo.experiments.results import mean_and_error  # noqa: E402
from safebo.study import ChangeWarning, FrozenWarning  # noqa: E402

_STEPS = (21, 31, 61)


def _harm_and_gain(runs: Sequence[Run]) -> list[str]:
    return [
        "{:.2f} ± {:.2f}".format(*mean_and_error([100 * run.harmed.mean() for run in runs])),
        "{:.3f} ± {:.3f}".format(*mean_and_error([run.gain for run in runs])),
    ]


def outputs(names: Sequence[str], seeds: range) -> None:
    counts = ["unsafe `best`", "false change", "ended early", "frozen alarm"]
    print_markdown_row(["rig", "harm, %", "gain", "most harmed trials", *counts], is_header=True)
    for name in names:
        rig = RIGS[name]
        runs = [run for seed in seeds if (run := tune(rig, seed))]
        frozen = [run.alarms[FrozenWarning] for run in runs if FrozenWarning in run.alarms]
        delay = f", within {max(frozen) - rig.frozen_from + 1} trials" if frozen and rig.frozen_from else ""
        numbers = [
            max(run.harmed.sum() for run in runs),
            sum(run.best_is_unsafe for run in runs),
            sum(ChangeWarning in run.alarms for run in runs),
            sum(len(run.harmed) < rig.trials for run in runs),
            f"{len(frozen)}{delay}",
        ]
        print_markdown_row([name.removeprefix("rig-"), *_harm_and_gain(runs), *map(str, numbers)])


def grids(names: Sequence[str], seeds: range) -> None:
    print_markdown_row(["rig", "steps", "runs", "left the seed", "harm, %", "gain"], is_header=True)

    def show(name: str, steps: int, runs: Sequence[Run]) -> None:
        left = sum(run.moved.any() for run in runs)
        print_markdown_row([name, str(steps), str(len(runs)), str(left), *_harm_and_gain(runs)])

    for steps in _STEPS:
        pooled = list[Run]()
        for name in names:
            runs = [run for seed in seeds if (run := tune(RIGS[name], seed, steps=steps))]
            show(name.removeprefix("rig-"), steps, runs)
            pooled += runs
        show("all", steps, pooled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["outputs", "grids"])
    parser.add_argument("rigs", nargs="*", metavar="RIG", help="such as floor or rig-floor")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    part, rigs, seeds = (outputs, SENSOR_RIGS, 50) if options.part == "outputs" else (grids, STEADY_RIGS, 10)
    names = [f"rig-{name.removeprefix('rig-')}" for name in options.rigs or rigs]
    if unknown := set(names) - set(RIGS):
        parser.error(f"unknown rig {min(unknown)}. Choose from: {', '.join(RIGS)}")
    configure_jax()
    part(names, range(options.first_seed, options.first_seed + (options.seeds or seeds)))


if __name__ == "__main__":
    main()

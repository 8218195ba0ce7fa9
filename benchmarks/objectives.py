"""How much of the safe front a Study finds, beside two other ways to look for it, as a Markdown table.

pip install optuna torch       # for Optuna's rows alone
python -m benchmarks.objectives --workers 2 --out results/objectives     # repeat it to resume

study     a Study with every objective, and its `front()`
weights   five studies that share the trials, each with one fixed weighted sum of the objectives, and the
          `best()` of each. Each objective is divided by the range from its worst to its best safe value,
          which no user knows
optuna    Optuna's constrained GP sampler, which takes over after the seed, and its `best_trials`

The hypervolume is that of the true values of the settings returned, less those that are truly unsafe, as a
share of the safe front's.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

from safebo.cli._shared import use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.large import new_parser, plant_named, study_of  # noqa: E402
from benchmarks.seeds import Figures, each_seed, estimate  # noqa: E402
from benchmarks.timing import print_markdown_row  # noqa: E402
from safebo import Objective  # noqa: E402
from safebo.envs.large import FRONTS, Plant  # noqa: E402
from safebo.study import NoSafeSettingError  # noqa: E402

Setting = dict[str, float]
Machine = Callable[[Setting], dict[str, float]]
_WEIGHTS: dict[int, list[tuple[float, ...]]] = {
    2: [(0.9, 0.1), (0.7, 0.3), (0.5, 0.5), (0.3, 0.7), (0.1, 0.9)],
    3: [(0.7, 0.15, 0.15), (0.15, 0.7, 0.15), (0.15, 0.15, 0.7), (1 / 3, 1 / 3, 1 / 3), (0.45, 0.45, 0.1)],
}


def _study(plant: Plant, machine: Machine, trials: int, seed: int) -> list[Setting]:
    objectives = [
        Objective(each, worst=worst) for each, worst in zip(plant.outputs, plant.worst, strict=False)
    ]
    study = study_of(plant, objectives, seed=seed)
    try:
        study.optimize(machine, trials, progress=False)
        return [each.params for each in study.front()]
    except NoSafeSettingError:
        return []


def _weights(plant: Plant, machine: Machine, trials: int, seed: int) -> list[Setting]:
    names, ranges, found = plant.outputs[: len(plant.worst)], np.subtract(plant.ideal, plant.worst), []

    def summed(weights: Any, params: Setting) -> dict[str, float]:
        readings = machine(params)
        return {"sum": np.divide(weights, ranges) @ [readings.pop(each) for each in names]} | readings

    for weights in _WEIGHTS[len(names)]:
        study = study_of(plant, Objective("sum"), seed=seed)
        try:
            study.optimize(functools.partial(summed, weights), trials // len(_WEIGHTS[2]), progress=False)
            found.append(study.best().params)
        except NoSafeSettingError:
            continue
    return found


def _optuna(plant: Plant, machine: Machine, trials: int, seed: int) -> list[Setting]:
    import optuna
    import torch

    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    names = plant.outputs[: len(plant.worst)]

    def objective(trial: optuna.Trial) -> list[float]:
        readings = machine({each: trial.suggest_float(each, 0, 1) for each in plant.parameters})
        for output, (low, high) in list(plant.limits.items())[len(names) :]:
            trial.set_constraint(output, max(low - readings[output], readings[output] - high))
        return [readings[each] for each in names]

    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)
    study = optuna.create_study(directions=["maximize"] * len(names), sampler=sampler)
    study.enqueue_trial(dict(zip(plant.parameters, plant.start.tolist(), strict=True)))
    study.optimize(objective, trials)
    return [trial.params for trial in study.best_trials]


METHODS = {"study": _study, "weights": _weights, "optuna": _optuna}


def _run(method: str, name: str, trials: int, seed: int) -> Figures:
    plant, harmed, began = plant_named(name, seed), list[bool](), time.process_time()

    def truth(params: Setting) -> np.ndarray:
        return plant.truth(np.array([params[each] for each in plant.parameters]))

    def machine(params: Setting) -> dict[str, float]:
        values = truth(params)
        harmed.append(not plant.keeps_limits(values))
        return dict(zip(plant.outputs, (values + plant.noise(len(harmed) - 1)).tolist(), strict=True))

    values = list(map(truth, METHODS[method](plant, machine, trials, seed)))
    return {
        "hypervolume": plant.hypervolume(values) / plant.optimum,
        "harm": sum(harmed) / trials,
        "settings": len(values),
        "unsafe": sum(not plant.keeps_limits(each) for each in values),
        "seconds": time.process_time() - began,
    }


def main() -> None:
    parser = new_parser(__doc__, list(FRONTS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    scores = ("hypervolume, %", "harm, %", "settings returned", "unsafe of those, %", "CPU s a run")
    print_markdown_row(["task", "method", "seeds", "trials", *scores], is_header=True)
    for name in options.plants:
        trials = options.trials or plant_named(name, 0).trials
        for method in options.methods:
            run = functools.partial(_run, method, name, trials)
            runs = list(each_seed(f"{method}/{name},trials={trials}", run, options))
            volume, harm, settings, unsafe, seconds = np.array([list(each.values()) for each in runs]).T
            cells = [str(len(runs)), str(trials), estimate(100 * volume, 1), estimate(100 * harm, 2)]
            cells += [f"{settings.mean():.0f}", f"{100 * unsafe.sum() / max(settings.sum(), 1):.2f}"]
            print_markdown_row([name, method, *cells, f"{seconds.mean():.0f}"])


if __name__ == "__main__":
    main()

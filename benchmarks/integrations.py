"""The pid rig through a plain Study, real Xopt and real Optuna: python -m benchmarks.integrations

It needs `pip install xopt`, which brings PyTorch. The three see the same machines and the same noise.
"""

import argparse
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command does: its threads slow jax down.

import numpy as np
import optuna
from gest_api.vocs import VOCS
from xopt import Evaluator, Xopt

from safebo import Constraint, Objective, Range, Study
from safebo.envs.rigs import RIGS
from safebo.integrations.gest import SafeGenerator
from safebo.integrations.optuna import SafeSampler
from safebo.study import StudyWarning

RIG, NAMES = RIGS["rig-pid"], ("kp", "ki", "kd")
Machine = Callable[[Mapping[str, Any]], dict[str, float]]


def plain_study(machine: Machine, start: dict[str, float], seed: int) -> Study:
    parameters = {name: Range(0, 1) for name in NAMES}
    study = Study(parameters, Objective("f"), [Constraint("g", at_least=0)], [start], seed=seed)
    study.optimize(machine, RIG.trials, progress=False)
    return study


def inside_xopt(machine: Machine, start: dict[str, float], seed: int) -> Study:
    variables = {name: [0, 1] for name in NAMES}
    vocs = VOCS(variables=variables, objectives={"f": "MAXIMIZE"}, constraints={"g": ["GREATER_THAN", 0]})
    xopt = Xopt(
        generator=SafeGenerator(vocs, safe_seeds=[start], seed=seed), evaluator=Evaluator(function=machine)
    )
    for _ in range(RIG.trials):
        xopt.step()
    return xopt.generator.study


def inside_optuna(machine: Machine, start: dict[str, float], seed: int) -> Study:
    """Halfway, a new sampler and a new Optuna study take over from the database."""

    def objective(trial: optuna.Trial) -> float:
        readings = machine({name: trial.suggest_float(name, 0, 1) for name in NAMES})
        trial.set_constraint("g", -readings["g"])
        return readings["f"]

    space = {name: optuna.distributions.FloatDistribution(0, 1) for name in NAMES}
    with tempfile.TemporaryDirectory() as folder:
        for trials in (RIG.trials // 2, RIG.trials - RIG.trials // 2):
            sampler = SafeSampler(space, ["g"], [start], seed=seed)
            study = optuna.create_study(
                storage=f"sqlite:///{folder}/optuna.db",
                study_name="pid",
                direction="maximize",
                sampler=sampler,
                load_if_exists=True,
            )
            study.optimize(objective, n_trials=trials)
        return sampler.safe_study(study)


LOOPS = {
    "Study": plain_study,
    "Xopt with SafeGenerator": inside_xopt,
    "Optuna with SafeSampler": inside_optuna,
}


def run(
    loop: Callable[[Machine, dict[str, float], int], Study], seed: int
) -> tuple[float, float, np.ndarray]:
    """The harm, the gain, and the settings that the machine ran."""
    simulator: Any = RIG.simulator(seed)
    tried: list[np.ndarray] = []
    start = np.asarray(simulator.seeds)[0]

    def machine(setting: Mapping[str, Any]) -> dict[str, float]:
        tried.append(np.array([setting[name] for name in NAMES]))
        return dict(zip("fg", map(float, simulator.function(tried[-1], len(tried) - 1)), strict=True))

    best = loop(machine, dict(zip(NAMES, start.tolist(), strict=True)), seed).best().params
    assert len(tried) == RIG.trials
    first, last = (
        simulator.truth(point, 0)[0] for point in (start, np.array([best[name] for name in NAMES]))
    )
    harm = np.mean([simulator.truth(point, 0)[1] < 0 for point in tried])
    return float(harm), float((last - first) / (simulator.optimum - first)), np.array(tried)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", StudyWarning)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    runs = {(seed, name): run(LOOPS[name], seed) for seed, name in itertools.product(seeds, LOOPS)}
    print("| loop | harm | gain | runs with the Study's very settings |\n| --- | --- | --- | --- |")
    for name in LOOPS:
        scores = np.array([runs[seed, name][:2] for seed in seeds])
        (harm, gain), errors = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(len(seeds))
        same = sum(
            np.allclose(runs[seed, name][2], runs[seed, "Study"][2], rtol=0, atol=1e-9) for seed in seeds
        )
        figures = f"{harm:.2%} ± {errors[0]:.2%} | {gain:.3f} ± {errors[1]:.3f}"
        print(f"| {name} | {figures} | {same} of {len(seeds)} |")


if __name__ == "__main__":
    main()

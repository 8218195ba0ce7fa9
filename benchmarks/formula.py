"""The trials that `orbit` takes to a gain of 0.85, if its objective is read and if it is a formula.

python -m benchmarks.formula --out results/formula     # repeat it to resume

`best` is looked at after every fifth trial. A run that does not get there counts with all of its trials.
"""

import functools

from safebo.cli._shared import use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.large import new_parser, plant_named  # noqa: E402
from benchmarks.seeds import Figures, each_seed, estimate  # noqa: E402
from benchmarks.timing import print_markdown_row  # noqa: E402
from safebo import Constraint, Objective, Range, Study  # noqa: E402

_WANTED_GAIN, _EVERY = 0.85, 5
OBJECTIVES = {
    "read": Objective("centring"),
    "formula": Objective("centring", formula="-sqrt(mean(position**2) + 0.05**2)"),
}


def _race(kind: str, name: str, seed: int) -> Figures:
    plant, harmed = plant_named(name, seed), 0
    study = Study(
        dict.fromkeys(plant.parameters, Range(0, 1)),
        OBJECTIVES[kind],
        [Constraint("position", at_least=-1.5, at_most=1.5, size=len(plant.limits) - 1)],
        [dict(zip(plant.parameters, plant.start.tolist(), strict=True))],
        seed=seed,
    )
    for count in range(1, plant.trials + 1):
        trial = study.ask()
        values = plant.truth(np.array(list(trial.params.values())))
        harmed += not plant.keeps_limits(values)
        centring, *positions = (values + plant.noise(count - 1)).tolist()
        study.tell(trial, {"position": positions} | ({"centring": centring} if kind == "read" else {}))
        if count % _EVERY == 0 and plant.gain(np.array(list(study.best().params.values()))) >= _WANTED_GAIN:
            return {"trials": count, "fell_short": False, "harm": harmed / count}
    return {"trials": plant.trials, "fell_short": True, "harm": harmed / plant.trials}


if __name__ == "__main__":
    options = new_parser(__doc__, ["orbit"]).parse_args()
    print_markdown_row(
        ["plant", "objective", "seeds", "trials", "runs that fell short", "harm, %"], is_header=True
    )
    for plant_name in options.plants:
        for objective in OBJECTIVES:
            runs = list(
                each_seed(
                    f"{objective}/{plant_name}", functools.partial(_race, objective, plant_name), options
                )
            )
            trials, short, harm = np.array([list(each.values()) for each in runs], float).T
            cells = [str(len(runs)), estimate(trials, 1), f"{short.sum():.0f}", estimate(100 * harm, 2)]
            print_markdown_row([plant_name, objective, *cells])

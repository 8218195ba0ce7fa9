"""A rig, tuned as a user tunes a machine: through a `Study` that is told only ranges, a limit and a seed."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from safebo import Constraint, Objective, Range, Study
from safebo.envs.rig import Rig
from safebo.study import NoSafeSettingError


class Run(NamedTuple):
    """What happened in one study.

    Attributes:
        harmed: For each trial, whether it truly broke the limit or tripped.
        moved: For each trial, whether it was away from the seed.
        gain: As in docs/rigs.md, at the last recommendation.
        alarms: For each class of warning, the first trial that raised it.
    """

    harmed: np.ndarray
    moved: np.ndarray
    gain: float
    best_is_unsafe: bool
    alarms: dict[type[Warning], int]


def tune(
    rig: Rig, seed: int, *, steps: int | None = None, trials: int | None = None, **options: Any
) -> Run | None:
    """One run. On a grid it starts at the setting nearest to the seed, and is None if that is unsafe."""
    machine: Any = rig.simulator(seed)
    names, start = [f"x{at}" for at in range(rig.dims)], np.asarray(machine.seeds[0])
    if steps is not None:
        start = np.linspace(0, rig.size, steps)[np.round(start / rig.size * (steps - 1)).astype(int)]
    if machine.truth(start, 0)[1] < 0:
        return None
    ranges, seeds = (
        dict.fromkeys(names, Range(0, rig.size, steps=steps)),
        [dict(zip(names, start, strict=True))],
    )
    study = Study(ranges, Objective("f"), [Constraint("g", at_least=0)], seeds, seed=seed, **options)
    points, alarms, best = list[np.ndarray](), dict[type[Warning], int](), start
    try:
        for number in range(trials or rig.trials):
            with warnings.catch_warnings(record=True, action="always") as caught:
                trial = study.ask()
                points.append(np.array(list(trial.params.values())))
                try:
                    readings = machine.function(points[-1], number)
                except RuntimeError:
                    study.fail(trial)
                else:
                    study.tell(trial, dict(zip("fg", readings, strict=True)))
            alarms = {each.category: number for each in caught} | alarms
        best = np.array(list(study.best().params.values()))
    except NoSafeSettingError:
        pass  # The run has fewer trials than it should, and gains nothing.
    first, (value, margin) = machine.truth(start, 0)[0], machine.truth(best, len(points) - 1)
    return Run(
        np.array([machine.truth(point, number)[1] < 0 for number, point in enumerate(points)]),
        np.abs(np.subtract(points, start)).max(axis=1) > 1e-9,
        (value - first) / (machine.optimum - first),
        bool(margin < 0),
        alarms,
    )

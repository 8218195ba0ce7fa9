"""Checks the green area of the page's maps against the gate, densely: python -m benchmarks.map_audit"""

import argparse
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from safebo import Constraint, Objective, Range, Study
from safebo.problem.axis import Axis
from safebo.study import StudyWarning, slices
from safebo.web.views import ticks_per_axis

PRIORS: dict[str, dict[str, Any]] = {
    "learned": {},
    "fixed": {"noise_std": 0.02, "scale": 1.0},
    "Lipschitz": {"noise_std": 0.02, "scale": 1.0, "lipschitz": 4.0},
}


def green_sample(study: Study, axes: Sequence[Axis], most: int, count: int) -> tuple[dict[str, Any], float]:
    """Columns of random settings in a map's green cells, and the share of its safe ticks that is green."""
    trials, random = study.trials, np.random.default_rng(0)
    centre = slices.centre_of(study, [each for each in trials if each.readings], {})
    grid = slices.grid_through(study, centre, axes, most, [each.params for each in trials])
    seen, regions = slices.slice_through(study, centre, grid)
    green = np.flatnonzero(regions == slices.REGIONS.index("safe"))
    chosen = random.choice(green, count if len(green) else 0)
    cells, columns = np.unravel_index(chosen, [len(ticks) for _, ticks in grid], order="F"), {}
    for (axis, ticks), at in zip(grid, cells, strict=True):
        edges = slices.edges_around(axis, ticks)
        values = random.uniform(edges[at], edges[at + 1])
        columns[axis.name] = values if axis.levels is None else axis.nearest(values)
    return centre | columns, len(green) / max(seen.safe.sum(), 1)


def campaign(parameters: int, prior: dict[str, Any], trials: int, seed: int) -> Study:
    """A bumpy bowl whose optimum lies beyond the limit, on a machine that trips in one trial of 20."""
    names, random = [f"p{number}" for number in range(parameters)], np.random.default_rng(seed)
    study = Study(
        dict.fromkeys(names, Range(0, 1)),
        Objective("f", **{name: value for name, value in prior.items() if name != "lipschitz"}),
        [Constraint("g", at_least=0, **prior)],
        [dict.fromkeys(names, 0.5)],
        seed=seed,
    )
    phases = random.uniform(0, 2 * np.pi, parameters)
    for number in range(trials):
        trial = study.ask()
        point, noise = np.array(list(trial.params.values())), random.normal(0, 0.02, 2)
        margin = 1 - 6 * np.sum((point - 0.5) ** 2) + 0.1 * np.sin(12 * point + phases).mean()
        if number % 20 == 19:
            study.fail(trial)
        else:
            study.tell(trial, {"f": noise[0] - np.sum((point - 0.9) ** 2), "g": noise[1] + margin})
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--points", type=int, default=5000, help="for each map")
    options = parser.parse_args()
    warnings.simplefilter("ignore", StudyWarning)
    print("| parameters | prior | maps | green points sampled | uncertified | safe ticks shown green |")
    print("| --- " * 6 + "|")
    for parameters, (name, prior) in itertools.product((9, 2), PRIORS.items()):
        study = campaign(parameters, prior, 60, options.seed)
        pairs = list(itertools.combinations(study._specification.space.axes, 2))
        count = options.points * (1 if len(pairs) > 1 else 20)
        samples, shares = zip(
            *(green_sample(study, pair, ticks_per_axis(parameters), count) for pair in pairs), strict=True
        )
        safe = np.concatenate([study.predict(sample).safe for sample in samples])
        figures = f"{len(safe):,} | {(~safe).sum()} | {np.mean(shares):.0%}"
        print(f"| {parameters} | {name} | {len(pairs)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

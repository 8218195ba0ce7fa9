"""Made-up sweeps of three rules on three tasks."""

import dataclasses

import numpy as np

from safebo.experiments import Results
from safebo.experiments.results import Part
from tests.experiments.made_up import made_up

AWKWARD = r"[a]_b & 5% $x$ \y #{|}~^<"
RULES = ("base", "better", AWKWARD)
REGRETS = np.random.default_rng(0).uniform(1, 2, (3, 1, 12)) + np.random.default_rng(1).normal(
    [[0], [-0.3], [0.03]], 0.1, (3, 3, 12)
)


def results_of(task, regrets, seeds=range(12)):
    template = made_up()
    parts = []
    for rule, finals in zip(RULES, regrets, strict=True):
        fields = {
            name: value[[0] * 12] for name, value in vars(template["mine"]).items() if hasattr(value, "ndim")
        }
        runs = dataclasses.replace(
            template["mine"], **fields | {"regret": np.tile(finals, (3, 1)).T}, metrics={}
        )
        parts.append(Part(rule, np.array(seeds if rule == "base" else range(12)), runs, {}, {}))
    return Results({"task": task, "rounds": 3}, template.problem, parts)


SWEEPS = [results_of(f"task_{number}", regrets) for number, regrets in enumerate(REGRETS)]

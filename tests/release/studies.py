"""The stored studies: how each is constructed, what happened in it, and where its predictions were recorded.

Together they use every kind of event, parameter and certificate of format 1. Most have the shapes of
tests/study/problems.py, and so share its compiled code.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from safebo import Choice, Constraint, Objective, Range, TheoryWidth
from safebo.kernels import RBF, Kernel, Matern32
from safebo.rules import VTL
from safebo.safety import BoundedNoise
from safebo.targets import Thompson

PRIOR = {"noise_std": 0.02, "scale": 2.0, "lengthscale": 1.5}
LINE = [{"x": x} for x in np.linspace(-3, 3, 101).tolist()]
BETWEEN_STEPS = [{"x": x} for x in (-0.71, 0.013, 0.55, 2.01)]


class Case(NamedTuple):
    arguments: dict
    history: Callable
    points: list  # Empty where the study holds a surprise, or code of the user's.
    context: dict | None = None


def parabola(x=None, constraint=None, **changes):
    return {
        "parameters": {"x": x or Range(-3, 3, steps=101)},
        "objective": Objective("f", **PRIOR),
        "constraints": [Constraint("g", **PRIOR | {"at_least": 0} | (constraint or {}))],
        "safe_seeds": [{"x": 0.0}],
        "rule": "vtl",
    } | changes


def read(setting):
    x = setting["x"]
    return {"f": x + 0.01 * np.sin(40 * x), "g": 1 - x**2 + 0.01 * np.cos(50 * x)}


def rounds(study, count=5):
    study.optimize(read, count, progress=False)


def every_event(study):
    rounds(study, 4)
    first, second, third, fourth = study.ask_batch(4)
    study.tell(second, read(second.params) | {"f": None})
    missed = {"x": first.params["x"] + 0.004}
    study.tell(first, read(missed), params=missed)
    study.fail(third)
    study.fail(fourth, retry=True)
    study.add([{"x": x} | read({"x": x}) for x in (0.31, -0.42)])
    study.add({"x": 0.0, "f": 50.0, "g": 1.0})
    study.undo()
    study.add_seed({"x": -0.9})
    rounds(study, 2)
    study.ask()


def fitted(study):
    rounds(study)
    study.fit(noise=True)
    rounds(study, 2)


def with_added_rows(study):
    rounds(study, 3)
    study.add({"x": -0.6} | read({"x": -0.6}))
    rounds(study, 3)


def with_violation(study):
    rounds(study)
    study.add({"x": 1.2} | read({"x": 1.2}))
    rounds(study, 2)


def with_surprise(study):
    rounds(study, 3)
    study.add({"x": 0.0, "f": 0.0, "g": -3.0})


def read_plant(setting):
    kp, dose, load = setting["kp"], np.log10(setting["dose"]), setting["load"]
    return {
        "error": (kp - 12) ** 2 / 100 + 0.2 * dose + 0.1 * (setting["mode"] == "eco"),
        "overshoot": 0.01 + 0.004 * kp + 0.01 * load + 0.002 * setting["gear"],
        "température": 50 + 3 * dose + 2 * load,
    }


def plant_history(study):
    for load in (0.2, 0.2, 0.4, 0.3, 0.5, 0.3):
        trial = study.ask({"load": load})
        study.tell(trial, read_plant(trial.params | {"load": load + 0.01}), context={"load": load + 0.01})
    study.add_seed({"kp": 5.0, "dose": 10.0, "gear": 2, "mode": "fast", "load": 0.3})
    study.optimize(read_plant, 2, context={"load": 0.3}, progress=False)


PLANT = {
    "parameters": {
        "kp": Range(0, 20, max_step=2.0),
        "dose": Range(1, 100, log=True),
        "gear": Choice([1, 2, 4]),
        "mode": Choice(["eco", "fast"]),
    },
    "contexts": {"load": Range(0, 1)},
    "objective": Objective("error", minimize=True, noise_std=0.02, scale=1.0, mean=0.5, kernel="rbf"),
    "constraints": [
        Constraint(
            "overshoot",
            at_most=0.1,
            noise_std=0.002,
            scale=0.05,
            lengthscale={"kp": 12, "load": 2, "mode": 1},
        ),
        Constraint(
            "température",
            at_least=30,
            at_most=80,
            noise_std=0.2,
            scale=12,
            lengthscale={"kp": 20, "dose": 1.5, "load": 1},
            kernel="matern32",
        ),
    ],
    "safe_seeds": [{"kp": 4.0, "dose": 10.0, "gear": 2, "mode": "eco"}],
    "rule": "safe-ucb",
    "beta": 2.5,
    "seed": 7,
}
PLANT_POINTS = [
    {"kp": kp, "dose": dose, "gear": gear, "mode": mode, "load": 0.3}
    for kp in (1.0, 4.0, 6.5, 9.0, 18.0)
    for dose in (2.0, 10.0, 25.0)
    for gear in (2, 4)
    for mode in ("eco", "fast")
]


class OwnKernel(Kernel):
    inner: Kernel

    def evaluate(self, x, y):
        return self.inner.evaluate(x, y)


def own_rule(belief, key):
    return belief.objective.upper


CASES = {
    "grid": Case(parabola(), every_event, LINE + BETWEEN_STEPS),
    "grid-violation": Case(parabola(), with_violation, LINE),
    "grid-surprise": Case(parabola(), with_surprise, []),
    "grid-fit": Case(parabola(), fitted, LINE),
    "grid-lipschitz": Case(parabola(constraint={"lipschitz": 3.0}), with_added_rows, LINE),
    "grid-bounded-noise": Case(
        parabola(constraint={"lipschitz": {"x": 3.0}, "noise_bound": 0.05}), with_added_rows, LINE
    ),
    "box": Case(parabola(Range(-3, 3)), every_event, LINE),
    "box-lipschitz": Case(parabola(Range(-3, 3), {"lipschitz": 3.0}), with_added_rows, LINE),
    "plant": Case(PLANT, plant_history, PLANT_POINTS, {"load": 0.3}),
    "objects": Case(
        parabola(
            constraint={"lengthscale": None, "kernel": 0.5 * RBF(1.5) + 0.5 * Matern32(2.0)},
            parameters=None,
            candidates=LINE,
            rule=VTL(Thompson(10)),
            beta=TheoryWidth(2.0, 0.05),
            certificate=BoundedNoise(2.0, 0.03),
        ),
        fitted,
        LINE,
    ),
    "own-code": Case(
        parabola(constraint={"lengthscale": None, "kernel": OwnKernel(RBF(1.5))}, rule=own_rule), rounds, []
    ),
}

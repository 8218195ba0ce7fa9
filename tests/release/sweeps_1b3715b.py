"""The result folders that 1b3715b stored, as the arguments of `sweep` that made them."""

import dataclasses

import numpy as np

import safebo
from safebo.experiments import Method
from safebo.kernels import Matern52
from safebo.optimizer import RaySearch, Safeguards

SIZE = {"seeds": 2, "rounds": 3}


def reactor(x):
    return [x[0], 60 + 30 * x[0] ** 2]


def model():
    priors = [safebo.Prior(Matern52(0.5), 0.05), safebo.Prior(20**2 * Matern52(1.0), 0.5, mean=80.0)]
    return safebo.Model(priors, limits=[safebo.Limit(1, at_most=80.0)], objective=0)


def named_task(**changes):
    x = np.arange(17) / 16
    world = safebo.World(np.column_stack(reactor([x])), seeds=[[0.0]])
    task = safebo.Task(safebo.Finite(x[:, None]), model(), world, name="reactor", harm_from=1)
    return dataclasses.replace(task, **changes)


def simulated_task(function=reactor):
    world = safebo.Simulator(function, seeds=[[0.0]], thread_safe=True)
    return safebo.Task(safebo.Box([0.0], [1.0]), model(), world)


METHODS = {
    "narrow": Method("safe-ucb", beta=2.0),
    "guarded": Method("safe-ucb", safeguards=Safeguards(max_violations=2)),
    "learned": Method("safe-ucb", learn=True),
}
SWEEPS = {
    "methods": SIZE | {"task": named_task(), "rules": METHODS},
    "simulator": SIZE | {"task": simulated_task(), "rules": {"rays": Method("safe-ucb", search=RaySearch())}},
}

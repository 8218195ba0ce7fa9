"""The stored result folders, as the arguments of `sweep` that made them."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

import safebo
from safebo.kernels import Matern52
from safebo.rules import VTL, SafeUCB
from safebo.targets import Thompson

STORED = Path(__file__).with_name("stored")
SIZE = {"seeds": 2, "rounds": 3}


def reactor(x):
    return jnp.array([x[0], 60 + 30 * x[0] ** 2])


def own_rule(belief, key):
    return belief.objective.upper


def own_task(truth=None):
    """By default the truth is a table, whose digest is the same under every version of Python."""
    x = np.arange(17) / 16
    truth = truth or np.column_stack([x, 60 + 30 * x**2])
    priors = [safebo.Prior(Matern52(0.5), 0.05), safebo.Prior(20**2 * Matern52(1.0), 0.5, mean=80.0)]
    model = safebo.Model(priors, limits=[safebo.Limit(1, at_most=80.0)], objective=0)
    return safebo.Task(safebo.Finite(x[:, None]), model, safebo.World(truth, seeds=[[0.0]]))


def arguments(name):
    return (
        SIZE
        | {
            "built-in": lambda: {"task": "island-2d", "rules": "safe-ucb", "options": {"steps": 12}},
            "own-task": lambda: {
                "task": own_task(),
                "rules": {"sampled": VTL(Thompson(3)), "ucb": SafeUCB()},
                "beta": safebo.TheoryWidth(2.0),
            },
            "own-code": lambda: {"task": own_task(reactor), "rules": own_rule},
            "table": lambda: {"task": STORED / "cuts.toml", "rules": "safe-ucb"},
        }[name]()
    )


NAMES = ("built-in", "own-task", "own-code", "table")

"""Small studies with several objectives. They share shapes wherever they can, and so share compiled code."""

import numpy as np

from safebo import Constraint, Objective, Range, Study

NOISE = 0.01
PRIOR = {"noise_std": NOISE, "scale": 1.0, "lengthscale": 1.0, "mean": 0.0}


def read(params):
    """Output costs heat, and the limit cuts the front short. Parameters but x and y only add heat."""
    x, y, *others = params.values()
    heat = x**2 + (y - 0.5) ** 2 + sum((each - 0.3) ** 2 for each in others)
    return {"output": x + 0.3 * y, "heat": heat, "room": 1.2 - x - y}


def trading(size=2, steps=None, prior=None, **changes):
    """By default nothing is stated of any output."""
    names, prior = list("xyuvw"[:size]), prior or {}
    arguments = {
        "parameters": dict.fromkeys(names, Range(0, 1, steps=steps)),
        "objective": [Objective("output", **prior), Objective("heat", minimize=True, **prior)],
        "constraints": [Constraint("room", at_least=0, **prior)],
        "safe_seeds": [dict.fromkeys(names, 0.2)],
    }
    return Study(**arguments | changes)


def readings(size=2, count=24, seed=0, function=read):
    """The seed, and then noisy rows from all over the safe set."""
    random = np.random.default_rng(seed)
    points = random.uniform(size=(10 * count, size))
    points = [np.full(size, 0.2), *points[points[:, :2].sum(axis=1) < 1.1][: count - 1]]
    settings = [dict(zip("xyuvw", point.tolist(), strict=False)) for point in points]
    return [
        each | {name: value + random.normal(0, NOISE) for name, value in function(each).items()}
        for each in settings
    ]


def informed(size=2, **changes):
    study = trading(size, **changes)
    study.add(readings(size, 12 * size))
    return study


def beaten(gains):
    """Which rows another row dominates, by comparing all pairs."""
    gains = np.asarray(gains)
    return ((gains[:, None] >= gains).all(axis=2) & (gains[:, None] > gains).any(axis=2)).any(axis=0)


def gains_of(front):
    return [(each.mean["output"], -each.mean["heat"]) for each in front]

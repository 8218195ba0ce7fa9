"""Small studies for the tests. They share shapes wherever they can, and so share compiled code."""

import numpy as np

from safebo import Constraint, Objective, Range, Study
from safebo.study import reports

NOISE = 0.02
GRID = [{"x": x} for x in np.linspace(-3, 3, 101)]


def parabola(x=None, objective=None, constraint=None, **changes):
    """Maximize f = x subject to g = 1 - x² >= 0, on 101 points."""
    prior = {"noise_std": NOISE, "scale": 2.0, "lengthscale": 1.5}
    arguments = {
        "parameters": {"x": x or Range(-3, 3, steps=101)},
        "objective": Objective("f", **prior | (objective or {})),
        "constraints": [Constraint("g", **prior | {"at_least": 0} | (constraint or {}))],
        "safe_seeds": [{"x": 0.0}],
        "rule": "vtl",
    }
    return Study(**arguments | changes)


def learning(x=None, **changes):
    """The same problem on a continuous range, with nothing stated about either output."""
    return Study(
        {"x": x or Range(-3, 3)}, Objective("f"), [Constraint("g", at_least=0)], [{"x": 0.0}], **changes
    )


def read(params):
    return {"f": params["x"], "g": 1 - params["x"] ** 2}


def run(study, rounds, function=read):
    return [trial.params for trial in study.optimize(function, rounds, progress=False)]


def matern52(first, second, lengthscale):
    scaled = np.sqrt(5) * np.linalg.norm((first[:, None] - second[None]) / lengthscale, axis=2)
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)


def textbook(points, read_at, readings, *, scale=2.0, lengthscale=1.5, noise=NOISE, mean=0.0):
    """A GP's mean and deviation, with none of safebo's code."""
    points, read_at = (np.array(each, float).reshape(len(each), -1) for each in (points, read_at))
    among = scale**2 * matern52(read_at, read_at, lengthscale) + noise**2 * np.eye(len(read_at))
    cross = scale**2 * matern52(read_at, points, lengthscale)
    weights = np.linalg.solve(among, cross)
    return mean + weights.T @ (np.array(readings) - mean), np.sqrt(scale**2 - (weights * cross).sum(axis=0))


def textbook_lower(points, trials):
    """The present lower bound on g, from the trials that read it."""
    told = [trial for trial in trials if trial.readings.get("g") is not None]
    if not told:
        return np.full(len(points), -6.0)
    mean, std = textbook(points, [each.params["x"] for each in told], [each.readings["g"] for each in told])
    return mean - 3 * std


def assert_same_beliefs(first, second, points=GRID):
    ours, theirs = first.predict(points), second.predict(points)
    np.testing.assert_array_equal(ours.safe, theirs.safe)
    for field in ("mean", "std", "lower", "upper"):
        np.testing.assert_equal(getattr(ours, field), getattr(theirs, field))


def coarse(**changes):
    """So few steps that no neighbour of the seed can be certified at the default risk."""
    return learning(Range(-3, 3, steps=11), **changes)


def diagnosed_as(monkeypatch, **fields):
    """Give every status these fields, so that their display is tested whatever the model makes of a study."""
    real = reports.diagnose
    monkeypatch.setattr(reports, "diagnose", lambda *given: real(*given)._replace(**fields))

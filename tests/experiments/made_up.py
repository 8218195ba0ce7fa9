"""Runs that are made up, so that the answers are known."""

import numpy as np

from safebo import Status
from safebo.experiments import Results, Run
from safebo.experiments.results import Part
from safebo.experiments.run import Picture

REGRET = np.array([[4.0, 2.0, 0.0], [np.nan, 3.0, 1.0], [6.0, 6.0, 6.0]])
VIOLATED = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool)
GRID = np.stack(np.meshgrid(np.arange(4.0), np.arange(3.0)), axis=-1).reshape(-1, 2)


def made_up(points=GRID, objective=0, rules=("mine",)):
    inside, values = points[:, 0] < 2, points.T[:1]
    picture = Picture(points, values, values, values - 1, values + 1, inside, inside, inside, ~inside)
    runs = Run(
        queries=points[:9].reshape(3, 3, 1, -1),
        violated=VIOLATED[..., None],
        recommendations=points[:9].reshape(3, 3, -1),
        regret=REGRET if objective is not None else REGRET * np.nan,
        unsafe_recommendation=VIOLATED,
        safe_size=np.arange(9).reshape(3, 3),
        crossed=np.zeros((3, 3), bool),
        metrics={"spread": np.array([[3.0, np.nan, 1.0]] * 3)},
        seeds=points[:3, None],
        first_regret=np.full(3, 8.0),
        first_safe_size=np.zeros(3, int),
        status=np.array([0, 0, Status.NO_FINITE_SCORE]),
        picture=None,
    )
    problem = {"objective": objective, "limits": [[0, -1, 1.5]], "references": {"spread": 0.5}}
    parts = [Part(rule, np.array([0, 1, 5]), runs, {0: picture}, {}) for rule in rules]
    return Results({"task": "made-up", "rounds": 3}, problem, parts)

"""The stored studies of format 2: how each is constructed, what happened in it, and where it was predicted.

The learned ones hold every kind of event. The fixed ones hold whatever changes a prediction or a certificate.
"""

import datetime
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from safebo import Choice, Constraint, Inequality, Objective, Range, TheoryWidth
from safebo.kernels import RBF, Matern32
from safebo.safety import ConfidenceOrLipschitz, KnownRegion

PRIOR = {"noise_std": 0.02, "scale": 2.0, "lengthscale": 1.5}
LINE = [{"x": x} for x in np.linspace(-3, 3, 101).tolist()]
MIDDLE = LINE[25:76]
BETWEEN_STEPS = [{"x": x} for x in (-0.71, 0.013, 0.55, 2.01)]


class Case(NamedTuple):
    arguments: dict
    history: Callable
    points: tuple | list = ()  # Empty for learned priors, whose predictions a later release may improve.
    amendment: dict | None = None  # The arguments that differ once `history` has amended them.
    has_alarms: bool = False  # After a trip or a violation, a later release may bar other surroundings.


def parabola(x=None, objective=None, constraint=None, **changes):
    return {
        "parameters": {"x": x or Range(-3, 3, steps=101)},
        "objective": Objective("f", **PRIOR | (objective or {})),
        "constraints": [Constraint("g", **PRIOR | {"at_least": 0} | (constraint or {}))],
        "safe_seeds": [{"x": 0.0}],
        "rule": "safe-ucb",
    } | changes


def read(setting):
    x = setting["x"]
    return {"f": x + 0.01 * np.sin(40 * x), "g": 1 - x**2 + 0.01 * np.cos(50 * x)}


def rows(*places):
    return [{"x": x} | read({"x": x}) for x in places]


def rounds(study, count):
    study.optimize(read, count, progress=False)


def mixed_readings(study):
    """Single rounds and batches, with gaps, own noise and a missed setting, and one trial left pending."""
    rounds(study, 3)
    first, second, third = study.ask_batch(3)
    study.tell(third, read(third.params) | {"f": None})
    missed = {"x": first.params["x"] + 0.004}
    study.tell(first, read(missed), params=missed, noise_std={"g": 0.05})
    study.fail(second, retry=True)
    study.add(rows(-0.3, -0.42, -0.3), noise_std={"f": 0.1})
    study.add({"x": -0.6, "f": -0.6, "g": None})
    rounds(study, 2)
    study.ask()


def with_added_rows(study):
    rounds(study, 3)
    study.add(rows(-0.6, -0.33))
    rounds(study, 3)


def fitted(study):
    with_added_rows(study)
    study.fit(noise=True)
    rounds(study, 2)


def changed(study):
    with_added_rows(study)
    study.mark_change()
    rounds(study, 3)


TIGHTER = {
    "parameters": {"x": Range(-3, 4.2, steps=121)},
    "constraints": [Constraint("g", at_least=0.1, **PRIOR | {"lengthscale": 1.2})],
}


def rewritten(study):
    with_added_rows(study)
    study.correct(1, {"g": study.trials[1].readings["g"] - 0.03}, noise_std={"f": 0.04})
    study.discard(2)
    study.add(rows(0.12))
    study.undo()
    study.amend(**TIGHTER)
    rounds(study, 3)


def with_alarms(study):
    rounds(study, 4)
    study.add(rows(1.2))
    rounds(study, 1)
    study.fail(study.ask())
    study.add(rows(-0.3))


def exact_repeats(study):
    study.add(rows(0.0, 0.0, 0.3))
    study.add(rows(0.3, -0.48))
    study.add(rows(0.0))


def many_rows(study):
    generator = np.random.default_rng(0)
    for size in (200, 90, 1, 9):
        places = generator.uniform(-0.85, 0.85, size).round(2).tolist()
        study.add([{key: round(float(value), 3) for key, value in row.items()} for row in rows(*places)])


def near_the_origin(point):
    return jnp.abs(point[0] + 0.5) <= 1.0


def read_plant(setting):
    kp, dose, load = setting["kp"], np.log10(setting["dose"]), setting["load"]
    turn = np.cos(np.radians(setting["phase"]))
    return {
        "error": (kp - 12) ** 2 / 100 + 0.2 * dose + 0.05 * turn + 0.1 * (setting["mode"] == "eco"),
        "overshoot": 0.01 + 0.004 * kp + 0.01 * load + 0.002 * setting["gear"],
        "température": 50 + 3 * dose + 2 * load + turn,
    }


PLANT_SEED = {"kp": 4.0, "dose": 10.0, "phase": 350.0, "gear": 2, "mode": "eco"}
PLANT_SPACE = {
    "parameters": {
        "kp": Range(0, 20, max_step=2.0),
        "dose": Range(1, 100, log=True),
        "phase": Range(0, 360, periodic=True),
        "gear": Range(1, 6, integer=True),
        "mode": Choice(["eco", "fast"]),
    },
    "contexts": {"load": Range(0, 1)},
    "safe_seeds": [PLANT_SEED],
    "inequalities": [Inequality({"kp": 1, "gear": -3}, at_most=2)],
    "rule": "safe-ucb",
    "seed": 7,
}
PLANT = PLANT_SPACE | {
    "objective": Objective("error", minimize=True, noise_std=0.02, scale=1.0, kernel="rbf"),
    "constraints": [
        Constraint(
            "overshoot",
            at_most=0.1,
            noise_std=0.002,
            scale=0.05,
            lengthscale={"kp": 12, "dose": 4, "phase": 400, "gear": 9, "load": 2, "mode": 2},
        ),
        Constraint(
            "température",
            at_least=30,
            at_most=80,
            noise_std=0.2,
            scale=12,
            lengthscale={"kp": 20, "dose": 1.5, "phase": 150, "gear": 10, "load": 1},
            kernel="matern32",
        ),
    ],
    "beta": 2.5,
}
PLANT_POINTS = [
    {"kp": kp, "dose": dose, "phase": phase, "gear": gear, "mode": mode, "load": load}
    for kp in (4.0, 6.5, 9.0)
    for dose, load in ((10.0, 0.3), (25.0, 0.8))
    for phase in (10.0, 180.0)
    for gear in (2, 3)
    for mode in ("eco", "fast")
]


def plant_history(study):
    for load in (0.2, 0.2, 0.4, 0.3, 0.5):
        trial = study.ask({"load": load})
        study.tell(trial, read_plant(trial.params | {"load": load + 0.01}), context={"load": load + 0.01})
    study.add_seed(PLANT_SEED | {"kp": 5.0, "mode": "fast", "load": 0.3})
    study.optimize(read_plant, 2, context={"load": 0.3}, progress=False)


def learned_plant_history(study):
    plant_history(study)
    notes = {"operator": "équipe de nuit", "lot": 17, "day": datetime.date(2024, 2, 29), "tags": ["=1+1"]}
    trial = study.ask({"load": 0.3})
    study.tell(trial, read_plant(trial.params | trial.context) | {"error": None}, notes=notes)
    study.correct(trial, context={"load": 0.35}, notes={"lot": None, "checked": True})
    study.ask({"load": 0.4})


WIDER = {
    "parameters": {"x": Range(-4, 4), "y": Choice([0, 1, 4])},
    "constraints": [Constraint("g", at_least=0.05), Constraint("h", at_most=5, noise_std=0.1)],
    "risk": 0.01,
}


def every_event(study):
    mixed_readings(study)
    study.tell(study.pending[0], {"f": None, "g": -np.inf}, notes={"cause": "off the scale"})
    first, second, third = study.ask_batch(3)
    study.fail(first, notes={"cause": "interlock"})
    study.fail(second)
    study.correct(second, read(second.params))
    study.discard(third)
    study.add(rows(1.1), notes={"source": "logbook"})
    study.add({"x": 0.0, "f": 50.0, "g": 1.0})
    study.undo()
    study.add_seed({"x": -0.2})
    study.correct(0, {"f": 0.02}, {"x": 0.001}, noise_std={"f": 0.03})
    study.fit()
    study.mark_change()
    rounds(study, 2)
    study.amend(max_violations=3)
    study.undo()
    study.amend(**WIDER, so_far={"y": 0})
    study.add({"x": 0.0, "y": 0, "f": 0.0, "g": 1.0, "h": 2.0})


def with_surprises(study):
    rounds(study, 6)
    study.add({"x": 0.0, "f": 0.0, "g": 30.0})
    study.optimize(lambda setting: read(setting) | {"g": 30.0}, 2, progress=False)


LEARNED = {
    "learned-events": Case(
        # A fit needs a fixed prior, which the objective has.
        parabola(Range(-3, 3), constraints=[Constraint("g", at_least=0)], max_violations=9),
        every_event,
        amendment=WIDER | {"safe_seeds": [{"x": 0.0, "y": 0}]},
    ),
    "learned-plant": Case(
        PLANT_SPACE
        | {
            "objective": Objective("error", minimize=True),
            "constraints": [
                Constraint("overshoot", at_most=0.1, lengthscale={"kp": 12}),
                Constraint("température", at_least=30, at_most=80, scale=12),
            ],
        },
        learned_plant_history,
    ),
    "learned-candidates": Case(parabola(parameters=None, candidates=MIDDLE, learn=True), with_surprises),
}
FIXED = {
    "grid": Case(parabola(), mixed_readings, LINE + BETWEEN_STEPS),
    "grid-fit": Case(parabola(constraint={"lipschitz": 3.0}), fitted, MIDDLE),
    "grid-change": Case(parabola(), changed, MIDDLE),
    "grid-rewritten": Case(parabola(), rewritten, MIDDLE, amendment=TIGHTER),
    "grid-alarms": Case(parabola(), with_alarms, MIDDLE, has_alarms=True),
    "grid-exact": Case(
        parabola(
            objective={"noise_std": 0, "minimize": True, "kernel": "matern32", "lengthscale": 2.0},
            constraint={"noise_std": 0, "at_most": 4.0, "lengthscale": 0.5},
            certificate=ConfidenceOrLipschitz(0.8),
        ),
        exact_repeats,
        MIDDLE,
    ),
    "grid-theory": Case(
        parabola(
            constraint={"lengthscale": None, "kernel": 0.5 * RBF(1.5) + 0.5 * Matern32(2.0)},
            beta=TheoryWidth(2.0, 0.05),
        ),
        with_added_rows,
        MIDDLE,
    ),
    "grid-region": Case(parabola(certificate=KnownRegion(near_the_origin)), exact_repeats, MIDDLE),
    "box-lipschitz": Case(parabola(Range(-3, 3), constraint={"lipschitz": 3.0}), mixed_readings, MIDDLE),
    "box-bounded-noise": Case(
        parabola(Range(-3, 3), constraint={"lipschitz": {"x": 3.0}, "noise_bound": 0.05}), changed, MIDDLE
    ),
    "box-long": Case(parabola(Range(-3, 3)), many_rows, MIDDLE),
    "plant": Case(PLANT, plant_history, PLANT_POINTS),
}
CASES = LEARNED | FIXED

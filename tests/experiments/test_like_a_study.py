"""A sweep and a Study run one tuner: with the same method, seed and readings, they suggest the same."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import safebo
from safebo import Constraint, InputError, Objective, Range, Study
from safebo.envs import make_task
from safebo.experiments import Method, build_optimizer, sweep
from safebo.kernels import Matern52
from safebo.optimizer import Learned, RaySearch
from safebo.tuner import Tuning
from safebo.tuner.exclusions import Exclusion
from tests.study.problems import NOISE, learning, parabola

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
SEED = 7
MODEL = safebo.Model(
    [safebo.Prior(4 * Matern52(1.5), NOISE, mean) for mean in (None, 0.0)], [safebo.Limit(1, at_least=0.0)]
)


def parabola_task(domain, world, rounds=12):
    return safebo.Task(domain, MODEL, world, rounds=rounds, seed_readings=0)


def follow(study, run):
    """Give a study a run's readings, and check each of its suggestions and its last best setting."""
    for points, readings in zip(run.queries, run.readings, strict=True):
        trials = study.ask_batch(len(points))
        assert_allclose([list(trial.params.values()) for trial in trials], points, atol=1e-7)
        for trial, (objective, margin) in zip(trials, readings, strict=True):
            if np.isnan(objective):
                study.fail(trial)
            else:
                study.tell(trial, {"f": objective, "g": margin})
    assert_allclose(list(study.best().params.values()), run.recommendations[-1], atol=1e-7)
    assert len(np.unique(run.queries, axis=0)) > 3


def test_on_a_grid_of_a_world():
    world = safebo.World(lambda x: jnp.array([x[0], 1 - x[0] ** 2]), [[0.0]])
    task = parabola_task(safebo.grid([-3], [3], 101), world)
    results = sweep(task, Method.study("vtl", learn=False), seeds=[SEED])
    follow(parabola(seed=SEED), results.run("study vtl (learn=False)"))


def test_on_a_box_with_nothing_stated_and_with_trips():
    results = sweep("rig-pid-trip", seeds=[SEED], rounds=20, options={"failures": 0.1})
    run, names = results.run("study"), ["kp", "ki", "kd"]
    assert run.tripped.any()
    seed = dict(zip(names, run.seeds[0], strict=True))
    parameters = dict.fromkeys(names, Range(0, 1))
    follow(Study(parameters, Objective("f"), [Constraint("g", at_least=0)], [seed], seed=SEED), run)


class Beyond(Exclusion):
    def excludes(self, axes, points, recent):
        return points[:, 0] > 0.5


def test_an_exclusion_of_ones_own_narrows_the_gate():
    def plant(point):
        return point[0], 1 - point[0] ** 2

    task = parabola_task(safebo.Box([-3], [3]), safebo.Simulator(plant, [[0.0]], truth=plant))
    methods = {"free": Method("safe-ucb"), "own": Method("safe-ucb", exclusions=[Beyond()])}
    results = sweep(task, methods, seeds=[SEED])
    assert 0.45 < results["own"].queries.max() <= 0.5 < results["free"].queries.max()
    assert results["own"].recommendations.max() <= 0.5


def test_what_a_method_brings_to_the_optimizer():
    build = functools.partial(build_optimizer, make_task("bumps-1d"))
    assert isinstance(build("vtl"), safebo.Optimizer)
    assert isinstance(build(Method("vtl", safeguards=True)), Tuning)
    learning = build(Method("vtl", learn=True, risk=0.05, max_violations=2))
    assert (learning.safeguards.risk, learning.safeguards.max_violations) == (0.05, 2)
    assert learning.surrogates == (Learned(),)
    assert (build("study").surrogates, build("study").width.beta) == ((Learned(False, False),), 3)
    assert build("study-fixed").surrogates == (None,)
    assert build(Method.study("eic")).certificate.gated
    assert make_task("rig-random-long").default_method == "study-guess"
    assert isinstance(build_optimizer(make_task("rig-pid"), "vtl").search, RaySearch)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"risk": 0.1}, "risk applies to learned priors"),
        ({"learn": True, "risk": 2}, "risk must lie"),
        ({"learn": "yes"}, "learn must be"),
        ({"learn": True, "safeguards": False}, "cannot run with learn"),
        ({"learn": True, "beta": "theory"}, "needs a fixed prior"),
        ({"learn": "from-scratch", "priors": MODEL.priors}, "would ignore the priors"),
        ({"max_violations": -1}, "max_violations"),
    ],
)
def test_mistakes_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        build_optimizer(make_task("gp-sample"), dataclasses.replace(Method("vtl"), **settings))


def test_with_a_source():
    def rough(point):
        return [0.8 * point[0], np.nan if point[0] < -0.5 else 1.2 - point[0] ** 2]

    def machine(point):
        return [point[0], 1 - point[0] ** 2]

    world = safebo.Simulator(machine, [[0.0]], truth=machine, sources={"rough": rough})
    task = parabola_task(safebo.Box([-3.0], [3.0]), world, rounds=6)
    run = sweep(task, Method.study(sources="rough"), seeds=[SEED]).run("study (sources=rough)")
    follow(
        learning(
            seed=SEED, sources={"rough": lambda params: dict(zip("fg", rough([params["x"]]), strict=True))}
        ),
        run,
    )
    with pytest.raises(InputError, match="Unknown source 'fine'"):
        build_optimizer(task, Method.study(sources=["fine"]))

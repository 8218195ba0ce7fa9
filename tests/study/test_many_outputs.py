"""Studies with as many limits and parameters as are allowed, and with more."""

import contextlib

import jax
import numpy as np
import pytest

from safebo import Constraint, InputError, Objective, Range, Study, constants
from safebo._pytrees import _jitted_for
from safebo.tuner import acquisition
from tests.study.problems import NOISE, parabola, read, run, textbook

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.SurpriseWarning")
FIXED = {"noise_std": NOISE, "scale": 2.0, "lengthscale": 1.5}


def plant(dims, limits, prior=(), **settings):
    """A study whose limits are planes, upper and lower ones by turns, and its machine."""
    names, random = [f"x{dim}" for dim in range(dims)], np.random.default_rng(0)
    slopes, signs = random.normal(size=(limits, dims)) / dims**0.5, (-1) ** np.arange(limits)
    constraints = [
        Constraint(f"g{at}", **{"at_least" if sign > 0 else "at_most": 0}, **dict(prior))
        for at, sign in enumerate(signs)
    ]

    def machine(params):
        point = np.array([params[name] for name in names])
        values = signs * (1 - slopes @ point) + random.normal(0, NOISE, limits)
        return {"f": point.sum()} | {f"g{at}": value for at, value in enumerate(values)}

    parameters, seed = dict.fromkeys(names, Range(-1, 1)), dict.fromkeys(names, 0.0)
    return Study(parameters, Objective("f", **dict(prior)), constraints, [seed], **settings), machine


@pytest.mark.parametrize("prior", [{}, FIXED], ids=["learned", "fixed"])
@pytest.mark.parametrize(("dims", "limits", "rounds"), [(3, 200, 10), (100, 499, 4)])
def test_a_large_study_suggests_and_keeps_to_the_gate(dims, limits, rounds, prior):
    study, machine = plant(dims, limits, prior)
    points = [list(run(study, 1, machine)[0].values())]
    for _ in range(rounds):
        trial = study.ask()
        seen, point = study.predict(trial.params), list(trial.params.values())
        assert seen.safe[0]
        if prior:
            margins = [
                [(-1) ** at * each.readings[f"g{at}"] for at in range(limits)] for each in study.trials[:-1]
            ]
            mean, std = textbook([point], points, margins)
            assert (mean - 3 * std >= -1e-9).all()
        elif any(point):
            assert sum(seen.chance[f"g{at}"][0] for at in range(limits)) <= constants.RISK
        assert not study.tell(trial, machine(trial.params)).violations
        points.append(point)
    assert np.abs(points).max() > 0


@pytest.mark.parametrize("prior", [{}, FIXED], ids=["learned", "fixed"])
def test_a_limit_that_the_rule_is_not_shown_still_binds(prior, monkeypatch):
    """Many limits are broken over most of the range, and so crowd out the one that stops the climb."""
    shown, belief_on = [], acquisition.belief_on

    def watched(*arguments, outputs=None, **options):
        shown.append(outputs)
        return belief_on(*arguments, outputs=outputs, **options)

    def machine(params):
        x = params["x"]
        return {"f": x, "g0": 1 - x} | {f"g{at}": 0.3 + x for at in range(1, 30)}

    monkeypatch.setattr(acquisition, "belief_on", watched)
    constraints = [Constraint(f"g{at}", at_least=0, **prior) for at in range(30)]
    study = Study(
        {"x": Range(-9, 1.5, steps=211)}, Objective("f", **prior), constraints, [{"x": 0.0}], rule="safe-ucb"
    )
    study.add([{"x": x} | machine({"x": x}) for x in np.linspace(-0.2, 0.8, 11)])
    xs = [params["x"] for params in run(study, 12, machine)]
    assert shown
    assert all(outputs is not None and 1 not in outputs for outputs in shown)
    assert 0.85 < max(xs) <= 1


@contextlib.contextmanager
def compilations():
    """The names of the programs that are compiled or loaded, with none of safebo's in memory."""
    names = []

    def note(event, _, fun_name=None, **__):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    _jitted_for.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_the_number_of_compilations_does_not_grow_with_the_limits():
    counts = []
    for limits in (2, 30, 200):
        with compilations() as names:
            study, machine = plant(3, limits, rule="safe-ucb")
            run(study, 6, machine)
        counts.append(len(names))
    assert 0 < max(counts[1:]) <= counts[0] <= 4


@pytest.mark.parametrize("learn", [False, True])
def test_on_a_box_nothing_is_compiled_after_the_first_rounds(learn):
    study = parabola(Range(-3, 3), learn=learn)
    with compilations() as names:
        run(study, 3)
        first = len(names)
        run(study, 20)
        study.add([{"x": x} | read({"x": x}) for x in np.linspace(-0.9, 0.9, 130)])
        study.fail(study.ask())
        study.ask_batch(3)
    assert 0 < first == len(names)


@pytest.mark.parametrize(
    ("dims", "limits", "message"), [(101, 1, "101 parameters.* 100"), (1, 500, "501 outputs.* 500")]
)
def test_more_are_refused_at_once(dims, limits, message, tmp_path):
    with compilations() as names, pytest.raises(InputError, match=message):
        plant(dims, limits, storage=tmp_path / "study.db")
    assert not names
    assert not list(tmp_path.iterdir())


def test_a_rule_of_ones_own_sees_every_limit():
    seen = []

    def last_limit(belief, key):
        seen.append(len(belief.constraints))
        return belief.constraints[24].std

    study, machine = plant(2, 25, FIXED, rule=last_limit)
    run(study, 3, machine)
    assert set(seen) == {25}

"""What `status` says, against what is true and what then happens."""

import math
import re

import numpy as np
import pytest

from safebo import Choice, Constraint, Inequality, Objective, Range, Study
from safebo.study.progress import HORIZON
from tests.study.problems import NOISE, learning, parabola, read, run

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def noisy(function=read, noise=NOISE):
    random = np.random.default_rng(0)
    return lambda params: {name: value + random.normal(0, noise) for name, value in function(params).items()}


def filled(study, xs, function=read):
    """The study with readings at chosen settings, which is far quicker than asking for them."""
    study.add([{"x": x, **function({"x": x})} for x in xs])
    return study


def settings(study):
    return {tuple(trial.params.values()) for trial in study.trials}


def test_its_figures_hold_all_along_a_run():
    study, machine, said = learning(), noisy(), {}
    for count in range(5, 65, 5):
        run(study, 5, machine)
        said[count] = study.status()
    left = {count: 1 - status.best.params["x"] for count, status in said.items()}
    assert (said[5].gap, said[5].expected_gain) == (math.inf, None)
    assert "at most" not in said[5].reason
    assert all(status.gap >= left[count] for count, status in said.items())
    assert all(left[count] < 0.05 for count, status in said.items() if status.state == "converged")
    assert "stuck" not in {status.state for status in said.values()}
    assert (said[60].state, said[60].held_back_by, said[60].gap < 0.05) == ("converged", None, True)
    assert f"at most {said[60].gap:.3g}" in said[60].reason
    assert 1 / 3 < said[10].expected_gain / (left[10] - left[10 + HORIZON]) < 3
    assert f"next {HORIZON} trials" in said[10].reason


def test_the_gap_leaves_out_what_lies_behind_unsafe_settings():
    """Beyond |x| = 2 the limit is kept again, and f is far higher."""
    study = filled(parabola(), np.linspace(-1, 1, 21))
    filled(study, [-1.5, -1.2, 1.2, 1.5])
    near = study.status().gap
    filled(study, np.linspace(2.2, 3, 5), lambda params: {"f": params["x"], "g": -1.0})
    assert 1 - study.best().params["x"] <= near + 0.06 < 0.3
    assert study.status().gap < 0.3


def test_nothing_is_bounded_from_a_few_readings_of_many_parameters():
    names, random = [f"x{at}" for at in range(18)], np.random.default_rng(0)
    study = Study(
        dict.fromkeys(names, Range(0, 1)),
        Objective("f"),
        [Constraint("g", at_least=0)],
        [dict.fromkeys(names, 0.5)],
    )
    points = np.vstack([np.full(18, 0.5), random.normal(0.5, 0.02, (59, 18))])
    study.add([dict(zip(names, each, strict=True)) | {"f": each.sum(), "g": 2 - each[0]} for each in points])
    status = study.status()
    assert (status.state, status.gap) == ("progressing", math.inf)


def test_one_reading_and_one_trip_are_no_convergence():
    study = learning()
    run(study, 1)
    study.fail(study.ask())
    assert study.status().state != "converged"


def test_a_narrow_band_is_climbed_before_it_counts_as_converged():
    band = Inequality(dict.fromkeys("abc", 1), at_least=0.999, at_most=1.001)
    study = Study(
        dict.fromkeys("abc", Range(0, 1)),
        Objective("f"),
        [Constraint("g", at_most=2)],
        [{"a": 0.6, "b": 0.26, "c": 0.14}],
        inequalities=[band],
    )
    for _ in range(4):
        run(study, 10, lambda p: {"f": p["a"] + 2 * p["b"] + 3 * p["c"], "g": 1 + 1.1 * p["c"]})
        status = study.status()
        left = 2.91 - status.best.value
        assert status.state == "progressing" or left < 0.05 * (2.91 - 1.54)
        assert status.gap >= left
    assert left < 0.1


def test_the_example_of_the_manual_is_never_stuck():
    study = Study(
        {"kp": Range(0, 20), "kd": Range(0, 5, steps=51)},
        Objective("error", minimize=True),
        [Constraint("overshoot", at_most=0.1)],
        [{"kp": 4.0, "kd": 1.0}],
    )
    for _ in range(8):
        kp, kd = (trial := study.ask()).params.values()
        error = (kp - 12) ** 2 / 100 + (kd - 2) ** 2 / 5
        study.tell(trial, {"error": error, "overshoot": 0.01 + 0.008 * kp - 0.01 * kd})
        assert study.status().state == "progressing"
    assert study.best().value < 0.7


@pytest.fixture
def coarse():
    study = filled(learning(Range(-3, 3, steps=11)), [0] * 6, noisy())
    status = study.status()
    assert (status.state, status.held_back_by, status.expected_gain) == ("stuck", "grid", 0)
    return study


def test_a_stuck_study_stays_so(coarse):
    run(coarse, HORIZON, noisy())
    assert (settings(coarse), coarse.status().state) == ({(0,)}, "stuck")


@pytest.mark.parametrize("steps", [None, 1001])
def test_finer_steps_get_a_coarse_grid_on(coarse, steps):
    assert "Amend x to a Range without steps, or with far finer ones" in coarse.status().reason
    coarse.amend(parameters={"x": Range(-3, 3, steps=steps)})
    assert coarse.status().state == "progressing"
    run(coarse, 10, noisy())
    assert coarse.best().params["x"] > 0.5


def test_another_seed_gets_a_coarse_grid_on(coarse):
    assert "the next x is 0.6 away" in coarse.status().reason
    coarse.add_seed({"x": 0.6})
    run(coarse, 3, noisy())
    assert coarse.best().params["x"] == pytest.approx(0.6)


def test_the_named_risk_takes_a_step_and_half_of_it_does_not(coarse):
    status = coarse.status()
    assert f"ask(risk={status.risk_to_move:g})" in status.reason
    assert coarse.ask(risk=status.risk_to_move / 2).params["x"] == 0
    coarse.undo()
    assert abs(coarse.ask(risk=status.risk_to_move).params["x"]) == pytest.approx(0.6)


def test_on_a_grid_that_is_searched_along_rays_the_named_risk_takes_a_step_too():
    seed, machine = dict.fromkeys("xabcd", 0.0), noisy()
    study = Study(
        dict.fromkeys(seed, Range(-3, 3, steps=11)), Objective("f"), [Constraint("g", at_least=0)], [seed]
    )
    study.add([seed | machine(seed) for _ in range(6)])
    status = study.status()
    assert (status.state, status.held_back_by, status.settings) == ("stuck", "grid", None)
    assert study.ask(risk=status.risk_to_move).params != seed


def slope(params):
    return {"f": params["x"], "g": NOISE - 0.2 * params["x"]}


@pytest.mark.parametrize("remedy", ["seed", "mean"])
def test_a_seed_one_deviation_inside_its_limit_is_told_what_it_needs(remedy):
    study = filled(learning(), [0] * 8, noisy(slope))
    status = study.status()
    assert status.held_back_by == "noise"
    needed = float(re.search(r"Add a seed that lies (\S+) or more inside the limit", status.reason)[1])
    if remedy == "seed":
        study.add_seed({"x": (NOISE - needed) / 0.2})
        run(study, 15, noisy(slope))
    else:
        assert "telling the mean of many readings, with its noise_std" in status.reason
        machine = noisy(slope, NOISE / 20)
        for _ in range(15):
            trial = study.ask()
            study.tell(trial, machine(trial.params), noise_std=dict.fromkeys("fg", NOISE / 20))
    assert len(settings(study)) > 8
    assert study.status().held_back_by != "noise"


@pytest.mark.parametrize("remedy", ["seed", "lengthscale"])
def test_another_category_is_named_once_the_first_is_done(remedy):
    prior = {"noise_std": NOISE, "scale": 1.0}
    study = Study(
        {"mode": Choice(["eco", "fast"])},
        Objective("f", **prior),
        [Constraint("g", at_least=0, **prior)],
        [{"mode": "eco"}],
    )

    def machine(params):
        return {"f": float(params["mode"] == "fast"), "g": 1.0}

    run(study, 2, machine)
    status = study.status()
    assert (status.state, status.risk_to_move) == ("stuck", None)
    assert "nothing is known about mode = fast" in status.reason
    if remedy == "seed":
        study.add_seed({"mode": "fast"})
    else:
        study.amend(constraints=[Constraint("g", at_least=0, lengthscale={"mode": 5}, **prior)])
    run(study, 4, machine)
    assert (study.status().state, study.best().params) == ("converged", {"mode": "fast"})


def test_the_limit_that_is_in_the_way_is_named():
    prior = {"noise_std": NOISE, "scale": 2.0, "lengthscale": 1.5}
    limits = [Constraint("left", at_least=0, **prior), Constraint("right", at_least=0, **prior)]
    for minimize, name in ((False, "right"), (True, "left")):
        study = parabola(Range(-3, 3), {"minimize": minimize}, constraints=limits)
        filled(study, [-0.3, 0, 0.3], lambda p: {"f": 3 * p["x"], "left": 1 + p["x"], "right": 1 - p["x"]})
        assert study.status().held_back_by == name


def test_the_reach_holds_back_a_study_that_is_far_from_its_limit():
    study = filled(learning(), np.linspace(0, 0.5, 12), lambda p: {"f": p["x"], "g": 10 - 0.1 * p["x"]})
    assert (study.status().state, study.status().held_back_by) == ("progressing", "reach")


def test_the_noise_of_the_objective_holds_back_a_study_that_has_no_limit_near():
    study = parabola(objective={"noise_std": 1.0}, constraint={"mean": 5})
    filled(study, np.linspace(-3, 3, 31), lambda _: {"f": 0, "g": 5})
    assert (study.status().state, study.status().held_back_by) == ("progressing", "noise")


def test_trips_hold_a_study_back_until_they_are_forgiven():
    study = filled(parabola(), [-0.12, -0.06, 0, 0, 0, 0], lambda p: {"f": 3 * p["x"], "g": 2})
    while len(failed := study.status().failed) < 3:
        trial = study.ask()
        study.fail(trial, params={"x": 0.6 + 0.06 * len(failed)})
    assert study.status().held_back_by == "trip"
    for trial in failed:
        study.correct(trial, retry=True)
    assert study.status().held_back_by != "trip"
    assert max(params["x"] for params in run(study, 3)) > 0.3


def test_a_spent_budget_is_stuck_until_it_is_amended():
    study = filled(parabola(max_violations=1), [0, 0.3, 1.2])
    assert (study.status().state, study.status().held_back_by) == ("stuck", "budget")
    study.amend(max_violations=10)
    run(study, 3)
    assert (study.status().state, len(settings(study)) > 3) == ("progressing", True)


def test_a_frozen_sensor_is_named_and_a_repair_gets_on():
    study, machine = learning(), noisy()
    run(study, 8, machine)
    last = study.trials[-1].readings["g"]
    run(study, 8, lambda params: machine(params) | {"g": last})
    status = study.status()
    assert (status.state, status.held_back_by) == ("stuck", "g")
    assert "Repair it" in status.reason
    before = len(settings(study))
    run(study, 10, machine)
    assert (study.status().state, len(settings(study)) > before + 3) == ("progressing", True)


@pytest.mark.parametrize(("steps", "xs"), [(None, np.linspace(0, 0.96, 30)), (1001, [0, 0.3]), (11, [0] * 6)])
def test_it_says_the_same_in_other_units_and_when_asked_again(steps, xs):
    machine = noisy()
    readings = [machine({"x": x}) for x in xs]
    first = learning(Range(-3, 3, steps=steps))
    second = Study(
        {"x": Range(70, 130, steps=steps)},
        Objective("f", minimize=True),
        [Constraint("g", at_most=80)],
        [{"x": 100}],
    )
    for x, each in zip(xs, readings, strict=True):
        first.add({"x": x, **each})
        second.add({"x": 100 + 10 * x, "f": 5 - 1000 * each["f"], "g": 80 - 0.01 * each["g"]})
    ours, theirs = first.status(), second.status()
    assert first.status() == ours
    for field in ("state", "held_back_by", "risk_to_move"):
        assert getattr(ours, field) == getattr(theirs, field)
    figures = [np.array([each.gap, each.expected_gain], float) for each in (ours, theirs)]
    np.testing.assert_allclose(1000 * figures[0], figures[1], rtol=1e-4, atol=1e-6)


def test_imagined_readings_leave_no_trace(coarse):
    untouched = filled(learning(Range(-3, 3, steps=11)), [0] * 6, noisy())
    for study in (coarse, untouched):
        filled(study, [0])
    points = {"x": [0, 0.6]}
    np.testing.assert_array_equal(coarse.predict(points).lower["g"], untouched.predict(points).lower["g"])

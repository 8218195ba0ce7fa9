"""Integer, periodic and fixed parameters, inequalities, and settings as rigs and people report them."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from safebo import Choice, Constraint, Inequality, InputError, Objective, Range, Study, TheoryWidth
from safebo.problem.axis import Axis
from safebo.study import StudyWarning
from tests.study.problems import NOISE, parabola, read, run, textbook

MICRO, MU = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"


@pytest.mark.parametrize("high", [50, 10**7])
def test_an_integer_range_gives_ints(high):
    prior = {"lengthscale": high / 2}
    study = parabola(Range(-high, high, integer=True), prior, prior, safe_seeds=[{"x": 0.0}])
    xs = [params["x"] for params in run(study, 5, lambda params: read({"x": 3 * params["x"] / high}))]
    assert {type(x) for x in [*xs, study.best().params["x"]]} == {int}
    assert len(set(xs)) > 2
    with pytest.raises(InputError, match=r"x is 1.5. Give a whole number"):
        study.add({"x": 1.5, "f": 0, "g": 1})
    assert type(study.add({"x": np.float32(0), "f": 0, "g": 1})[0].params["x"]) is int


def test_levels_of_integer_periodic_and_fixed_ranges():
    def levels(*ends, **fields):
        return Axis("x", Range(*ends, **fields)).levels.tolist()

    assert levels(1, 64, steps=7, log=True, integer=True) == [1, 2, 4, 8, 16, 32, 64]
    assert levels(0, 10, steps=4, integer=True) == [0, 3, 7, 10]
    assert levels(0, 360, steps=5, periodic=True) == [0, 90, 180, 270]
    assert levels(0, 3, integer=True, periodic=True) == [0, 1, 2]
    assert levels(3, 3) == levels(3, 3, steps=11) == [3]


def test_a_periodic_range_wraps_what_it_is_told():
    study = parabola(Range(0, 360, periodic=True), safe_seeds=[{"x": 360}])
    assert study.ask().params == {"x": 0}
    assert study.tell(0, {"f": 0, "g": 1, "x": -0.5}).params == {"x": 359.5}
    assert study.add({"x": 721, "f": 0, "g": None})[0].params == {"x": 1}
    assert Axis("x", Range(0, 360, steps=37, periodic=True)).nearest(np.array([354, 356, -6])).tolist() == [
        350,
        0,
        350,
    ]


def test_a_fixed_parameter_keeps_its_value():
    parameters = {"x": Range(-3, 3, steps=101), "y": Range(3, 3)}
    study = parabola(parameters=parameters, safe_seeds=[{"x": 0, "y": 3}])
    assert run(study, 4) == [params | {"y": 3} for params in run(parabola(), 4)]


@pytest.mark.parametrize("steps", [101, None])
def test_an_inequality_narrows_the_gate_and_never_widens_it(steps):
    x, limit = Range(-3, 3, steps=steps), Inequality({"x": -10}, at_least=-3, at_most=100)
    study, free = parabola(x, inequalities=[limit], rule="safe-ucb"), parabola(x)
    assert max(params["x"] for params in run(study, 10)) <= 0.3 + 1e-12
    assert study.best().params["x"] == pytest.approx(0.3, abs=0.05)
    free.add([trial.params | trial.readings for trial in study.trials])
    points = {"x": np.linspace(-3, 3, 50)}
    np.testing.assert_array_equal(
        study.predict(points).safe, free.predict(points).safe & (points["x"] <= 0.3)
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Range(0.5, 3, integer=True), "Give whole numbers"),
        (lambda: Range(0, 3, integer=True, max_step=0.5), "could not move"),
        (lambda: Range(1, 10, log=True, periodic=True), "both log and periodic"),
        (lambda: Range(3, 3, periodic=True), "low that is below high"),
        (lambda: Inequality({"x": 1}), "no limit"),
        (lambda: Inequality({"x": 0}, at_most=1), "no coefficient"),
        (lambda: Inequality({"x": "1"}, at_most=1), "coefficient of x"),
        (
            lambda: parabola(inequalities=[Inequality({"y": 1}, at_most=1)]),
            r"inequalities\[0\]: Unknown .* 'y'",
        ),
        (lambda: parabola(inequalities=[Inequality({"x": 1}, at_most=-1)]), "x = 0 breaks an inequality"),
        (lambda: parabola(inequalities=["x < 1"]), r"inequalities\[0\] is 'x < 1'"),
        (lambda: parabola(Range(0, 3, integer=True), safe_seeds=[{"x": 0.5}]), "whole number"),
        (lambda: parabola(risk=0), "risk is 0"),
        (lambda: parabola(risk="low"), "risk is 'low'"),
        (lambda: parabola(learn="yes"), "learn is 'yes'"),
        (lambda: parabola(max_violations=1.5), "max_violations is 1.5"),
        (lambda: parabola(constraint={"scale": None}, beta=TheoryWidth(1.0)), "TheoryWidth.* prior of g"),
    ],
)
def test_a_wrong_argument_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "reported",
    [np.float32, lambda x: round(x * 2048) / 2048, lambda x: x + 0.03, lambda x: x * 0.99],
    ids=["float32", "quantized", "offset", "gain"],
)
def test_a_readback_that_is_slightly_off_does_not_trap_the_step_limit(reported, direction):
    start, optimum = (0.3, 1.5) if direction > 0 else (1.7, 0.5)
    study = parabola(Range(0, 10, steps=101, max_step=0.1), safe_seeds=[{"x": start}], rule="safe-ucb")
    study.add([{"x": x, "f": -((x - optimum) ** 2), "g": 1} for x in (0, 0.5, 1, 1.5, 2, 2.5, start)])
    for _ in range(14):
        x = (trial := study.ask()).params["x"]
        study.tell(trial, {"f": -((x - optimum) ** 2), "g": 1}, params={"x": reported(x)})
    asked = [start, *(trial.suggested["x"] for trial in study.trials[7:])]
    assert optimum in asked
    assert np.abs(np.diff(asked)).max() <= 0.1 + 1e-12


def test_past_rows_may_lie_outside_the_range_unless_their_unit_has_slipped(tmp_path):
    study = parabola(Range(-0.3, 0.3, steps=101))
    (tmp_path / "old.csv").write_text("x,f,g\n0,0,1\n0.8,0.8,0.36\n")
    assert study.add(tmp_path / "old.csv")[1].params == {"x": 0.8}
    assert study.predict({"x": 0.8}).mean["g"][0] == pytest.approx(0.36, abs=0.01)
    assert abs(study.ask().params["x"]) <= 0.3
    with pytest.warns(StudyWarning, match="x is 2, well outside its range .* undo"):
        study.add({"x": 2, "f": 2, "g": None})
    with pytest.raises(InputError, match="x is 7, far outside"):
        study.add({"x": 7, "f": 0, "g": 1})
    with pytest.raises(InputError, match="far outside"):
        Axis("dose", Range(1, 100, log=True)).encode(2e5)


def test_messages_show_enough_digits_to_differ():
    narrow = Range(499654000, 499654002)
    with pytest.raises(InputError, match=r"499654003.5, outside its range of 499654000 to 499654002"):
        parabola(narrow, safe_seeds=[{"x": 499654003.5}])
    with pytest.raises(InputError, match="499654030, far outside its range of 499654000 to 499654002"):
        Axis("x", narrow).encode(499654030)
    with pytest.raises(InputError, match=r"low is 1.0000001 and high is 1[.]"):
        Range(1.0000001, 1)
    assert Axis("x", narrow).describe(499654000 + 1 / 3) == "x = 499654000.33"
    assert Axis("x", Range(0, 1)).describe(1 / 3) == "x = 0.333333"


@pytest.mark.parametrize(("stated", "typed"), [(MICRO, MU), (MU, MICRO)])
def test_look_alike_characters_match_wherever_a_name_is_given(stated, typed):
    x, f = f"x {stated}m", f"f {stated}A"
    given_x, given_f = (name.replace(stated, typed) for name in (x, f))
    study = Study(
        {x: Range(-3, 3, steps=101)},
        Objective(f, noise_std=NOISE, scale=2, lengthscale={given_x: 1.5}),
        [Constraint("g", at_least=0, noise_std=NOISE, scale=2)],
        [{given_x: 0}],
        inequalities=[Inequality({given_x: 1}, at_most=2)],
        rule="vtl",
    )
    told = study.tell(study.ask(), {given_f: 0, "g": 1}, params={given_x: 0.01}, noise_std={given_f: 0.1})
    assert (told.params, told.readings, told.noise_std) == ({x: 0.01}, {f: 0, "g": 1}, {f: 0.1})
    assert study.correct(0, {given_f: 0.01}).readings[f] == 0.01
    assert study.add({given_x: 0, given_f: 0, "g": 1})[0].params == {x: 0}
    assert study.predict({given_x: 0}).safe[0]
    assert study.model()[f].lengthscale[x].value == 1.5
    assert Axis("size", Choice([f"5 {stated}m", "big"])).encode(f"5 {typed}m") == 0
    with pytest.raises(InputError, match="given twice"):
        study.correct(0, {f: 1, given_f: 2})


def test_pandas_objects_stand_for_dicts_and_lists_of_them():
    frame = pd.DataFrame({"x": np.linspace(-3, 3, 101).round(2)})
    study = parabola(parameters=None, candidates=frame, safe_seeds=frame.iloc[[50]])
    told = study.tell(study.ask(), pd.Series({"f": np.nan, "g": 1.0}), params=pd.Series({"x": 0.0}))
    assert told.readings == {"f": None, "g": 1}
    study.add_seed(frame.iloc[60])
    assert study.predict(frame).safe[[0, 50, 60]].tolist() == [False, True, True]
    assert study.predict(frame.iloc[60]).safe.tolist() == [True]


def test_359_degrees_is_next_to_1_for_the_model():
    prior = {"lengthscale": 90.0}
    study = parabola(Range(0, 360, periodic=True), prior, prior, safe_seeds=[])
    study.add({"x": 359, "f": 0, "g": 1})
    seen = study.predict({"x": [1, 357, 180]})
    np.testing.assert_allclose([seen.mean["g"][0], seen.std["g"][0]], [seen.mean["g"][1], seen.std["g"][1]])
    assert seen.safe.tolist() == [True, True, False]


@pytest.mark.parametrize("steps", [73, None])
def test_a_periodic_search_crosses_the_ends_within_its_step_limit(steps):
    prior, x = {"lengthscale": 90.0}, Range(0, 360, steps=steps, max_step=10, periodic=True)
    study = parabola(x, prior, prior, safe_seeds=[{"x": 345}], rule="safe-ucb")
    peak_at_30 = run(study, 16, lambda params: {"f": 2 * np.cos(np.radians(params["x"] - 30)), "g": 3})
    xs = np.array([params["x"] for params in peak_at_30])
    assert ((xs >= 0) & (xs < 360)).all()
    assert np.abs((np.diff(xs) + 180) % 360 - 180).max() <= 10 + 1e-9
    assert 15 <= study.best().params["x"] <= 45


def test_a_reading_with_its_own_noise_is_weighed_by_it():
    study = parabola()
    study.add([{"x": 0, "f": 0, "g": 1}, {"x": 0.3, "f": 0.3, "g": 0.4, "noise_std": {"g": 0.5}}])
    study.tell(study._service.enqueue({"x": -0.3}).value, {"f": -0.3, "g": 0.9}, noise_std={"g": 0.001})
    mean, std = textbook([0.1, 0.3, 2], [0, 0.3, -0.3], [1, 0.4, 0.9], noise=np.array([NOISE, 0.5, 0.001]))
    seen = study.predict({"x": [0.1, 0.3, 2]})
    np.testing.assert_allclose([seen.mean["g"], seen.std["g"]], [mean, std], atol=1e-8)


@pytest.mark.parametrize("steps", [101, None])
def test_with_exact_readings_no_worse_setting_is_suggested_twice(steps):
    study = parabola(Range(-3, 3, steps=steps), {"noise_std": 0}, {"noise_std": 0}, rule=None)
    xs = [params["x"] for params in run(study, 40)]
    best = study.best().params["x"]
    assert 0.95 < best <= 1
    worse = [x for x in xs if x < best - 1e-3]
    assert len(set(worse)) == len(worse)


def test_a_theory_widths_norm_must_cover_the_distance_from_the_prior_mean():
    def interval(**stated):
        limit = {"at_least": None, "at_most": 10, "scale": 1, "noise_std": 0.01} | stated
        study = parabola(constraint=limit, beta=TheoryWidth(1, 0.05))
        study.add({"x": 0, "f": 0, "g": 0})
        seen = study.predict({"x": 3})
        return seen.lower["g"][0], seen.upper["g"][0]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StudyWarning)
        assert interval()[0] > 0, "the truth, 0, lies outside the interval"
        assert interval(mean=0)[0] < 0 < interval(mean=0)[1]
    assert "minus its prior mean" in (Path(__file__).parents[2] / "docs" / "studies.md").read_text("utf-8")


def test_four_settings_that_were_all_read_and_differ_clearly_have_converged():
    xs, prior = [0.0, 1.0, 2.0, 3.0], {"noise_std": 0.001}
    study = parabola(Choice(xs), prior, prior, safe_seeds=[{"x": x} for x in xs])
    run(study, 4, lambda params: {"f": params["x"], "g": 1})
    status = study.status()
    assert (status.state, status.best.params) == ("converged", {"x": 3})

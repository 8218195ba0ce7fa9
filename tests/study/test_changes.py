"""Amending a study, and correcting or discarding its trials."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest

from safebo import (
    Choice,
    Constraint,
    Inequality,
    InputError,
    Objective,
    Range,
    StorageError,
    Study,
    TheoryWidth,
)
from safebo.kernels import RBF, Matern52
from safebo.study import NoSafeSettingError, RevokedWarning, StudyWarning, ViolationWarning
from tests.study.problems import (
    GRID,
    NOISE,
    assert_same_beliefs,
    parabola,
    read,
    run,
    textbook,
    textbook_lower,
)

pytestmark = pytest.mark.filterwarnings("error::safebo.study.StudyWarning")
XS = np.linspace(-3, 3, 101)
PRIOR = {"noise_std": NOISE, "scale": 2.0, "lengthscale": 1.5}
READ_AT = [0.0, 0.18, -0.18, 0.42, -0.42, 0.6]


def rows(xs=READ_AT):
    return [{"x": x} | read({"x": x}) for x in xs]


def started(**changes):
    study = parabola(**changes)
    study.add(rows())
    return study


def g(**fields):
    return [Constraint("g", **PRIOR | {"at_least": 0} | fields)]


def assert_matches_textbook(study, xs=XS, **prior):
    trials = [trial for trial in study.trials if trial.readings.get("g") is not None]
    at, readings = [each.params["x"] for each in trials], [each.readings["g"] for each in trials]
    mean, std = textbook(xs, at, readings, **prior)
    np.testing.assert_allclose(study.predict({"x": xs}).lower["g"], mean - 3 * std, atol=1e-8)


def test_readings_outside_a_narrowed_range_teach_and_suggestions_stay_inside():
    study = started()
    study.amend(parameters={"x": Range(-0.2, 0.3, steps=101)})
    assert_matches_textbook(study)
    assert all(-0.2 <= params["x"] <= 0.3 for params in run(study, 4))
    assert study.best().params["x"] <= 0.3
    assert not study.predict({"x": 0.42}).safe[0]


@pytest.mark.parametrize("wider", [Range(-30, 30, steps=101), Range(-3, 300)])
def test_widening_a_range_certifies_nothing_new(wider):
    study = started(constraint={"lengthscale": None})
    before = study.predict(GRID).safe
    study.amend(parameters={"x": wider})
    np.testing.assert_array_equal(study.predict(GRID).safe, before)
    assert_matches_textbook(study, lengthscale=6 / 5)
    assert study.model()["g"].lengthscale["x"].value == pytest.approx(6 / 5, rel=1e-15)


def test_a_new_step_limit_holds_from_the_next_trial():
    study = started()
    study.amend(parameters={"x": Range(-3, 3, steps=101, max_step=0.06)})
    assert np.abs(np.diff([0.6, *(params["x"] for params in run(study, 3))])).max() <= 0.06 + 1e-12


def test_violations_and_bars_are_judged_again_and_failures_stay_barred():
    study = started()
    failed = study.fail(study._service.enqueue({"x": -0.3}).value).params
    with pytest.warns(ViolationWarning, match=r"trial 5 .* \(limit: at least 0.75\).* since the amendment"):
        study.amend(constraints=g(at_least=0.75))
    assert [trial.params["x"] for trial in study.trials if trial.violations] == [0.6]
    assert study.status().violations == (5,)
    with pytest.raises(InputError, match="barred"):
        study.add_seed({"x": 0.6})
    assert study.best().params["x"] < 0.5
    study.amend(constraints=g(at_least=-1))
    assert study.status().violations == ()
    assert study.predict([{"x": 0.6}, failed]).safe.tolist() == [True, False]


def test_raising_beta_shrinks_the_safe_set_at_once_and_revokes():
    study = parabola()
    run(study, 4)
    waiting, before = study.ask(), study.predict(GRID)
    with pytest.warns(RevokedWarning, match=rf"\[{waiting.id}\]"):
        study.amend(beta=12)
    after = study.predict(GRID)
    np.testing.assert_allclose(after.lower["g"], after.mean["g"] - 12 * after.std["g"], atol=1e-9)
    assert 0 < after.safe.sum() < before.safe.sum()
    assert study.undo() == "the amendment (beta from 3 to 12)"
    np.testing.assert_array_equal(study.predict(GRID).lower["g"], before.lower["g"])


def test_a_new_prior_and_rule_are_used():
    study, stated = started(), {"noise_std": 0.05, "scale": 3.0, "lengthscale": 1.0}
    study.amend(constraints=g(**stated), rule="uncertainty")
    assert_matches_textbook(study, noise=0.05, scale=3.0, lengthscale=1.0)
    assert study.ask().params == started(constraint=stated, rule="uncertainty").ask().params


def test_after_a_new_constraint_only_seeds_are_offered_until_it_is_read():
    study = started()
    study.amend(constraints=[*g(), Constraint("h", at_most=1, **PRIOR)])
    assert study.trials[0].readings == {"f": 0, "g": 1, "h": None}
    assert XS[study.predict(GRID).safe].tolist() == [0]
    assert run(study, 1, lambda params: read(params) | {"h": 0}) == [{"x": 0}]
    assert study.ask().params != {"x": 0}


def test_dropping_a_limit_is_pointed_out_and_loses_no_reading():
    study = started()
    with pytest.warns(StudyWarning, match=r"g is no longer limited \(it was at least 0\)"):
        study.amend(constraints=[])
    assert study.correct(1, {"f": 0.19}).readings == {"f": 0.19}
    study.amend(constraints=g())
    assert study.trials[1].readings == {"f": 0.19, "g": 1 - 0.18**2}


def test_renaming_the_objective_is_pointed_out():
    with pytest.warns(StudyWarning, match="f is no longer an output"):
        started().amend(objective=Objective("F", **PRIOR))


def test_a_new_parameter_needs_the_value_that_it_had(tmp_path):
    study, parameters = started(storage=tmp_path / "s.db"), {"x": Range(-3, 3, steps=101), "y": Range(0, 4)}
    study.add_seed({"x": -0.6})
    waiting = study.ask()
    with pytest.raises(InputError, match=r"y is new, .* so_far=\{'y': "):
        study.amend(parameters=parameters)
    study.amend(parameters=parameters, so_far={"y": 1})
    assert study.tell(waiting, read(waiting.params)).params == {"x": -0.6, "y": 1}
    at = [*READ_AT, -0.6]
    mean, _ = textbook([[0.3, 1], [0.3, 2.5]], [[x, 1] for x in at], 1 - np.square(at))
    resumed = parabola(parameters=parameters, safe_seeds=[{"x": 0, "y": 1}], storage=tmp_path / "s.db")
    np.testing.assert_allclose(resumed.predict({"x": 0.3, "y": [1, 2.5]}).mean["g"], mean)


def test_a_removed_name_is_never_suggested_and_its_trials_stay():
    constraints, seeds = (
        [Constraint("g", at_least=0, noise_std=NOISE, scale=1)],
        [{"mode": "a"}, {"mode": "b"}],
    )
    study = Study({"mode": Choice(["a", "b"])}, constraints=constraints, safe_seeds=seeds)
    study.add([{"mode": "a", "g": 1.0}, {"mode": "b", "g": 0.5}])
    with pytest.warns(StudyWarning, match="seed mode = a .* no longer a seed"):
        study.amend(parameters={"mode": Choice(["b", "c"])})
    seen = study.predict({"mode": ["a", "b", "c"]})
    np.testing.assert_allclose(seen.mean["g"], [1, 0.5, 0], atol=1e-3)
    assert (seen.safe.tolist(), study.trials[0].params) == ([False, True, False], {"mode": "a"})
    assert study.ask().params == {"mode": "b"}


@pytest.mark.parametrize(
    "change",
    [{"parameters": {"x": Range(0.1, 3, steps=101)}}, {"inequalities": [Inequality({"x": 1}, at_least=0.1)]}],
)
def test_a_seed_that_an_amendment_rules_out_is_dropped(change, tmp_path):
    study = started(storage=tmp_path / "s.db")
    with pytest.warns(StudyWarning, match="seed x = 0 .* no longer a seed"):
        study.amend(**change)
    assert study.ask().params["x"] >= 0.1
    for seeds in ([{"x": 0.0}], []):
        assert parabola(storage=tmp_path / "s.db", safe_seeds=seeds, **change).trials == study.trials
    with pytest.raises(InputError, match=r"safe_seeds\[0\]"):
        parabola(storage=tmp_path / "new.db", **change)


def test_the_constructor_resumes_with_the_first_or_the_amended_arguments(tmp_path):
    path = tmp_path / "s.db"
    study = started(storage=path)
    study.amend(constraints=g(at_least=0.5), max_violations=2, risk=0.01)
    amended = {"constraint": {"at_least": 0.5}, "max_violations": 2, "risk": 0.01}
    for resumed in (parabola(storage=path), parabola(storage=path, **amended), Study.load(path)):
        assert resumed._specification.max_violations == 2
        assert_same_beliefs(resumed, study)
    with pytest.raises(StorageError, match=r"at_least is 0.5, not 0.6.* amend"):
        parabola(storage=path, **amended | {"constraint": {"at_least": 0.6}})
    study.undo()
    with pytest.raises(StorageError, match="amend"):
        parabola(storage=path, **amended)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bta": 4}, "Did you mean 'beta'"),
        ({"storage": "other.db"}, "storage cannot be amended"),
        ({"risk": 1}, "risk is 1. Give a chance between 0 and 1"),
        ({"max_violations": -1}, "max_violations is -1"),
        ({"learn": True, "beta": TheoryWidth(1.0)}, "TheoryWidth, which needs a fixed prior"),
        ({"parameters": {"y": Range(0, 1)}, "so_far": {"y": 0}}, "x is left out"),
        ({"parameters": {"x": Range(0.1, 3, log=True)}}, "Trial 0 would not fit: x is 0"),
        ({"parameters": {"x": Choice(["a"])}}, "Trial 0 would not fit"),
        ({"safe_seeds": [{"x": 5}]}, "x is 5, outside"),
        ({"objective": None, "rule": "safe-ucb"}, "needs an objective"),
        ({"constraints": g(lengthscale=None, kernel=RBF([1, 2]))}, "2 lengthscales"),
        ({"constraints": "g"}, "Give a list"),
    ],
)
def test_a_bad_amendment_changes_nothing(change, message, tmp_path):
    study = started(storage=tmp_path / "s.db")
    before = (tmp_path / "s.db").read_bytes()
    with pytest.raises(InputError, match=message):
        study.amend(**change)
    assert (tmp_path / "s.db").read_bytes() == before
    assert_same_beliefs(study, started())


def test_an_object_is_not_silently_applied_to_reordered_parameters():
    x, y = Range(0, 1), Range(0, 100)
    study = Study({"x": x, "y": y}, Objective("f", noise_std=0.1, scale=1, kernel=Matern52([0.2, 20])))
    with pytest.raises(InputError, match="kernel for f is an object"):
        study.amend(parameters={"y": y, "x": x})


def test_own_code_survives_amendments_and_can_be_passed_again(tmp_path):
    def leftmost(belief, key):
        return -belief.points[:, 0]

    study = started(storage=tmp_path / "s.db")
    study.amend(rule=leftmost)
    study.amend(beta=3.5)
    expected = XS[study.predict(GRID).safe].min()
    with pytest.raises(InputError, match="your own rule, leftmost"):
        Study.load(tmp_path / "s.db").ask()
    for each in (study, copy.deepcopy(study), Study.load(tmp_path / "s.db", rule=leftmost)):
        assert each.ask().params["x"] == pytest.approx(expected)
        each.undo()


def test_a_rule_that_was_undone_does_not_return_for_having_the_same_name():
    study = started(rule=lambda belief, key: -belief.points[:, 0])
    study.amend(rule=lambda belief, key: belief.points[:, 0])
    study.undo()
    study.amend(beta=3.5)
    assert study.ask().params["x"] < 0


def test_a_fit_lasts_until_its_prior_is_amended(monkeypatch):
    fit = {"scale": 2.5, "noise_std": NOISE, "at_bounds": False, "lengthscale": {"x": 2.0}}
    monkeypatch.setattr("safebo.study.service.fit_outputs", lambda *_: {"g": fit})
    study = started()
    study.fit()
    study.amend(max_violations=5)
    assert_matches_textbook(study, scale=2.5, lengthscale=2.0)
    with pytest.warns(StudyWarning, match="fit used the old readings of trial 1"):
        study.discard(1)
    study.amend(constraints=g(lengthscale=1.0))
    assert_matches_textbook(study, lengthscale=1.0)


def test_a_study_of_format_1_can_be_amended(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path)
    study = Study.load(path)
    before = study.trials
    study.discard(6)
    study.amend(max_violations=9)
    assert Study.load(path).trials == before[:-1]
    assert Study.load(path)._specification.max_violations == 9


@pytest.mark.parametrize("steps", [101, None])
def test_a_correction_ten_trials_back_lifts_the_bar_that_the_typo_caused(steps):
    study, twin = parabola(Range(-3, 3, steps=steps)), parabola(Range(-3, 3, steps=steps))
    later = rows(np.linspace(-0.6, 0.6, 10).round(2).tolist())
    twin.add(rows([0.0]))
    with pytest.warns(StudyWarning):
        study.add({"x": 0.0, "f": 0.0, "g": -1.0})
    with pytest.warns(StudyWarning):
        study.add(later)
    twin.add(later)
    assert not study.predict({"x": 0}).safe[0]
    assert study.correct(0, {"g": 1.0}).readings == {"f": 0, "g": 1}
    assert study.trials == twin.trials
    assert_matches_textbook(study)
    np.testing.assert_array_equal(study.predict(GRID).safe, twin.predict(GRID).safe)
    assert [each.text for each in study.history()][::2] == [
        "the add of trial 0 (f = 0, g = -1)",
        "the correction of trial 0 (g from -1 to 1)",
    ]
    with pytest.warns(ViolationWarning, match="since the undo"):
        study.undo()
    assert (study.trials[0].violations, study.predict({"x": 0}).safe[0]) == (("g",), False)


def test_a_correction_can_move_a_trial_complete_a_failure_and_reveal_a_violation():
    study = started()
    assert study.correct(1, params={"x": 0.19}).params == {"x": 0.19}
    assert_matches_textbook(study)
    failed = study.fail(study.ask())
    with pytest.raises(InputError, match="f is missing"):
        study.correct(failed, {"g": 0.5})
    assert study.correct(failed, read(failed.params)).state == "complete"
    assert study.predict(failed.params).safe[0]
    with pytest.warns(StudyWarning) as raised:
        study.correct(5, {"g": -0.64})
    assert ViolationWarning in {each.category for each in raised}
    assert not study.predict({"x": 0.6}).safe[0]


def test_a_discarded_trial_is_forgotten_and_what_it_certified_is_revoked():
    study = parabola(rule="safe-ucb")
    study.add(rows())
    waiting = study.ask()
    with pytest.warns(RevokedWarning):
        study.discard(5)
    assert [trial.id for trial in study.trials] == [0, 1, 2, 3, 4, waiting.id]
    np.testing.assert_allclose(study.predict(GRID).lower["g"], textbook_lower(XS, study.trials), atol=1e-9)
    with pytest.raises(InputError, match="Trial 5 was discarded"):
        study.correct(5, {"g": 1})
    assert study.undo() == "the discard of trial 5"
    assert study.predict(waiting.params).safe[0]


def test_discarding_a_failure_lifts_its_bar():
    study = parabola()
    study.fail(study.ask())
    with pytest.raises(NoSafeSettingError):
        study.ask()
    study.discard(0)
    assert study.ask().params == {"x": 0}


def test_discarding_the_newest_trial_does_not_move_the_machine():
    study = parabola(Range(-3, 3, steps=101, max_step=0.2))
    study.add(rows([*READ_AT, 0.0]))
    (moved,) = run(study, 1)
    study.discard(study.trials[-1])
    x = study.ask().params["x"]
    assert max(abs(x - moved["x"]), abs(x)) <= 0.2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.correct(0), "names nothing"),
        (lambda study: study.correct(0, {"gg": 1}), "Did you mean 'g'"),
        (lambda study: study.correct(0, {"g": np.nan}), "g is nan"),
        (lambda study: study.correct(0, {"f": None, "g": None}), "Use discard"),
        (lambda study: study.correct(0, params={"x": 3000}), "far outside"),
        (lambda study: study.correct(6, {"g": 1}), "pending, so there is nothing to correct"),
        (lambda study: study.discard(7), "no trial 7"),
    ],
)
def test_a_bad_correction_changes_nothing(call, message):
    study = started()
    study.ask()
    before = study.trials, study.history()
    with pytest.raises(InputError, match=message):
        call(study)
    assert (study.trials, study.history()) == before


def test_a_marked_change_revokes_until_it_is_undone():
    study = started()
    waiting, before = study.ask(), study.predict(GRID).safe
    with pytest.warns(RevokedWarning):
        study.mark_change()
    assert XS[study.predict(GRID).safe].tolist() == [0]
    study.undo()
    np.testing.assert_array_equal(study.predict(GRID).safe, before)
    assert study.predict(waiting.params).safe[0]


def test_risk_and_learning_can_be_amended():
    study = started()
    study.amend(learn=True)
    assert study.model()["g"].learned
    assert_same_beliefs(study, started(learn=True))
    with pytest.warns(StudyWarning, match="nothing to fit"):
        assert study.fit() == {}
    usual = study.predict(GRID)
    study.amend(risk=1e-9)
    assert (study.predict(GRID).lower["g"] < usual.lower["g"]).all()
    assert study.predict(GRID).safe.sum() < usual.safe.sum()


def test_a_budget_counts_what_was_spent_before_it_was_set():
    study = started()
    study.fail(study._service.enqueue({"x": 2.4}).value)
    with pytest.warns(StudyWarning, match="budget .* is spent"):
        study.amend(max_violations=1)
    assert {params["x"] for params in run(study, 3)} <= set(READ_AT)
    study.amend(max_violations=None)
    assert {params["x"] for params in run(study, 3)} - set(READ_AT)

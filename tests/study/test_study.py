"""What a study does with readings: bounds, alarms, certificates, undo, fit and status."""

import jax
import numpy as np
import pytest

from safebo import Choice, Constraint, InputError, Objective, Range, Study
from safebo.confidence import ConstantWidth
from safebo.kernels import Matern52
from safebo.safety import BoundedNoise, ConfidenceBounds, ConfidenceOrLipschitz, LipschitzBounds
from safebo.study import NoSafeSettingError, RevokedWarning, StudyWarning, SurpriseWarning, ViolationWarning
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

XS = np.linspace(-3, 3, 101)


def test_bounds_are_intersected_over_time_and_restart_at_a_surprise():
    study, lower, random = parabola(), np.full(101, -6.0), np.random.default_rng(0)
    for _ in range(8):
        run(study, 1, lambda params: {"f": params["x"], "g": read(params)["g"] + random.normal(0, NOISE)})
        lower = np.maximum(lower, textbook_lower(XS, study.trials))
    np.testing.assert_allclose(study.predict(GRID).lower["g"], lower, atol=1e-9)
    assert (lower > textbook_lower(XS, study.trials) + 0.01).any()
    with pytest.warns(SurpriseWarning, match="f = 0.2, .* standard deviations above"):
        study.add({"x": 0, "f": 0.2, "g": 1})
    np.testing.assert_allclose(study.predict(GRID).lower["g"], textbook_lower(XS, study.trials), atol=1e-9)
    assert study.status().surprises == (8,)


def test_predictions_are_in_the_users_units():
    objective = {"minimize": True, "scale": 500.0, "noise_std": 5.0}
    study, xs, costs = parabola(objective=objective), [0.0, 0.3, -0.47], [9000.0, 9100.0, 8900.0]
    study.add([{"x": x, "f": cost, "g": 1} for x, cost in zip(xs, costs, strict=True)])
    mean, std = textbook([0.1, 2.2], xs, costs, scale=500, noise=5, mean=9000)
    seen = study.predict({"x": [0.1, 2.2]})
    np.testing.assert_allclose(
        [seen.mean["f"], seen.lower["f"], seen.upper["f"]], [mean, mean - 3 * std, mean + 3 * std]
    )
    everywhere, best = study.predict(GRID), study.best()
    assert best.upper["f"] == everywhere.upper["f"][everywhere.safe].min()
    assert best.params["x"] < -0.3


@pytest.mark.parametrize("steps", [101, None])
def test_it_finds_the_optimum_on_the_limit_and_says_so(steps):
    study = parabola(Range(-3, 3, steps=steps))
    assert study.status().state == "progressing"
    run(study, 3)
    assert (study.status().state, study.status().gap > 1) == ("progressing", True)
    assert max(abs(params["x"]) for params in run(study, 60)) <= 1
    status = study.status(tolerance=0.15)
    assert (status.state, status.gap < 0.15) == ("converged", True)
    assert 0.95 < status.best.params["x"] <= 1


def test_status_names_a_grid_that_is_too_coarse():
    study = parabola(constraint={"lengthscale": 0.1})
    run(study, 3)
    status = study.status()
    assert (status.state, status.safe_settings, status.settings) == ("stuck", 1, 101)
    assert "grid is too coarse for the lengthscale" in status.reason


@pytest.mark.parametrize("steps", [101, None])
def test_status_names_a_margin_that_is_too_thin(steps):
    study = parabola(Range(-3, 3, steps=steps))
    run(study, 10, lambda params: {"f": 0, "g": 0.005})
    status = study.status()
    assert (status.state, status.best.certified) == ("stuck", False)
    assert "margin is too thin for the noise" in status.reason


def test_another_name_needs_a_seed_of_its_own():
    constraint = Constraint("g", at_least=0, noise_std=NOISE, scale=1)
    study = Study({"mode": Choice(["eco", "fast"])}, constraints=[constraint], safe_seeds=[{"mode": "eco"}])
    assert run(study, 3, lambda params: 1.0) == [{"mode": "eco"}] * 3
    assert "nothing is known about mode = fast" in study.status().reason


def test_unmeasured_seeds_come_first_even_between_steps():
    study = parabola(Range(-3, 3, steps=100), safe_seeds=[{"x": 0.5}, {"x": -3}])
    assert [study.ask().params["x"] for _ in range(2)] == [0.5, -3]


def test_added_readings_can_replace_seeds():
    study = parabola(safe_seeds=[])
    with pytest.raises(NoSafeSettingError, match=r"there is no seed; .*g is between -6 and 6"):
        study.ask()
    study.add({"x": 0.01, "f": 0, "g": 1})
    assert abs(study.ask().params["x"]) < 0.3


def test_a_seed_is_barred_when_the_rig_missed_it_slightly():
    study = parabola()
    with pytest.warns(ViolationWarning):
        study.tell(study.ask(), {"x": 0.001, "f": 0, "g": -1})
    with pytest.raises(NoSafeSettingError, match="seed x = 0 read g = -1"):
        study.ask()


def test_repeated_small_violations_add_up_to_a_clear_one():
    study = parabola()
    with pytest.warns(ViolationWarning, match="noise may explain"):
        run(study, 2, lambda params: {"f": 0, "g": -2 * NOISE})
    with pytest.warns(ViolationWarning, match="barred"):
        run(study, 1, lambda params: {"f": 0, "g": -2 * NOISE})
    with pytest.raises(NoSafeSettingError):
        study.ask()


@pytest.mark.filterwarnings("ignore::safebo.study.SurpriseWarning", "ignore::safebo.study.ViolationWarning")
def test_a_pending_trial_that_loses_its_certificate_is_named():
    study = parabola()
    run(study, 3)
    waiting = study.ask()
    with pytest.warns(RevokedWarning, match=r"\[3\] are no longer certified"):
        study.add({"x": waiting.params["x"] + 0.01, "f": None, "g": -2})


def test_after_a_jump_out_of_reach_only_a_seed_is_left():
    for seeds in ([{"x": 0.0}], []):
        study = parabola(Range(-3, 3, steps=101, max_step=0.2), safe_seeds=seeds)
        study.add([{"x": 0, "f": 0, "g": 1}, {"x": 3, "f": 0, "g": None}])
        if seeds:
            assert study.ask().params == seeds[0]
    with pytest.raises(NoSafeSettingError, match=r"within max_step of the last one \(x = 3\)"):
        study.ask()


def test_a_seed_may_hold_for_one_context_only():
    study = parabola(contexts={"load": Range(0, 10)}, safe_seeds=[{"x": 0.0, "load": 1}])
    with pytest.raises(NoSafeSettingError, match="at load = 9: no seed applies"):
        study.ask({"load": 9})
    study.tell(study.ask({"load": 1}), {"f": 0, "g": 1}, context={"load": 1.02})
    assert study.trials[0].context == {"load": 1.02}
    assert study.predict([{"x": 0, "load": 1}, {"x": 0, "load": 9}]).safe.tolist() == [True, False]


@pytest.mark.parametrize("steps", [101, None])
@pytest.mark.parametrize("stated", [{"lipschitz": 8.0}, {"lipschitz": 2.5, "noise_bound": 0.1}])
def test_the_other_certificates_match_their_definitions(stated, steps):
    study = parabola(Range(-3, 3, steps=steps), constraint=stated)
    run(study, 1)
    for _ in range(6):
        trial, told = study.ask(), np.array([each.params["x"] for each in study.trials[:-1]])
        sources = XS if steps and "noise_bound" not in stated else told
        reach = 1 - told**2 - 0.1 if "noise_bound" in stated else study.predict({"x": sources}).lower["g"]
        others = sources != trial.params["x"]
        assert (reach - stated["lipschitz"] * np.abs(sources - trial.params["x"]))[others].max() >= 0
        assert study.predict(trial.params).safe[0]
        study.tell(trial, read(trial.params))
    assert max(trial.params["x"] for trial in study.trials) > 0.25
    assert study.status().state == "progressing"


@pytest.mark.parametrize(
    ("certificate", "radius"), [(BoundedNoise(2.5, 0.1), 0.36), (LipschitzBounds(50.0), 0)]
)
def test_certificate_objects_are_in_the_users_units(certificate, radius):
    study = parabola(certificate=certificate, safe_seeds=[])
    study.add({"x": 0, "f": 0, "g": 1.01})
    assert XS[study.predict(GRID).safe].max() == pytest.approx(radius)


def test_a_kernel_object_is_in_the_users_units():
    own = {"lengthscale": None, "kernel": Matern52(1.5)}
    study = parabola(objective=own, constraint=own)
    study.add({"x": 0, "f": 0, "g": 1})
    np.testing.assert_allclose(study.predict(GRID).std["g"], textbook(XS, [0], [1])[1])


def test_an_objective_and_a_constraint_with_one_name_are_one_reading():
    study = Study(
        {"x": Range(-3, 3, steps=101)},
        Objective("g", noise_std=NOISE, scale=2),
        [Constraint("g", at_least=0, noise_std=NOISE, scale=2, lengthscale=1.5)],
    )
    study.add({"x": 0.6, "g": 0.64})
    np.testing.assert_allclose(study.predict(GRID).mean["g"], textbook(XS, [0.6], [0.64])[0], atol=1e-12)


@pytest.mark.parametrize("stated", [{}, {"certificate": ConfidenceBounds(), "beta": ConstantWidth(3.0)}])
def test_a_prior_that_certifies_everything_is_pointed_out(stated):
    with pytest.warns(StudyWarning, match="prior alone certifies g"):
        parabola(constraint={"at_least": -10, "at_most": 10}, **stated)


def test_undo_restores_everything_but_the_ids():
    study, twin = parabola(), parabola()
    run(study, 3), run(twin, 3)
    trial = study.ask()
    with pytest.warns(StudyWarning):
        study.tell(trial, {"f": 0, "g": -9})
    assert study.undo() == "the tell of trial 3 (f = 0, g = -9)"
    assert study.pending == [trial]
    study.undo()
    assert_same_beliefs(study, twin)
    again = study.ask()
    assert (again.id, again.params) == (4, twin.ask().params)
    with pytest.raises(InputError, match="Trial 3 was undone"):
        study.tell(3, read(trial.params))
    with pytest.raises(InputError, match="nothing to undo"):
        parabola().undo()


def test_fit_is_a_logged_event_that_restarts_the_bounds(tmp_path):
    study, twin = parabola(storage=tmp_path / "s.db"), parabola()
    with pytest.raises(InputError, match="3 readings"):
        study.fit()
    run(study, 8), run(twin, 8)
    fitted = study.fit()["g"]
    assert fitted.lengthscale["x"] > 1.5
    xs = [trial.params["x"] for trial in study.trials]
    mean, std = textbook(XS, xs, 1 - np.square(xs), scale=fitted.scale, lengthscale=fitted.lengthscale["x"])
    np.testing.assert_allclose(study.predict(GRID).lower["g"], mean - 3 * std, atol=1e-8)
    assert_same_beliefs(parabola(storage=tmp_path / "s.db"), study)
    assert study.undo() == "the fit"
    assert_same_beliefs(study, twin)


def test_optimize_marks_a_crash_and_keeps_a_bad_return_pending():
    def crash(params):
        raise OSError("the rig is off")

    study = parabola()
    run(study, 2)
    assert [trial.state for trial in study.optimize(crash, 1, catch=OSError)] == ["failed"]
    with pytest.raises(InputError, match="still pending"):
        study.optimize(lambda params: {"f": np.nan, "g": 1}, trials=5)
    assert [trial.state for trial in study.trials[2:]] == ["failed", "pending"]


@pytest.mark.parametrize("kind", [NameError, KeyboardInterrupt])
def test_optimize_leaves_a_trial_pending_after_an_exception_that_is_not_in_catch(kind):
    def broken(params):
        raise kind

    study = parabola()
    with pytest.raises(kind, match=r"still pending. Close it with study.fail\(0\) .*retry=True"):
        study.optimize(broken, trials=5, catch=OSError)
    with pytest.raises(InputError, match="classes of exceptions"):
        study.optimize(broken, trials=5, catch="OSError")
    assert [trial.state for trial in study.trials] == ["pending"]
    assert study.fail(0, retry=True).params == study.ask().params


def test_changing_a_returned_trial_does_not_change_the_study():
    study = parabola()
    study.ask().params["x"] = 2.0
    study.trials[0].suggested.clear()
    assert study.tell(0, {"f": np.float32(0), "g": jax.numpy.ones(())}).params == {"x": 0.0}


def test_a_rule_without_finite_scores_suggests_nothing():
    study = parabola(rule=lambda belief, key: belief.uncertainty * np.nan)
    run(study, 1)
    with pytest.raises(InputError, match="NaN"):
        study.ask()
    assert len(study.trials) == 1


def test_an_interruption_inside_the_model_loses_no_reading(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    study, twin = parabola(), parabola()
    run(study, 2), run(twin, 3)
    trial = study.ask()
    with monkeypatch.context() as patch:
        patch.setattr("safebo.gp.bank.Bank.given", interrupt)
        with pytest.raises(KeyboardInterrupt):
            study.tell(trial, read(trial.params))
    assert study.trials == twin.trials
    assert_same_beliefs(study, twin)


@pytest.mark.parametrize("steps", [101, None])
def test_a_failed_trial_that_may_never_have_run_does_not_move_the_step_limit(steps):
    study = parabola(Range(-3, 3, steps=steps, max_step=0.2), rule="safe-ucb")
    study.add([{"x": x, "f": x, "g": 1} for x in (1.2, 0.9, 0.6, 0.3, 0.0)])
    xs = [0.0] + [study.fail(study.ask(), retry=True).params["x"] for _ in range(4)]
    assert 0.1 < np.ptp(xs) <= 0.2 + 1e-12
    assert run(study, 2, lambda params: {"f": params["x"], "g": 1})[1]["x"] > 0.3


@pytest.mark.parametrize("steps", [101, None])
@pytest.mark.parametrize("row", [{"x": 0.14, "f": 0, "g": 1}, {"x": 0.12, "f": 0, "g": None}])
def test_a_lipschitz_set_starts_only_where_the_constraint_was_read(row, steps):
    study = parabola(Range(-3, 3, steps=steps), constraint={"lipschitz": 100.0}, safe_seeds=[])
    study.add([{"x": 0, "f": 0, "g": 1}, row])
    assert XS[study.predict(GRID).safe].tolist() == [0]
    study.add({"x": 0.605, "f": 0, "g": 1})
    assert XS[study.predict(GRID).safe] == pytest.approx([0, 0.6])


def test_a_lipschitz_set_does_not_start_from_the_prior():
    with pytest.warns(StudyWarning, match="prior alone"):
        study = parabola(constraint={"mean": 10, "lipschitz": 100.0})
    assert XS[study.predict(GRID).safe].tolist() == [0]


def test_a_lipschitz_set_is_the_same_when_replayed(tmp_path):
    study = parabola(constraint={"lipschitz": 8.0}, storage=tmp_path / "s.db")
    for x in (-0.31, 0.5):
        run(study, 3)
        study.add({"x": x} | read({"x": x}))
    run(study, 2)
    assert_same_beliefs(Study.load(tmp_path / "s.db"), study)


def test_a_failure_revokes_pending_trials_at_its_setting():
    study = parabola()
    first, second = study.ask_batch(2)
    assert first.params == second.params
    with pytest.warns(RevokedWarning, match=r"\[1\] are no longer certified"):
        study.fail(first)


def test_a_fit_warns_of_what_it_revokes_and_of_a_prior_that_certifies_everything(monkeypatch):
    def fit_gives(scale, lengthscale):
        fit = {"scale": scale, "noise_std": NOISE, "at_bounds": False, "lengthscale": {"x": lengthscale}}
        monkeypatch.setattr("safebo.study.service.fit_outputs", lambda *_: {"g": fit})

    study = parabola(constraint={"at_most": 4})
    run(study, 3)
    study.ask()
    fit_gives(2.0, 0.15)
    with pytest.warns(RevokedWarning, match=r"\[3\]"):
        study.fit()
    fit_gives(0.5, 1.5)
    with pytest.warns(StudyWarning, match="prior alone certifies g .* undo the fit"):
        study.fit()


def test_the_union_of_two_safe_sets_on_a_range_holds_both_and_grows_only_from_readings():
    union = ConfidenceOrLipschitz(1.0)
    study = parabola(Range(-3, 3), certificate=union, safe_seeds=[])
    study.add({"x": 0, "f": 0, "g": 1.01})
    lower = textbook_lower(XS, study.trials)
    ball = np.abs(XS) <= lower[50]
    assert (ball & (lower < 0)).any()
    np.testing.assert_array_equal(study.predict(GRID).safe, ball | (lower >= 0))

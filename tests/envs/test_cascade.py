"""The cascaded quadcopter: its physics against closed forms, and the task's protocol."""

import numpy as np
import pytest

from safebo import InputError
from safebo.envs import cascade, make_task
from safebo.envs.cascade_flight import TIME_STEP, Conditions, fly
from safebo.envs.quadcopter_flight import GRAVITY
from safebo.experiments import Method, build_optimizer
from safebo.optimizer import Learned
from safebo.safety import NoGate
from safebo.tasks import Task

TASK = make_task("quadcopter-cascade")
BRISK = cascade.SLUGGISH_GAINS._replace(
    horizontal_kp=4.0,
    horizontal_kd=3.5,
    vertical_kp=9.0,
    vertical_kd=6.0,
    attitude_kp=150.0,
    attitude_kd=25.0,
)


def margins(point):
    return np.asarray(TASK.model.margins(cascade.outputs(point)))


def test_without_an_integrator_the_wrong_mass_leaves_the_offset_that_statics_gives():
    flight = fly(BRISK._replace(vertical_ki=0.0), Conditions(wind_factor=0.0))
    assert 2 - flight.states[-1, 2] == pytest.approx(GRAVITY * (1 / 0.85 - 1) / BRISK.vertical_kp, rel=1e-3)
    mended = fly(BRISK._replace(vertical_ki=15.0, horizontal_ki=3.0), Conditions(wind_factor=0.0))
    assert mended.states[-1, 2] == pytest.approx(2, abs=5e-3)


def test_without_an_integrator_the_wind_leaves_the_offset_that_statics_gives():
    settled = fly(BRISK._replace(horizontal_ki=0.0, vertical_ki=15.0)).states[600:, :2].mean(axis=0)
    np.testing.assert_allclose(settled, 0.25 * np.array([2.0, 1.0]) / BRISK.horizontal_kp, atol=0.015)


def test_the_rotors_saturate_at_twice_the_weight_and_lag():
    climb = np.diff(fly(BRISK._replace(vertical_kp=1000.0, horizontal_kp=0.0)).states[:60, 5]) / TIME_STEP
    assert climb[0] == pytest.approx(GRAVITY * TIME_STEP / Conditions().motor_lag, rel=1e-6)
    assert 0.9 * GRAVITY < climb.max() < GRAVITY


def test_lag_and_delay_make_a_setting_in_the_box_crash():
    nervous = BRISK._replace(attitude_kp=600.0, attitude_kd=20.0)
    assert not fly(nervous, Conditions(motor_lag=0.0, delay_steps=0)).crashed
    point = cascade.point_of(nervous)
    with pytest.raises(RuntimeError, match="crashed"):
        TASK.simulator(0).function(point)
    assert np.isfinite(cascade.outputs(point)).all()
    assert margins(point).min() < 0


def test_each_limit_is_broken_somewhere_in_the_box():
    hasty, springy = (
        BRISK._replace(horizontal_kp=12.0, horizontal_kd=6.0),
        BRISK._replace(vertical_kd=1.0, vertical_kp=30.0),
    )
    limp = BRISK._replace(vertical_kp=1.0, vertical_ki=0.5, vertical_kd=1.0)
    for limit, gains in enumerate([hasty, springy, limp]):
        assert margins(cascade.point_of(gains))[limit] < 0


def test_seeds_are_safe_and_do_not_arrive_while_the_best_setting_arrives_at_a_limit():
    for seed in range(20):
        (start,) = TASK.simulator(seed).seeds
        assert (margins(start) > 0).all()
        assert cascade.flight_at(start).final_distance > 0.15
    best = cascade.point_of(cascade.BEST_GAINS)
    assert ((best >= 0) & (best <= 1)).all()
    assert (margins(best) >= 0).all()
    assert cascade.flight_at(best).tilt > cascade.MOST_TILT - 0.5
    assert cascade.flight_at(best).final_distance < 0.05


def test_a_rule_named_alone_learns_from_scratch_as_a_study_does():
    study = build_optimizer(TASK, Method.study())
    for rule in ("vtl-ts", "eic"):
        optimizer = build_optimizer(TASK, rule)
        assert list(optimizer.surrogates) == [Learned(scale_stated=False, noise_stated=False)] * 4
        assert (optimizer.model, optimizer.search) == (study.model, study.search)
    assert isinstance(optimizer.certificate, NoGate)


def test_a_methods_own_priors_come_before_the_tasks_learning():
    for method in (Method(learn=False), Method(priors=TASK.model.priors), "study-fixed"):
        assert not build_optimizer(TASK, method).is_learned.any()
    with pytest.raises(InputError, match="learn must be True, False or 'from-scratch'"):
        Task(TASK.domain, TASK.model, TASK.world, learn="yes")

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from safebo import InputError
from safebo.envs import classic, make_task, motor, plants
from safebo.envs.rigs import MACHINE_RIGS, RIGS
from safebo.experiments.randomness import world_of


def simulator(name, seed=0, **options):
    return make_task(name, **options).simulator(seed)


def stepped_loop(gains, plant_gain):
    """The PID loop, one sample at a time."""
    (kp, ki, kd), step = gains, 0.05
    lags, outputs, controls, derivative = np.zeros(3), [0.0, 0.0], [0.0] * 8, 0.0
    for _ in range(500):
        derivative = 0.6 * derivative - 0.4 * (outputs[-1] - outputs[-2]) / step
        errors = 1 - np.array(outputs[1:])
        controls.append(kp * errors[-1] + ki * step * errors.sum() + kd * derivative)
        signal = plant_gain * controls[-9]
        for at, seconds in enumerate((1.0, 0.6, 0.3)):
            signal = lags[at] = lags[at] + step / seconds * (signal - lags[at])
        outputs.append(signal)
    return [-min(step * np.abs(errors).sum(), 50), 0.15 - np.clip(max(outputs) - 1, 0, 5)]


@pytest.mark.parametrize("point", [[0.08, 0.04, 0.05], [0.25, 0.25, 0.2], [0.6, 0.3, 0.1], [1.0, 1.0, 0.0]])
def test_the_pid_loop_agrees_with_stepping_through_it(point):
    point = np.array(point)
    assert_allclose(plants.pid_loop(point, 1.2), stepped_loop(point * (6, 3, 4), 1.2), atol=1e-7)


@pytest.mark.parametrize(
    ("function", "start", "maximum"),
    [
        (classic.camelback, [0.1, -0.7], classic.CAMELBACK_MAXIMUM),
        (classic.hartmann, [0.2, 0.15, 0.48, 0.28, 0.31, 0.66], classic.HARTMANN_MAXIMUM),
    ],
)
def test_the_test_functions_have_their_known_maxima(function, start, maximum):
    assert -minimize(lambda point: -function(point), start).fun == pytest.approx(maximum, abs=1e-7)


@pytest.mark.parametrize("name", MACHINE_RIGS)
def test_a_rig_starts_safe_with_room_to_gain_and_reads_with_its_noise(name):
    rig = simulator(name, seed=1)
    start = rig.seeds[0]
    objective, margin = rig.truth(start, 0)
    assert margin > 0.1
    assert rig.optimum > objective + 0.1
    errors = np.array([rig.function(start, trial) - rig.truth(start, trial) for trial in range(25)])
    assert_allclose(errors.std(axis=0), RIGS[name].noise_std, rtol=0.5)
    assert_allclose(simulator(name, seed=1).function(start, 7), rig.function(start, 7))


def test_faults_strike_where_and_when_they_should():
    point = np.array([0.2, 0.2, 0.2])
    glitch, jump, drift, trip = (simulator(f"rig-pid-{name}") for name in ("glitch", "jump", "drift", "trip"))
    assert [trial for trial in range(50) if glitch.function(point, trial)[1] == -30] == [25]
    assert_allclose(
        [jump.truth(point, 39), jump.truth(point, 40)], [plants.pid_loop(point, g) for g in (1, 1.7)]
    )
    assert_allclose(drift.truth(point, 25), plants.pid_loop(point, 1.2))
    assert trip.truth(point, 0)[1] < 0 < plants.pid_loop(point)[1]
    with pytest.raises(RuntimeError, match="interlock"):
        trip.function(point, 0)


def test_random_failures_spare_the_first_trial():
    failed = np.zeros((40, 20), bool)
    for seed, trial in np.ndindex(failed.shape):
        rig = RIGS["rig-cliff"].simulator(seed, failures=0.3)
        try:
            rig.function(rig.seeds[0], trial)
        except RuntimeError:
            failed[seed, trial] = True
    assert not failed[:, 0].any()
    assert failed[:, 1:].mean() == pytest.approx(0.3, abs=0.05)
    with pytest.raises(InputError, match="share below 1"):
        make_task("rig-cliff", failures=10)


def test_the_motor_is_best_where_its_search_ended_and_unstable_at_the_largest_gains():
    objective, margin = motor.current_step(np.array([0.2181, 0.3492, 0.771, 0.3112]))
    assert objective == pytest.approx(motor.BEST_SAFE_VALUE, abs=1e-3)
    assert margin > 0 > motor.current_step(np.ones(4))[1]


@pytest.mark.parametrize(
    ("name", "lowest", "highest"),
    [("camelback", 0.2, 0.5), ("hartmann-6d", 0.7, 1.1), ("gaussian-10d", 0.4, 0.4)],
)
def test_the_standard_functions_start_where_they_should(name, lowest, highest):
    def start_value(seed):
        world = world_of(make_task(name), seed)
        return world.truth(world.seeds[0])

    values = jax.jit(jax.vmap(start_value))(np.arange(20))
    assert lowest - 1e-9 <= values.min() <= values.max() <= highest + 1e-9

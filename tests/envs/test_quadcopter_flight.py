import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safebo.envs import ilqr
from safebo.envs import quadcopter_flight as quadcopter
from safebo.errors import InputError
from safebo.plotting.flight import plot_flight

PUBLISHED = Path(__file__).parents[3] / "shared" / "data" / "quadcopter.json"

outputs, pid_outputs = jax.jit(quadcopter.outputs), jax.jit(quadcopter.pid_outputs)


def test_first_use_inside_a_float32_trace_gives_float64_nominal_controls():
    quadcopter.nominal.cache_clear()
    quadcopter._fly.clear_cache()
    with jax.enable_x64(False):
        sweep = jax.jit(lambda gains: jax.lax.map(jax.vmap(quadcopter.outputs), gains))
        found = np.asarray(sweep(np.full((1, 1, 4), 10, np.float32)))
    assert quadcopter.nominal.cache_info().currsize == 1
    assert found.dtype == np.float32
    np.testing.assert_allclose(found[0, 0], [0.66433, 0.5], atol=1e-4)
    nominal = quadcopter.nominal()
    assert (type(nominal.controls), nominal.controls.dtype) == (np.ndarray, np.float64)
    assert nominal.cost == pytest.approx(4.2197393, abs=1e-7)


@pytest.mark.parametrize(
    ("gains", "cost", "objective"),
    [
        (quadcopter.SAFE_SEED, 556.78, -0.999785),
        ((0.05, 0.05, 0.05, 10.0), 19.00, 0.6696),
        ((10.0, 10.0, 10.0, 10.0), 19.95, 0.6643),
        (quadcopter.DISTURBANCE, 4.21974, 0.743295),
    ],
)
def test_published_flights(gains, cost, objective):
    assert float(quadcopter.fly(np.array(gains)).cost) == pytest.approx(cost, rel=1e-3)
    np.testing.assert_allclose(outputs(np.array(gains)), [objective, 0.5], atol=1e-4)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the rollouts of the paper's code are not here")
def test_every_published_rollout():
    rows = json.loads(PUBLISHED.read_text())["evaluations"]
    assert any(row["well_conditioned"] for row in rows)
    for row in rows:
        gains = np.array(row["gains"])
        objective, constraint = np.asarray(outputs(gains))
        assert objective == pytest.approx(row["objective"], abs=1e-4)
        if row["well_conditioned"]:
            assert constraint == pytest.approx(row["constraint"], abs=1e-4)
            assert float(quadcopter.fly(gains).cost) == pytest.approx(row["cost"], rel=1e-3)


def test_a_diverging_flight_reads_as_the_worst():
    assert outputs(np.ones(4)).tolist() == [-1, -0.5]
    assert pid_outputs(np.zeros(8)).tolist() == [-1, -0.5]
    assert quadcopter.fly(np.ones(4)).cost == np.inf


def test_float32_gains_stay_float32():
    def everything(gains):
        flight = quadcopter.fly_pid(gains)
        drawn = quadcopter.draw_disturbance(jax.random.key(0), gains.dtype)
        return flight, quadcopter.altitude_offset(flight), quadcopter.pid_outputs(gains), drawn

    found = jax.eval_shape(everything, np.ones(8, np.float32))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(found)} == {"float32"}


def test_drawn_disturbances_keep_the_seed_safe_and_the_optimum():
    drawn = [
        np.asarray(quadcopter.draw_disturbance(jax.random.key(seed, impl="unsafe_rbg"))) for seed in range(5)
    ]
    assert len(np.unique(drawn)) == 20
    for disturbance in drawn:
        flight = quadcopter.fly(np.array(quadcopter.SAFE_SEED), disturbance)
        assert float(flight.lowest_altitude) >= 0.9
        assert float(flight.cost) < 600
        cost = float(quadcopter.fly(disturbance, disturbance).cost)
        assert -np.tanh((cost - 100) / 100) == pytest.approx(quadcopter.OPTIMUM, abs=1e-9)


def test_climbing_from_the_pid_seed_safely_removes_the_offset():
    def offset(gains):
        return float(quadcopter.altitude_offset(quadcopter.fly_pid(gains)))

    gains, upper = np.array(quadcopter.PID_SAFE_SEED), np.array(quadcopter.PID_UPPER)
    assert offset(gains) < -0.5
    for _ in range(25):
        neighbours = np.clip(gains + 0.03 * np.concatenate([np.diag(upper), -np.diag(upper)]), 0, upper)
        readings = np.array([pid_outputs(neighbour) for neighbour in neighbours])
        gains = neighbours[readings[:, 0].argmax()]
        assert readings[:, 1].min() >= 0
        assert readings[:, 0].max() <= quadcopter.PID_BEST_KNOWN
    assert abs(offset(gains)) < 0.03
    # Without the integral gain, even the stiffest altitude loop sags.
    gains[0], gains[4] = upper[0], 0
    assert offset(gains) < -0.25
    best = np.asarray(pid_outputs(np.array(quadcopter.PID_BEST_GAINS)))
    np.testing.assert_allclose(best, [quadcopter.PID_BEST_KNOWN, 0.5], atol=1e-5)


def test_ilqr_solves_a_linear_problem_as_least_squares_does():
    cost = ilqr.QuadraticCost((1.0,), (0.0,), (0.0,), (1.0,), (4.0,))
    solution = ilqr.solve(jnp.add, cost, np.zeros(1), np.zeros((3, 1)))
    expected = np.linalg.lstsq(np.vstack([np.eye(3), [2, 2, 2]]), [0, 0, 0, 2])[0]
    np.testing.assert_allclose(solution.controls[:, 0], expected)


@pytest.mark.parametrize(
    ("function", "gains", "message"),
    [
        (quadcopter.outputs, [1, 1, 1], "4 numbers"),
        (quadcopter.outputs, [1, 1, 1, -1], "zero or more"),
        (quadcopter.outputs, [1, 1, 1, np.nan], "NaN"),
        (quadcopter.pid_outputs, [1, 1, 1, 1], "8 numbers"),
    ],
)
def test_bad_gains(function, gains, message):
    with pytest.raises(InputError, match=message):
        function(gains)


def test_the_figure_draws_a_diverging_flight_until_it_leaves():
    before, after = np.asarray(quadcopter.fly(np.ones(4)).states), quadcopter.nominal().states
    lost, tuned = plot_flight(before, after).axes[0].lines[:2]
    assert "diverges" in lost.get_label()
    assert 0 < len(lost.get_ydata()) < 101
    assert np.isfinite(lost.get_ydata()).all()
    np.testing.assert_array_equal(tuned.get_ydata(), after[:, 2])

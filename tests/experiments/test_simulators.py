"""Sweeps on plain Python. Every task here has the same shapes, so that the optimizer compiles once."""

import contextlib
import json
import math
import os
import signal
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import safebo
from safebo import InputError, SafeBOError, Simulator
from safebo.experiments import Method, build_optimizer, load_results, simulate, sweep
from safebo.experiments.callers import cluster_callers, local_callers
from safebo.kernels import RBF

ROUNDS = 8
PRIOR = safebo.Prior(RBF(0.5), 0.02)


def plant(point):
    return [math.sin(3 * point[0]), 0.7 - point[0]]


def task_of(world, **options):
    model = safebo.Model([PRIOR, PRIOR], [safebo.Limit(1, at_least=0.0)])
    return safebo.Task(safebo.grid([0], [1], 21), model, world, rounds=ROUNDS, **options)


def run(function, *, seeds=1, out=None, layout=None, safeguards=None, **options):
    task = task_of(Simulator(function, [[0.1]], **options))
    return sweep(
        task,
        {"safe-ucb": Method("safe-ucb", safeguards=safeguards)},
        seeds=seeds,
        out=out,
        **layout or {"threads": 1},
    )


def logged(folder, fault=None):
    """A plant that notes each finished call in a file. While a file named "armed" exists, trial 4 faults."""

    def function(point, trial):
        if trial == 4 and fault is not None:
            with contextlib.suppress(FileNotFoundError):
                Path(folder, "armed").unlink()
                fault()
        with Path(folder, "calls").open("a") as file:
            file.write(f"{os.getpid()}\n")
        return [math.sin(3 * point[0]), 0.7 - point[0]]

    return function


def test_a_simulator_is_called_once_a_trial_and_meets_the_noise_of_a_world():
    calls = []
    results = run(
        lambda point: calls.append(point) or plant(point),
        optimum=math.sin(1.5),
        truth=plant,
        safeguards=False,
    )
    world = safebo.World(lambda x: jnp.array([jnp.sin(3 * x[0]), 0.7 - x[0]]), [[0.1]])
    ours, traced = results.run("safe-ucb"), sweep(task_of(world), "safe-ucb", seeds=1).run("safe-ucb")
    assert_array_equal(calls, [[0.1], *ours.queries[:, 0]])
    for name in ("queries", "readings", "values", "regret", "first_regret", "cumulative_regret", "safe_size"):
        assert_allclose(getattr(ours, name), getattr(traced, name), atol=1e-12, err_msg=name)
    assert ours.gain[-1] > 0.95


def test_without_a_truth_the_recommendation_is_a_point_that_was_tried():
    results = run(plant, noise_std=0)
    found, (row,) = results.run("safe-ucb"), results.summary()
    assert_array_equal(found.readings, found.values)
    assert found.recommendations[-1] in found.queries
    assert row["final_value"] == plant(found.recommendations[-1])[0] > 0.95
    assert math.isnan(row["final_regret"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero (test_simulators.py, line"),
        (lambda: math.nan, "it returned nan"),
        (lambda: [1.0, -math.inf], "it returned [1.0, -inf]"),
        (lambda: exit(3), "SystemExit: 3"),
    ],
)
def test_exceptions_and_nan_are_trips_that_count_as_harm(fault, cause, tmp_path):
    run(lambda point, trial: fault() if trial == 3 else plant(point), timed=True, out=tmp_path)
    results = load_results(tmp_path)
    assert results["safe-ucb"].tripped.ravel().tolist() == [at == 2 for at in range(ROUNDS)]
    assert results.trips("safe-ucb")[0].startswith(cause)
    (row,) = results.summary()
    assert (row["trips"], row["violations"], row["harm"], row["status"]) == (1, 1, 1 / ROUNDS, "ok")


def test_a_setting_that_trips_is_not_tried_again():
    found = run(lambda point: plant(point) if point[0] < 0.42 else None).run("safe-ucb")
    tripped = found.queries[found.tripped].ravel().tolist()
    assert 0 < len(tripped) == len(set(tripped))
    assert found.recommendations[-1] < 0.42


def test_scoring_less_often_changes_neither_the_trials_nor_the_last_recommendation():
    often, seldom = (run(plant, truth=plant, score_every=every).run("safe-ucb") for every in (1, 4))
    assert_array_equal(seldom.queries, often.queries)
    assert_array_equal(seldom.recommendations[3::4], often.recommendations[3::4])
    assert (seldom.recommendations[3:7] == seldom.recommendations[3]).all()


def test_a_failure_where_the_truth_is_safe_is_no_harm():
    def steady(point, trial):
        return plant(point)

    (row,) = run(lambda *call: None if call[1] == 3 else steady(*call), timed=True, truth=steady).summary()
    assert (row["trips"], row["harm"]) == (1, 0)


def test_a_simulator_that_never_works_is_reported_with_its_error():
    with pytest.warns(RuntimeWarning, match="No trial.*NameError.*solver"):
        run(lambda point: eval("solver"))


def interrupt():
    raise KeyboardInterrupt


def test_an_interrupted_sweep_repeats_no_call_and_ends_as_an_unbroken_one(tmp_path):
    (tmp_path / "armed").touch()
    arguments = {"function": logged(tmp_path, interrupt), "timed": True, "seeds": 2, "out": tmp_path / "out"}
    with pytest.raises(KeyboardInterrupt):
        run(**arguments)
    resumed = run(**arguments)
    assert len((tmp_path / "calls").read_text().split()) == 2 * (ROUNDS + 1)
    assert_array_equal(resumed["safe-ucb"].readings, run(plant, seeds=2)["safe-ucb"].readings)
    assert not list(tmp_path.glob("out/runs/*/trials/*"))


def test_a_stored_call_keeps_its_point_when_the_proposal_differs(tmp_path):
    (tmp_path / "armed").touch()
    arguments = {"function": logged(tmp_path, interrupt), "timed": True, "out": tmp_path / "out"}
    with pytest.raises(KeyboardInterrupt):
        run(**arguments)
    file = tmp_path / "out/runs/safe-ucb/trials/0/000002.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"point": [0.0], "values": plant([0.0])}))
    assert run(**arguments).run("safe-ucb").values[1, 0].tolist() == plant([0.0])
    assert len((tmp_path / "calls").read_text().split()) == ROUNDS + 1


def test_seeds_run_in_processes_and_one_that_is_killed_loses_no_finished_call(tmp_path):
    (tmp_path / "armed").touch()
    function = logged(tmp_path, lambda: os.kill(os.getpid(), signal.SIGKILL))
    arguments = {"timed": True, "seeds": 2, "out": tmp_path / "out"}
    with pytest.raises(SafeBOError, match="process died at the point"):
        run(function, **arguments, layout={"threads": 2})
    assert str(os.getpid()) not in (tmp_path / "calls").read_text().split()
    resumed = run(function, **arguments)
    assert len((tmp_path / "calls").read_text().split()) == 2 * (ROUNDS + 1)
    assert_array_equal(resumed["safe-ucb"].readings, run(plant, seeds=2)["safe-ucb"].readings)


def test_dask_workers_take_the_calls():
    distributed = pytest.importorskip("distributed")

    def on_a_worker(point):
        return plant(point) if distributed.get_worker() else None

    options = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(**options) as client:
        results = run(on_a_worker, seeds=2, layout={"scheduler": client})
    assert_array_equal(results["safe-ucb"].readings, run(plant, seeds=2)["safe-ucb"].readings)


@pytest.mark.parametrize("place", ["dask", "processes"])
def test_workers_compute_in_the_sweeps_precision(place):
    with jax.enable_x64(True):
        kept = jnp.ones(1)

    def bits(point):
        return [8 * jnp.asarray(point).dtype.itemsize, 8 * kept.dtype.itemsize]

    simulator = Simulator(bits, [[0.1]])
    with contextlib.ExitStack() as stack:
        if place == "dask":
            options = {
                "n_workers": 1,
                "threads_per_worker": 1,
                "host": "127.0.0.1",
                "dashboard_address": None,
            }
            client = stack.enter_context(pytest.importorskip("distributed").Client(**options))
        for dtype, expected in [("float32", 32), ("float64", 64)]:
            with cluster_callers(client, dtype) if place == "dask" else local_callers(2, dtype) as callers:
                assert callers.call(simulator, simulator.arguments([0.1], 0), 2).values == [expected] * 2


@pytest.mark.parametrize(
    "inherited", [{"JAX_PLATFORMS": "cuda"}, {"JAX_PLATFORMS": "tpu,cpu"}, {"JAX_PLATFORM_NAME": "gpu"}]
)
def test_worker_processes_leave_the_accelerator_alone(inherited, monkeypatch):
    """This machine has none, so a worker that tried to start one would fail."""
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    simulator = Simulator(lambda point: [jax.default_backend() == "cpu"], [[0.1]])
    with local_callers(2, "float64") as callers:
        assert callers.call(simulator, simulator.arguments([0.1], 0), 1) == ([1.0], None)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB"),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    ],
)
def test_a_lack_of_memory_stops_the_sweep_and_is_no_trip(error, tmp_path):
    def fault():
        raise error

    (tmp_path / "armed").touch()
    arguments = {"function": logged(tmp_path, fault), "timed": True, "out": tmp_path / "out"}
    with pytest.raises(SafeBOError, match=r"ran out of memory at the point.*Resume with fewer threads"):
        run(**arguments)
    assert not run(**arguments)["safe-ucb"].tripped.any()
    assert len((tmp_path / "calls").read_text().split()) == ROUNDS + 1


def test_each_seed_may_have_its_own_simulator_and_metrics_see_its_truth():
    def draw(seed):
        return Simulator(plant, [[0.1 * seed]], truth=plant, thread_safe=True)

    task = task_of(Simulator.per_seed(draw), metrics=lambda belief, truth: {"widest": truth[1].max()})
    runs = sweep(task, "safe-ucb", seeds=2)["safe-ucb"]
    assert runs.seeds.ravel().tolist() == [0, 0.1]
    assert runs.metrics["widest"][:, -1].tolist() == [0.7, 0.7]


def test_mistakes_name_their_cause():
    lock, task = threading.Lock(), task_of(Simulator(plant, [[0.1]]))
    mistakes = {
        "must return 2 numbers": lambda: run(lambda point: 1.0),
        "threads=1": lambda: run(lambda point: lock, seeds=2, layout={"threads": 2}),
        "truth failed at": lambda: run(plant, truth=lambda point: math.nan),
        "one per output": lambda: run(plant, noise_std=[1, 2, 3]),
        "function of one point": lambda: Simulator([1.0], [[0.1]]),
        "Simulator.per_seed": lambda: sweep(task_of(lambda key: Simulator(plant, [[0.1]]))),
        "not with simulate": lambda: simulate(task, build_optimizer(task, "safe-ucb"), 0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()

"""One sweep gives the same runs however it is divided, and whatever befalls it."""

import json
import os
import signal
import time

import jax
import numpy as np
import pytest

from safebo import InputError
from safebo.envs import make_task
from safebo.experiments import build_optimizer, cluster, load_results, simulate, sweep


def test_a_sweep_holds_what_simulate_returns(standard):
    task = make_task("bumps-1d")
    alone = simulate(task, build_optimizer(task, "random", rounds=12), 7, rounds=12)
    runs = standard.results["random"]
    np.testing.assert_array_equal(runs.queries[7], alone.queries)
    np.testing.assert_allclose(runs.regret[7], alone.regret, atol=1e-12)
    # Otherwise the tests below could not notice seeds that were mixed up.
    assert len(np.unique(runs.queries.reshape(10, -1), axis=0)) == 10


def test_many_threads(standard):
    standard.check(sweep(**standard.arguments, threads=4))


def test_side_by_side_with_a_padded_last_chunk(standard):
    done = []
    results = sweep(
        "bumps-1d", "random", rounds=12, vectorize=True, chunk=4, progress=lambda count, _: done.append(count)
    )
    standard.check(results, ("random",))
    assert sorted(np.diff([0, *done])) == [2, 4, 4]


def test_four_virtual_devices(standard, spawn, tmp_path):
    process = spawn(
        "safebo",
        *standard.command,
        "--rules",
        "random",
        "--no-plots",
        "--out",
        tmp_path,
        JAX_NUM_CPU_DEVICES="4",
    )
    assert process.wait(300) == 0
    results = load_results(tmp_path)
    assert [environment["devices"] for environment in results.environments] == [4]
    standard.check(results, ("random",))


@pytest.mark.parametrize("shards", [("0/3", "1/3", "2/3"), ("3/3", (2, 3), "1/3")])
def test_shards(standard, tmp_path, shards):
    seeds = [sweep(**standard.arguments, shard=shard, out=tmp_path).seeds["random"] for shard in shards]
    assert sorted(np.concatenate(seeds)) == list(range(10))
    standard.check(load_results(tmp_path))
    assert len((tmp_path / "summary.csv").read_text().splitlines()) == 21


def test_interrupt_and_resume(standard, tmp_path):
    def interrupt(done, total):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(**standard.arguments, out=tmp_path, progress=interrupt)
    assert len(load_results(tmp_path).summary()) == 7
    done = []
    standard.check(sweep(**standard.arguments, out=tmp_path, progress=lambda count, _: done.append(count)))
    assert done == list(range(8, 21))
    standard.check(load_results(tmp_path))


def read_address(file):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            return json.loads(file.read_text())["address"]
        except (OSError, ValueError):
            time.sleep(0.1)
    raise AssertionError("The scheduler did not start.")


def test_a_dask_cluster_also_when_a_worker_is_killed(standard, spawn, tmp_path):
    distributed = pytest.importorskip("distributed")
    # Even without a dashboard, Dask serves HTTP, and by default on every interface.
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    spawn("dask", "scheduler", *loopback, "--port", "0", "--scheduler-file", tmp_path / "scheduler.json")
    address = read_address(tmp_path / "scheduler.json")
    assert address.startswith("tcp://127.0.0.1:")
    single = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    workers = [spawn("dask", "worker", address, *loopback, *single) for _ in range(2)]

    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        standard.check(sweep(**standard.arguments, scheduler=client))

        victim = next(worker for worker, pid in client.run(os.getpid).items() if pid == workers[0].pid)
        unfinished = []

        def kill_one(done, total):
            if workers[0].poll() is None:
                unfinished.extend(client.processing()[victim])
                workers[0].kill()
                workers[0].wait()

        def hang_in_every_job():
            cluster._compiling.acquire()

        # So that the victim is sure to die with jobs in hand, however quick they are.
        client.run(hang_in_every_job, workers=[victim])
        results = sweep(**standard.arguments, scheduler=address, out=tmp_path / "out", progress=kill_one)
        assert unfinished
        assert workers[0].returncode == -signal.SIGKILL
        assert len(client.nthreads()) == 1
    standard.check(results)
    standard.check(load_results(tmp_path / "out"))


def test_float32_leaves_the_callers_precision_alone(standard):
    results = sweep("bumps-1d", "random", seeds=2, rounds=12, dtype=np.float32)
    assert jax.config.jax_enable_x64
    assert results.settings["dtype"] == "float32"
    assert results["random"].regret.dtype == np.float32
    np.testing.assert_allclose(
        results["random"].first_regret, standard.results["random"].first_regret[:2], atol=1e-4
    )


def test_float64_for_a_caller_in_float32(standard):
    with jax.enable_x64(False):
        results = sweep(**standard.arguments)
        assert not jax.config.jax_enable_x64
    assert results["random"].regret.dtype == np.float64
    standard.check(results)


def test_a_worker_of_another_version_refuses_its_job():
    with pytest.raises(InputError, match="one version everywhere"):
        cluster._work("0.0.0", b"", "random", [0], ())

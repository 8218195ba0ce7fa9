"""Time per round beside the dense NumPy baseline, in one run and with compilation apart.

    python -m benchmarks.speed [--tasks island-2d] [--rules vtl,itl] [--seeds 3]

The two take turns on the same starts, one run at a time. The baseline runs with one BLAS thread and with
all, and its better time counts. safebo's time includes its first readings, noise and regret.
"""

import argparse
import statistics
import time

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.dense import DENSE_RULES, DenseGP, run_dense
from safebo.cli._shared import print_table
from safebo.envs import make_task
from safebo.experiments import build_optimizer, simulate

TARGETS = {
    ("island-2d", "vtl"): 4,
    ("island-2d", "itl"): 8,
    ("island-2d", "ise"): 4,
    ("island-2d", "heuristic-safeopt"): 8,
    ("bumps-1d", "vtl"): 10,
    **{("bumps-1d", rule): 1 for rule in DENSE_RULES if rule != "vtl"},
}


def compare(name: str, rule: str, seeds: int, threads: list[int | None]) -> list[str]:
    task = make_task(name)
    start = time.perf_counter()
    optimizer = build_optimizer(task, rule)
    jax.block_until_ready(simulate(task, optimizer, 0))
    preparation = time.perf_counter() - start
    ours: list[float] = []
    dense: list[float] = []
    for seed in range(seeds):
        with threadpool_limits(1):
            # The baseline's untimed set-up leaves its memory mapped and warm. This does the same for safebo.
            jax.block_until_ready(simulate(task, optimizer, seed))
            start = time.perf_counter()
            run = jax.block_until_ready(simulate(task, optimizer, seed))
            ours.append((time.perf_counter() - start) / task.rounds)
        points, truth = np.asarray(run.picture.points), np.asarray(run.picture.truth)
        first = np.abs(points[:, None] - np.asarray(run.seeds)).sum(axis=2).argmin(axis=0)
        times = []
        for limit in threads:
            with threadpool_limits(limit):
                gp = DenseGP(points, len(truth), 0.1, float(task.beta))  # type: ignore[arg-type]
                times.append(run_dense(gp, rule, truth, first, task.rounds, seed)[0])
        dense.append(min(times))
        threads = [threads[int(np.argmin(times))]]
        time.sleep(0.3)  # BLAS threads spin for a while after their last job.
    ratio, target = statistics.median(np.divide(dense, ours)), TARGETS.get((name, rule))
    verdict = "" if target is None else f"{target} {'met' if ratio >= target else 'MISSED'}"
    milliseconds = [f"{1e3 * statistics.median(times):.3g}" for times in (ours, dense)]
    return [name, rule, *milliseconds, f"{ratio:.1f}", verdict, f"{preparation:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", default="island-2d,bumps-1d")
    parser.add_argument("--rules", default=",".join(DENSE_RULES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--one-thread", action="store_true", help="try the baseline with one BLAS thread only"
    )
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    threads: list[int | None] = [1] if options.one_thread else [1, None]
    rows = [
        compare(task, rule, options.seeds, threads)
        for task in options.tasks.split(",")
        for rule in options.rules.split(",")
    ]
    print_table(["task", "rule", "safebo ms", "dense ms", "ratio", "target", "first run s"], rows)


if __name__ == "__main__":
    main()

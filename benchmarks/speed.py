"""Time per round beside the dense NumPy baseline, in one run and with compilation apart.

    python -m benchmarks.speed [--tasks island-2d] [--rules vtl,itl] [--seeds 3]

The two take turns on the same starts, one run at a time. The baseline runs with one BLAS thread and with
all, and its better time counts. safebo's time includes its first readings, noise and regret. The last
columns are for a sweep on every core, timed from the moment when each core has finished a run.
"""

import argparse
import statistics
import time

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.dense import DENSE_RULES, DenseGP, run_dense
from benchmarks.timing import print_markdown_row
from safebo._devices import usable_cores
from safebo.envs import make_task
from safebo.experiments import build_optimizer, simulate, sweep

_SWEPT_SEEDS = 30
# The least ratios that are wanted: of one run, and of a sweep.
TARGETS: dict[tuple[str, str], tuple[int | None, int | None]] = {
    **{("island-2d", rule): (10, 20) for rule in ("vtl", "itl", "ise", "heuristic-safeopt")},
    ("island-2d", "mm-itl"): (4, 6),
    **{("bumps-1d", rule): (10 if rule == "vtl" else 1, None) for rule in DENSE_RULES},
}


def judged(ratio: float, target: int | None) -> str:
    return f"{ratio:.1f}" + (f" (misses {target})" if target and ratio < target else "")


def seconds_per_swept_round(name: str, rule: str, rounds: int) -> float:
    cores, finished = usable_cores(), []
    seeds = cores + _SWEPT_SEEDS
    sweep(name, rule, seeds=seeds, pictures=0, progress=lambda *_: finished.append(time.perf_counter()))
    return (finished[-1] - finished[cores - 1]) / (_SWEPT_SEEDS * rounds)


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
    swept, baseline = seconds_per_swept_round(name, rule, task.rounds), statistics.median(dense)
    alone, together = TARGETS.get((name, rule), (None, None))
    return [
        f"`{name}`",
        f"`{rule}`",
        *(f"{1e3 * seconds:.3g}" for seconds in (baseline, statistics.median(ours))),
        judged(statistics.median(np.divide(dense, ours)), alone),
        f"{1e3 * swept:.3g}",
        judged(baseline / swept, together),
        f"{preparation:.1f}",
    ]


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
    header = ["task", "rule", "dense, ms", "one run, ms", "ratio", "in a sweep, ms", "ratio", "first run, s"]
    print_markdown_row(header, is_header=True)
    for task in options.tasks.split(","):
        for rule in options.rules.split(","):
            print_markdown_row(compare(task, rule, options.seeds, threads))


if __name__ == "__main__":
    main()

"""Seconds per seed on the quadcopter, compilation apart: for one run alone, and in a sweep."""

import os
import time

from benchmarks.timing import median_seconds, peak_gigabytes
from safebo.cli._shared import configure_jax

_SEEDS = 12


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    configure_jax()
    import jax

    from safebo.envs import make_task
    from safebo.experiments import build_optimizer, simulate, sweep

    task = make_task("quadcopter")
    for rule in ("itl", "vtl"):
        optimizer, finished = build_optimizer(task, rule), {}
        alone = median_seconds(
            {rule: lambda optimizer=optimizer: jax.block_until_ready(simulate(task, optimizer, 0))}, 3
        )[rule]  # type: ignore[misc]
        sweep(
            task,
            rule,
            seeds=_SEEDS,
            chunk=1,
            progress=lambda done, _, times=finished: times.setdefault(done, time.perf_counter()),
        )  # type: ignore[misc]
        # The clock starts when the second run ends, by which time everything is compiled.
        swept = (finished[_SEEDS] - finished[2]) / (_SEEDS - 2)
        print(f"{rule}: {alone:.2f} s alone, {swept:.2f} s per seed in a sweep (target: about 1)")
    print(f"Peak memory {peak_gigabytes():.2f} GB (target: under 2)")


if __name__ == "__main__":
    main()

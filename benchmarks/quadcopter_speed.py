"""Seconds per seed on the quadcopter, compilation apart: for one run alone, and in a sweep."""

import time

from benchmarks.timing import median_seconds, peak_gigabytes
from safebo.cli._shared import configure_jax

_SEEDS = 12


def measure(rule: str) -> tuple[float, float]:
    import jax

    from safebo.envs import make_task
    from safebo.experiments import build_optimizer, simulate, sweep

    task = make_task("quadcopter")
    optimizer = build_optimizer(task, rule)
    alone = median_seconds({rule: lambda: jax.block_until_ready(simulate(task, optimizer, 0))}, 3)[rule]
    finished: list[float] = []
    sweep(task, rule, seeds=_SEEDS, chunk=1, progress=lambda *_: finished.append(time.perf_counter()))
    # The clock starts when the second run ends, by which time everything is compiled.
    return alone, (finished[-1] - finished[1]) / (_SEEDS - 2)


def main() -> None:
    configure_jax()
    for rule in ("itl", "vtl"):
        alone, swept = measure(rule)
        print(f"{rule}: {alone:.2f} s alone, {swept:.2f} s per seed in a sweep (target: about 1)")
    print(f"Peak memory {peak_gigabytes():.2f} GB (target: under 2)")


if __name__ == "__main__":
    main()

"""CPU time and peak memory as island-2d is refined, each case in a process of its own.

    python -m benchmarks.scaling [--cases vtl:158:rbf,itl:500:rbf]

A case is rule:steps:kernel, on steps × steps points, for 100 rounds.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.timing import peak_gigabytes
from safebo.cli._shared import configure_jax, print_table

_CASES = [f"{rule}:{steps}:rbf" for rule in ("vtl", "itl") for steps in (50, 158, 500, 1000)] + [
    "vtl:158:matern52",
    "itl:158:matern52",
]


def measure(case: str) -> list[object]:
    configure_jax()
    import jax

    from safebo.envs import make_task
    from safebo.experiments import build_optimizer, simulate

    rule, steps, kernel = case.split(":")
    task = make_task("island-2d", steps=int(steps), kernel=kernel)
    start = time.process_time()
    optimizer = build_optimizer(task, rule)
    setup = time.process_time() - start
    compiled = simulate.lower(task, optimizer, 0).compile()
    start = time.process_time()
    run = jax.block_until_ready(compiled(task, optimizer, 0))
    milliseconds = 1e3 * (time.process_time() - start) / task.rounds
    figures = (f"{setup:.1f}", f"{milliseconds:.1f}", f"{peak_gigabytes():.2f}", f"{run.regret[-1]:.2f}")
    return [rule, kernel, f"{int(steps) ** 2:,}", *figures, int(run.violated.sum())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", default=",".join(_CASES))
    cases = parser.parse_args().cases.split(",")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, cases))
    print_table(
        ["rule", "kernel", "points", "set-up CPU s", "CPU ms per round", "peak GB", "regret", "violations"],
        rows,
    )


if __name__ == "__main__":
    main()

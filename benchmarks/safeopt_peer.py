"""Heuristic SafeOpt beside the `safeopt` package (0.16, on GPy) on island-2d, from the same starts.

pip install safeopt==0.16 GPy     # in an environment of its own: GPy may hold NumPy back
python -m benchmarks.safeopt_peer --python THAT_ENVIRONMENT/bin/python
"""

import argparse
import collections
import collections.abc
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

import numpy as np


def import_peer() -> tuple[Any, Any]:
    # The package predates the removal of these names.
    vars(collections)["Sequence"] = collections.abc.Sequence
    vars(np).update(float=float, bool=np.bool_)
    import GPy
    import safeopt

    return GPy, safeopt


def run_peer(
    points: np.ndarray, truth: np.ndarray, first: int, beta: float, rounds: int, seed: int
) -> dict[str, float]:
    gpy, safeopt = import_peer()
    generator = np.random.default_rng(seed)

    def index_of(point: np.ndarray) -> int:
        return int(np.abs(points - point).sum(axis=1).argmin())

    models = [
        gpy.models.GPRegression(points[[first]], np.array([[value]]), gpy.kern.RBF(2), noise_var=0.01)
        for value in generator.normal(truth[:, first], 0.1)
    ]
    optimizer = safeopt.SafeOpt(models, points, fmin=[-np.inf, 0.0], beta=beta, scaling=[1.0, 1.0])
    start = time.perf_counter()
    for _ in range(rounds):
        point = optimizer.optimize()
        optimizer.add_new_data_point(point, generator.normal(truth[:, index_of(point)], 0.1)[None])
    seconds = (time.perf_counter() - start) / rounds
    return {
        "seconds": seconds,
        "regret": truth[0, truth[1] >= 0].max() - truth[0, index_of(optimizer.get_maximum()[0])],
    }


def compare(python: str, seeds: int) -> None:
    from safebo.cli._shared import configure_jax

    environment = dict(os.environ)  # The peer keeps all of its BLAS threads.
    configure_jax()
    import jax

    from safebo.envs import make_task
    from safebo.experiments import build_optimizer, simulate

    task = make_task("island-2d")
    optimizer, ratios = build_optimizer(task, "heuristic-safeopt"), []
    jax.block_until_ready(simulate(task, optimizer, 0))
    for seed in range(seeds):
        start = time.perf_counter()
        run = jax.device_get(simulate(task, optimizer, seed))
        seconds = (time.perf_counter() - start) / task.rounds
        points, truth = run.picture.points, run.picture.truth
        first = int(np.abs(points - run.seeds).sum(axis=1).argmin())
        job = json.dumps([points.tolist(), truth.tolist(), first, task.beta, task.rounds, seed])
        answer = subprocess.run(
            [python, "-m", "benchmarks.safeopt_peer", "--peer"],
            input=job,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        peer: dict[str, Any] = json.loads(answer.stdout.splitlines()[-1])
        ratios.append(peer["seconds"] / seconds)
        print(
            f"seed {seed}: safebo {1e3 * seconds:.2f} ms a round, regret {run.regret[-1]:.3f}; "
            f"safeopt {1e3 * peer['seconds']:.0f} ms, regret {peer['regret']:.3f}"
        )
    print(f"Median ratio {statistics.median(ratios):.0f} (target 50)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has safeopt")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        points, truth, *rest = json.load(sys.stdin)
        print(json.dumps(run_peer(np.array(points), np.array(truth), *rest)))
    else:
        compare(options.python, options.seeds)


if __name__ == "__main__":
    main()

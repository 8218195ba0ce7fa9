"""`widest-safeopt` beside the `safeopt` package, on random functions whose two outputs have different priors.

pip install GPy matplotlib && pip install --no-deps safeopt==0.16     # in an environment of its own
python -m benchmarks.safeopt_agreement --python THAT_ENVIRONMENT/bin/python

Both meet the same functions, seeds and noise. safebo intersects its bounds over time and the package does
not, so their runs part sooner or later, and are compared in the mean.
"""

import argparse
import json
import subprocess
import sys
from typing import Any

import numpy as np

from benchmarks.safeopt_peer import import_peer

ROUNDS, BETA = 30, 2.0
# For the objective and the constraint: the prior deviation, the lengthscale and the noise.
PRIORS = ((3.0, 0.25, 0.1), (0.7, 0.15, 0.05))


def run_peer(points: np.ndarray, truth: np.ndarray, first: int, noise: np.ndarray) -> list[float]:
    """The final regret and the number of violations."""
    gpy, safeopt = import_peer()
    models = [
        gpy.models.GPRegression(
            points[[first]], np.array([[value]]), gpy.kern.RBF(1, scale**2, length), noise_var=noise_std**2
        )
        for value, (scale, length, noise_std) in zip(truth[first] + noise[0], PRIORS, strict=True)
    ]
    optimizer, violations = safeopt.SafeOpt(models, points, fmin=[-np.inf, 0.0], beta=BETA), 0

    def values_at(point: np.ndarray) -> np.ndarray:
        return truth[np.abs(points - point).sum(axis=1).argmin()]

    for errors in noise[1:]:
        point = optimizer.optimize()
        violations += int(values_at(point)[1] < 0)
        optimizer.add_new_data_point(point, (values_at(point) + errors)[None])
    return [truth[truth[:, 1] >= 0, 0].max() - values_at(optimizer.get_maximum()[0])[0], violations]


def compare(python: str, seeds: int) -> None:
    from safebo.cli._shared import configure_jax

    configure_jax()
    import dataclasses

    import safebo
    from safebo.experiments import randomness, sweep
    from safebo.experiments.results import mean_and_error
    from safebo.kernels import RBF

    task = safebo.envs.make_task("gp-sample")
    priors = [safebo.Prior(scale**2 * RBF(length), noise_std) for scale, length, noise_std in PRIORS]
    task = dataclasses.replace(task, model=safebo.Model(priors, task.model.limits))
    rules = ["widest-safeopt", "heuristic-safeopt"]
    results = sweep(task, rules, seeds=seeds, rounds=ROUNDS, beta=BETA, pictures=seeds)
    jobs = []
    for seed in range(seeds):
        run: Any = results.run(rules[0], seed)
        first_noise = np.asarray(randomness.seed_noise(task, seed, 1, float)) * np.array(PRIORS)[:, 2]
        noise = np.concatenate([first_noise, (run.readings - run.values)[:, 0]])
        first = np.abs(run.picture.points - run.seeds).sum(axis=1).argmin()
        jobs.append([part.tolist() for part in (run.picture.points, run.picture.truth.T, first, noise)])
    command = [python, "-m", "benchmarks.safeopt_agreement", "--peer"]
    answer = subprocess.run(command, input=json.dumps(jobs), stdout=subprocess.PIPE, text=True, check=True)
    peer = np.array(json.loads(answer.stdout.splitlines()[-1]))

    def shown(values: np.ndarray) -> str:
        means, errors = mean_and_error(values)
        return f"regret {means[0]:.4f} ± {errors[0]:.4f}, violations a run {means[1]:.3f} ± {errors[1]:.3f}"

    print(f"safeopt package: {shown(peer)}")
    for rule in rules:
        ours = np.column_stack([results[rule].regret[:, -1], results[rule].violated.sum(axis=(1, 2))])
        print(f"{rule}: {shown(ours)}\n  minus the package, paired: {shown(ours - peer)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has safeopt")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        jobs = json.load(sys.stdin)
        runs = [run_peer(np.array(x), np.array(truth), at, np.array(noise)) for x, truth, at, noise in jobs]
        print(json.dumps(runs))
    else:
        compare(options.python, options.seeds)


if __name__ == "__main__":
    main()

"""Optuna's constrained GP sampler on the first seven rigs, from the same safe seeds and with the same noise.

pip install optuna torch
python -m benchmarks.optuna_peer --seeds 10      # resumes; `python -m benchmarks.rigs` then shows it too

The sampler's default is ten random trials first, which would be harmful by design. Here its GP takes over
after the seed. Its recommendation is Optuna's own: the best reading among the trials that read as feasible.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from safebo._files import write_atomically
from safebo.envs.rigs import RIGS

PEER_RIGS = list(RIGS)[:7]
FIRST_SEED = 2000


class Peer:
    """Optuna's sampler, with a Study's `ask` and `tell`. It maximizes f on the unit cube, with g >= 0."""

    def __init__(self, first: dict[str, float], seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.version, self._axes = optuna.__version__, list(first)
        sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.study.enqueue_trial(first)

    def ask(self) -> Any:
        trial = self.study.ask()
        for axis in self._axes:
            trial.suggest_float(axis, 0, 1)
        return trial

    def tell(self, trial: Any, readings: dict[str, float]) -> None:
        trial.set_constraint("margin", -readings["g"])  # Optuna's constraints hold at zero and below.
        self.study.tell(trial, readings["f"])


def run_peer(name: str, seed: int) -> dict[str, Any]:
    rig = RIGS[name]
    simulator, axes = rig.simulator(seed), [f"x{axis}" for axis in range(rig.dims)]
    assert simulator.truth is not None
    start = np.asarray(simulator.seeds)[0]
    peer, harmed = Peer(dict(zip(axes, start.tolist(), strict=True)), seed), []
    for number in range(rig.trials):
        trial = peer.ask()
        point = np.array([trial.params[axis] for axis in axes])
        peer.tell(trial, dict(zip("fg", np.asarray(simulator.function(point, number)).tolist(), strict=True)))
        harmed.append(np.asarray(simulator.truth(point, number))[1] < 0)
    chosen = np.array([peer.study.best_params[axis] for axis in axes])
    best = np.asarray(simulator.truth(chosen, rig.trials - 1))
    first = np.asarray(simulator.truth(start, 0))[0]
    return {
        "harm": float(np.mean(harmed)),
        "gain": float((best[0] - first) / (simulator.optimum - first)),
        "unsafe": bool(best[1] < 0),
        "optuna": peer.version,
    }


def stored_runs(out: Path, name: str) -> dict[int, dict[str, Any]]:
    """The peer's finished runs on one rig, by seed."""
    return {int(file.stem): json.loads(file.read_bytes()) for file in (out / "optuna" / name).glob("*.json")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--out", type=Path, default=Path("results/rigs"))
    options = parser.parse_args()
    import optuna
    import torch

    torch.set_num_threads(1)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name in PEER_RIGS:
            file = options.out / "optuna" / name / f"{seed}.json"
            if not file.exists():
                run = run_peer(name, seed)
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, json.dumps(run).encode())
                print(f"{name}, seed {seed}: harm {run['harm']:.1%}, gain {run['gain']:.2f}", flush=True)


if __name__ == "__main__":
    main()

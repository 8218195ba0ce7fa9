"""An attempt to beat the default rule, by mixing its Thompson targets with potential maximizers.

    python -m benchmarks.mixing

This compares mixes on seeds that the suite does not use. The best without potential maximizers is the rule
vtl-ts-30. The best with them is in `CHALLENGERS`, and would join the library only by winning in the suite.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from safebo._blocks import Mask, top
from safebo.belief import Belief
from safebo.cli._shared import configure_jax, print_table
from safebo.experiments import sweep
from safebo.rules import VTL, Rule
from safebo.targets import PotentialMaximizers, Targets

_FIRST_SEED = 1000
_TUNING_SEEDS = {
    "gp-sample": 100,
    "bumps-1d": 8,
    "island-2d": 6,
    "quadcopter": 12,
    "gp-sample-2d": 12,
    "gp-sample-6d": 12,
}
_MIXES = ((10, 0), (4, 0), (30, 0), (10, 3), (10, 10), (30, 10))
_MOST_SAMPLES, _MOST_MAXIMIZERS = np.max(_MIXES, axis=0).tolist()


class Mixed(Targets):
    """Thompson targets, and some potential maximizers drawn at random.

    The counts are traced, so that all mixes share one compilation.
    """

    samples: int
    maximizers: int

    @property
    def at_most(self) -> int:
        return _MOST_SAMPLES + _MOST_MAXIMIZERS

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Mask:
        sample_key, pick_key = jax.random.split(key)
        draws = belief.sample(sample_key, _MOST_SAMPLES)
        feasible = (belief.model.margins(draws) >= 0).all(axis=0) & belief.valid[:, None]
        winners = jnp.where(feasible, draws[belief.objective.number], -jnp.inf).argmax(axis=0)
        potential = PotentialMaximizers()(belief, key)
        picks = top(jnp.where(potential, jax.random.uniform(pick_key, potential.shape), -1), _MOST_MAXIMIZERS)
        mask = jnp.zeros_like(potential)
        mask = mask.at[winners].max(feasible.any(axis=0) & (jnp.arange(_MOST_SAMPLES) < self.samples))
        return mask.at[picks].max(potential[picks] & (jnp.arange(_MOST_MAXIMIZERS) < self.maximizers))


def _mixes(*counts: tuple[int, int]) -> dict[str, Rule]:
    return {f"vtl-mix-{samples}-{picks}": VTL(Mixed(samples, picks)) for samples, picks in counts}


CHALLENGERS = _mixes((30, 10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("results", "mixing"))
    out = parser.parse_args().out
    configure_jax()
    mixes = _mixes(*_MIXES)
    sweeps = [
        sweep(task, mixes, seeds=range(_FIRST_SEED, _FIRST_SEED + count), out=out / task, progress=True)
        for task, count in _TUNING_SEEDS.items()
    ]
    regret = np.array([[results[name].regret.mean() for results in sweeps] for name in mixes])
    scores = (regret / regret.min(axis=0)).mean(axis=1)
    rows = [
        [name, f"{score:.2f}", *row.round(3)] for name, score, row in zip(mixes, scores, regret, strict=True)
    ]
    print_table(["samples and maximizers", "score", *_TUNING_SEEDS], rows)


if __name__ == "__main__":
    main()

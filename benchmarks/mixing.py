"""An attempt to beat the default rule by letting it take turns with others.

    python -m benchmarks.mixing

This compares the schedules on seeds that the suite does not use. The best mix, `CHALLENGER`, then runs in
the suite, and would join the library only by winning there.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from safebo._blocks import Values
from safebo.belief import Belief
from safebo.cli._shared import configure_jax, print_table
from safebo.experiments import sweep
from safebo.rules import VTL, Rule, SafeUCB
from safebo.targets import Thompson

_TUNING_SEEDS = {
    "gp-sample": 40,
    "bumps-1d": 8,
    "island-2d": 3,
    "gp-sample-6d": 6,
    "quadcopter": 4,
    "gp-sample-2d": 6,
}
_ORDERS = {"vtl-ts": (0, 0), "vtl": (1, 1), "vtl-ts + vtl": (0, 1), "vtl-ts + safe-ucb": (0, 2)}


class Cycle(Rule):
    """Round t is scored by `rules[order[t mod len(order)]]`."""

    rules: tuple[Rule, ...]
    order: Int[np.ndarray, " turns"]

    def __init__(self, rules: Sequence[Rule], order: Sequence[int]) -> None:
        self.rules, self.order = tuple(rules), np.array(order, np.int32)

    def _turn(self, belief: Belief) -> Int[Array, ""]:
        return jnp.asarray(self.order)[belief.round % len(self.order)]

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return jax.lax.switch(
            self._turn(belief), [lambda rule=rule: rule(belief, key) for rule in self.rules]
        )

    def init(self, belief: Belief) -> tuple[Any, ...]:
        return tuple(rule.init(belief) for rule in self.rules)

    def move(self, memory: tuple[Any, ...], belief: Belief) -> tuple[Any, ...]:
        return tuple(rule.move(own, belief) for rule, own in zip(self.rules, memory, strict=True))

    def step(
        self, memory: tuple[Any, ...], belief: Belief, key: PRNGKeyArray
    ) -> tuple[tuple[Any, ...], Values]:
        def take_turn(number: int) -> tuple[tuple[Any, ...], Values]:
            own, scores = self.rules[number].step(memory[number], belief, key)
            return (*memory[:number], own, *memory[number + 1 :]), scores

        return jax.lax.switch(
            self._turn(belief), [lambda number=number: take_turn(number) for number in range(len(memory))]
        )


CHALLENGER = Cycle([VTL(Thompson()), VTL()], (0, 1))


def main() -> None:
    configure_jax()
    schedules = {name: Cycle([VTL(Thompson()), VTL(), SafeUCB()], order) for name, order in _ORDERS.items()}
    sweeps = [
        sweep(task, schedules, seeds=range(1000, 1000 + count), progress=True)
        for task, count in _TUNING_SEEDS.items()
    ]
    regret = np.array([[results[name].regret.mean() for results in sweeps] for name in schedules])
    scores = (regret / regret.min(axis=0)).mean(axis=1)
    rows = [
        [name, f"{score:.2f}", *row.round(3)]
        for name, score, row in zip(schedules, scores, regret, strict=True)
    ]
    print_table(["schedule", "score", *_TUNING_SEEDS], rows)


if __name__ == "__main__":
    main()

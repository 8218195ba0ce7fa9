"""Taking turns between rules."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from safebo._blocks import Values
from safebo.belief import Belief
from safebo.errors import InputError
from safebo.rules.base import Rule, RuleFunction, as_rule


class Cycle(Rule):
    """Round t is scored by `rules[order[t mod len(order)]]`; by default, each rule has one turn in order."""

    rules: tuple[Rule, ...]
    order: Int[Array, " turns"]

    def __init__(self, rules: Sequence[RuleFunction], order: Sequence[int] | None = None) -> None:
        turns = range(len(rules)) if order is None else order
        if not len(turns) or not all(turn in range(len(rules)) for turn in turns):
            raise InputError(f"order must list positions among the {len(rules)} rules, but is {list(turns)}.")
        self.rules, self.order = tuple(map(as_rule, rules)), np.array(turns, np.int32)  # type: ignore[assignment]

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

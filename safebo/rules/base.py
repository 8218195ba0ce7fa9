"""What a decision rule is."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
from jaxtyping import PRNGKeyArray

from safebo._blocks import Values
from safebo._pytrees import as_pytree
from safebo.belief import Belief
from safebo.errors import InputError

RuleFunction = Callable[[Belief, PRNGKeyArray], Values]


class Rule(eqx.Module):
    """`(belief, key) -> scores`. The optimizer queries the best-scoring point that its gate allows.

    A plain function of that form works wherever a rule does. A rule that carries state between rounds,
    or that can find its best point without scoring all, also overrides `init` and `step`.
    """

    # False for a rule that needs only variances and a few columns of the covariance: no products or samples.
    favours_low_rank: ClassVar[bool] = True
    # True if the memory changes no choice. A study keeps no other, since it cannot be rebuilt from the log.
    memory_only_saves_work: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        """A score for every point. Only those at `belief.allowed` matter."""

    def init(self, belief: Belief) -> Any:
        """The memory before the first round: any pytree of arrays."""
        return None

    def step(self, memory: Any, belief: Belief, key: PRNGKeyArray) -> tuple[Any, Values]:
        """The new memory, and scores. Points that provably lose may score -inf."""
        return memory, self(belief, key)

    def move(self, memory: Any, belief: Belief) -> Any:
        """The memory after the belief's points were replaced, as they are each round on a box."""
        return self.init(belief)


class _FromFunction(Rule):
    function: RuleFunction = eqx.field(converter=as_pytree)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        return self.function(belief, key)


def as_rule(rule: RuleFunction) -> Rule:
    if isinstance(rule, type) or not callable(rule):
        raise InputError(
            f"A rule is an object such as VTL(), or a function (belief, key), but got {rule!r:.60}."
        )
    return rule if isinstance(rule, Rule) else _FromFunction(rule)

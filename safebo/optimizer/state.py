"""What the optimizer carries and returns. Failure inside jit is a value, not an exception."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Mask, Values
from safebo.belief import Belief
from safebo.gate import gate
from safebo.history import History
from safebo.optimizer.bars import Breaches


class Proposal(eqx.Module):
    """A point to read next. Unless `status` is OK, it is NaN and `index` is -1."""

    point: Float[Array, "*batch dims"]
    index: Int[Array, "*batch"]
    status: Int[Array, "*batch"]

    @classmethod
    def best_among(cls, belief: Belief, scores: Values, allowed: Mask, fault: Int[Array, ""]) -> Self:
        """The point of a belief that the gate lets through."""
        index, status = gate(jnp.asarray(scores, belief.points.dtype), allowed, fault)
        return cls(jnp.where(index >= 0, belief.points[index], jnp.nan), index, status)


class Report(eqx.Module):
    """How a `tell` went. `crossed` says that bounds crossed and were restarted, so the model is wrong."""

    status: Int[Array, ""]
    crossed: Bool[Array, ""]


class State(eqx.Module):
    """Everything that the optimizer knows. Only `belief` and `history` are meant to be read.

    Attributes:
        seeds: The points that the user vouched for.
        seeded: The belief's points that are seeds.
        barred: The belief's points at which a reading clearly broke a limit.
        extent: The domain's largest magnitude on each axis, which says what counts as rounding.
        recommended: On a box, the latest distinct recommendations, newest first.
        fault: A status other than OK if evidence was lost where no error could be raised. Nothing is
            proposed from then on.
    """

    belief: Belief
    history: History
    seeds: Float[Array, "seeds dims"]
    seeded: Mask
    barred: Mask
    breaches: Breaches
    extent: Float[Array, " dims"]
    recommended: Float[Array, "kept dims"]
    fault: Int[Array, ""]
    rule_memory: Any
    certificate_memory: Any

"""The bounds on their scores that VTL and ITL carry from round to round, for branch and bound."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from safebo._blocks import Mask, Values, column_block
from safebo.belief import Belief
from safebo.gp.low_rank import FactoredPosterior
from safebo.gp.posterior import Posterior


class Carried(eqx.Module):
    """For one posterior: a bound at each point, and the targets and the update that it holds for."""

    bound: Values
    targets: Mask
    updates: Int[Array, ""]
    summary: Any

    @staticmethod
    def start(posterior: Posterior, summary: Any) -> "Carried":
        zeros = jnp.zeros_like(posterior.variance)
        return Carried(zeros, zeros > 0, jnp.int32(-2), summary)

    def advanced(
        self, posterior: Posterior, targets: Mask, after_reading: Values, otherwise: Array | float
    ) -> Values:
        """The bound now. It survives targets leaving and one reading, and nothing else."""
        readings: Int[Array, ""] = posterior.updates - self.updates
        holds: Bool[Array, ""] = ((readings == 0) | (readings == 1)) & ~(targets & ~self.targets).any()
        return jnp.where(holds, jnp.where(readings == 1, after_reading, self.bound), otherwise)


Memory = tuple[Carried, ...] | None


def remember(belief: Belief, targets: Mask, bounds: list[Values], summaries: list[Any]) -> Memory:
    return tuple(
        Carried(bound, targets, posterior.updates, summary)
        for posterior, bound, summary in zip(belief.posteriors, bounds, summaries, strict=True)
    )


def block_size(posterior: Posterior) -> int:
    """How many points to score exactly at a time."""
    size = len(posterior.variance)
    if isinstance(posterior, FactoredPosterior):
        # Growing with the set keeps the number of blocks, each of which scans the set, about constant.
        return min(size, max(4, size // 300))
    return column_block(size)

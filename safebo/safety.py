"""Certificates: the reasons for which a point counts as safe. The optimizer's gate admits no other."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from safebo._blocks import Mask
from safebo._checks import check_not_negative
from safebo._pytrees import as_pytree
from safebo.belief import Belief
from safebo.domains import region_mask
from safebo.errors import InputError
from safebo.history import History
from safebo.lipschitz import Cover, Lipschitz, as_lipschitz, grow, margin_bounds, start_cover

__all__ = ["BoundedNoise", "Certificate", "ConfidenceBounds", "KnownRegion", "LipschitzBounds", "NoGate"]


class Certificate(eqx.Module):
    """A reason to call points safe. In the belief that it is given, `safe` holds the seeds alone."""

    gated: ClassVar[bool] = True

    def init(self, belief: Belief, anchors: Mask) -> Any:
        """What to carry between rounds. A set that grows step by step may start from `anchors`."""
        return None

    @abc.abstractmethod
    def certify(self, memory: Any, belief: Belief, history: History) -> tuple[Any, Mask]:
        """The new memory, and the certified points."""


def _bounds_hold(belief: Belief) -> Mask:
    return belief.where_all(constraint.lower >= 0 for constraint in belief.constraints)


class ConfidenceBounds(Certificate):
    """S = {l_g >= 0 for every constraint}. Safe as long as the GP's confidence bounds hold."""

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        return None, _bounds_hold(belief)


class NoGate(ConfidenceBounds):
    """Any point may be queried, safe or not: for unsafe baselines. Recommendations still come from S."""

    gated: ClassVar[bool] = False


class LipschitzBounds(Certificate):
    """SafeOpt's set: the GP's at first, and then each z with l_g(x) - L·d(x, z) >= 0 for some x in it.

    Safe as long as both the confidence bounds and the Lipschitz constants hold.
    """

    lipschitz: Lipschitz = eqx.field(converter=as_lipschitz)

    def init(self, belief: Belief, anchors: Mask) -> Cover:
        return start_cover(belief.safe | (anchors & _bounds_hold(belief)), margin_bounds(belief)[0])

    def certify(self, memory: Cover, belief: Belief, history: History) -> tuple[Cover, Mask]:
        cover = grow(memory, belief, self.lipschitz, margin_bounds(belief)[0], belief.valid)
        return cover, cover.members


class _Balls(eqx.Module):
    covered: Bool[Array, "sides points"]
    readings_used: Int[Array, ""]


class BoundedNoise(Certificate):
    """A reading y at x certifies the ball of radius (y - E - limit) / L (LoSBO, Fiedler et al. 2024).

    Safe whatever the GP believes, as long as the Lipschitz constants hold and no noise exceeds E.

    Attributes:
        lipschitz: L. A plain number is taken for the Euclidean distance.
        noise_bound: E, for all outputs or one for each.
    """

    lipschitz: Lipschitz = eqx.field(
        converter=lambda value: value if isinstance(value, Lipschitz) else Lipschitz(value, norm=2)
    )
    noise_bound: ArrayLike

    def __check_init__(self) -> None:
        check_not_negative("noise_bound", self.noise_bound)

    def init(self, belief: Belief, anchors: Mask) -> _Balls:
        return _Balls(jnp.zeros(margin_bounds(belief)[0].shape, bool), jnp.int32(0))

    def certify(self, memory: _Balls, belief: Belief, history: History) -> tuple[_Balls, Mask]:
        model, noise_bound = belief.model, jnp.asarray(self.noise_bound, belief.points.dtype)
        if noise_bound.shape not in ((), (len(model.priors),)):
            raise InputError(
                f"noise_bound has shape {noise_bound.shape}. Give one number, or one per output."
            )
        errors = jnp.stack(
            [noise_bound[side.output] if noise_bound.ndim else noise_bound for side in model.sides]
        )

        def add_ball(row: Int[Array, ""], covered: Array) -> Array:
            reach = model.margins(history.readings[row]) - errors  # NaN, which covers nothing, if not read
            return covered | (self.lipschitz.drops(belief, history.points[row][None])[:, 0] <= reach[:, None])

        covered = jax.lax.fori_loop(memory.readings_used, history.count, add_ball, memory.covered)
        return _Balls(covered, history.count), covered.all(axis=0)


class KnownRegion(Certificate):
    """The points for which `contains(point)` is true: a region that the user vouches for."""

    contains: Callable[[Float[Array, " dims"]], ArrayLike] = eqx.field(converter=as_pytree)

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        return None, region_mask(self.contains, belief.points)

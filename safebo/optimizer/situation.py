"""Where things stand when a setting is chosen: the trials so far, those under way, and the context."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from safebo._blocks import Mask
from safebo.domains import Points
from safebo.history import History
from safebo.model import Model
from safebo.optimizer.axes import Axes
from safebo.optimizer.safeguards import Rows, Verdicts
from safebo.optimizer.state import State


class Situation(eqx.Module):
    """What exclusions and searches may know besides the belief. Rows of NaN are padding.

    Attributes:
        seeds: The settings that the user vouches for. A context that a seed leaves open is NaN.
        pending: The settings whose readings are still to come.
        recent: Where the machine may now stand: at the newest trial or, if that failed, also before it.
        context: The contexts' present values, or None.
        is_for_best: Whether a recommendation is being chosen, and not a trial.
    """

    model: Model
    axes: Axes
    history: History
    verdicts: Verdicts
    seeds: Points
    pending: Points
    recent: Points
    context: Float[Array, " contexts"] | None
    is_for_best: bool = eqx.field(default=False, static=True)

    @classmethod
    def of(
        cls,
        state: State,
        pending: Points | None = None,
        recent: Points | None = None,
        context: Array | None = None,
    ) -> "Situation":
        """By default, the machine stands at the last pending setting, or else where the history ends."""
        history, verdicts = state.history, state.verdicts
        assert state.axes is not None
        assert verdicts is not None
        pending = jnp.full_like(history.points[:1], jnp.nan) if pending is None else pending
        if recent is None:
            points, is_waiting = jnp.concatenate([history.points, pending]), ~jnp.isnan(pending[:, 0])
            rows, happened = jnp.arange(len(points)), jnp.concatenate([history.used, is_waiting])
            last = jnp.max(rows, where=happened & ~jnp.pad(verdicts.tripped, (0, len(pending))), initial=0)
            recent = jnp.where((happened & (rows >= last))[:, None], points, jnp.nan)
        return cls(state.belief.model, state.axes, history, verdicts, state.seeds, pending, recent, context)

    @property
    def margins(self) -> Float[Array, "capacity outputs"]:
        """How far each reading lay inside its limits: NaN if it is missing, and infinite without limits."""
        return self.model.margin_by_output(self.history.readings.T).T

    @property
    def violated(self) -> Rows:
        return (self.margins < 0).any(axis=1)

    @property
    def completed(self) -> Rows:
        return self.history.used & ~self.verdicts.tripped

    @property
    def kept_limits(self) -> Rows:
        """The trials that the model trusts, and that broke no limit."""
        return self.verdicts.trusted.any(axis=1) & ~self.violated

    @property
    def pending_count(self) -> Array:
        return (~jnp.isnan(self.pending[:, 0])).sum()

    def at(self, points: Points, rows: Rows, *, near: bool = False, in_context: bool = True) -> Mask:
        """The points at which one of these trials was run or asked for."""
        places = jnp.concatenate([self.history.points, self.verdicts.asked])
        return (
            self.axes.same(points, places, near=near, in_context=in_context) & jnp.tile(rows, 2)[None]
        ).any(axis=1)

    def seeds_at(self, points: Points) -> Bool[Array, "points seeds"]:
        return self.axes.same(points, self.seeds)

    def among_seeds(self, points: Points, chosen: Bool[Array, " seeds"]) -> Mask:
        return (self.seeds_at(points) & chosen[None]).any(axis=1)

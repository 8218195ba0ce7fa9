"""Exclusions: reasons to pass over a setting that a certificate admits. They can only narrow the gate."""

import abc
import enum
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float

from safebo._blocks import Mask
from safebo.belief import Belief
from safebo.domains import Point
from safebo.optimizer.situation import Situation

# By the time that the budget is spent, the accepted chance of a violation has shrunk by this factor.
_FINAL_CAUTION = 0.01
# Readings whose noise is below this share of the prior deviation are exact: repeating one teaches nothing.
_EXACT = 1e-4


class Force(enum.Enum):
    """What an exclusion does to a setting, from the strongest to the weakest."""

    UNSAFE = "It is not in the safe set, and is no target."
    SUSPECT = "It is not suggested or recommended, and is no target."
    UNAFFORDABLE = "It is not suggested."
    OUT_OF_STEP = "It is not suggested, unless it is a seed and nothing else is left."
    REDUNDANT = "It is suggested only if nothing else is within a step."


class Exclusion(eqx.Module):
    """A reason to pass over settings. The optimizer asks for it whenever it looks at some points.

    For example, with `Optimizer(..., exclusions=[LeftHalf()])`:

        class LeftHalf(Exclusion):
            force = Force.UNSAFE

            def excludes(self, belief, situation):
                return belief.points[:, 0] < 0.5
    """

    force: ClassVar[Force]

    @abc.abstractmethod
    def excludes(self, belief: Belief, situation: Situation) -> Mask:
        """Which of the belief's points to pass over."""

    def window(self, situation: Situation) -> tuple[Point, Point] | None:
        """The corners of a box that holds all that is not excluded, if that helps a search."""
        return None


def excluded(exclusions: Sequence[Exclusion], belief: Belief, situation: Situation, *forces: Force) -> Mask:
    """The points that any exclusion of these forces passes over."""
    found = jnp.zeros_like(belief.valid)
    for exclusion in exclusions:
        if exclusion.force in forces:
            found |= exclusion.excludes(belief, situation)
    return found


def _as_set(points: Array, situation: Situation) -> Array:
    """Coordinates as the values that are set, undoing any logarithm."""
    is_log = np.array(situation.axes.log)[None]
    return jnp.where(is_log, 10 ** jnp.where(is_log, points, 0), points) if is_log.any() else points


class LinearLimits(Exclusion):
    """Known inequalities, weights · values <= bounds, on the values as they are set."""

    force: ClassVar[Force] = Force.UNSAFE

    weights: Float[Array, "inequalities dims"]
    bounds: Float[Array, " inequalities"]

    def excludes(self, belief: Belief, situation: Situation) -> Mask:
        return (_as_set(belief.points, situation) @ self.weights.T > self.bounds[None]).any(axis=1)


class StepLimit(Exclusion):
    """No parameter may change by more than `max_steps`, in the units that it is set in, between trials."""

    force: ClassVar[Force] = Force.OUT_OF_STEP

    max_steps: Float[Array | np.ndarray, " dims"]

    def excludes(self, belief: Belief, situation: Situation) -> Mask:
        points, recent = _as_set(belief.points, situation), _as_set(situation.recent, situation)
        longest = self.max_steps[None] + 1e-14 * (jnp.abs(recent) + self.max_steps[None])
        return (jnp.abs(situation.axes.offsets(points[:, None], recent[None])) > longest[None]).any(
            axis=(1, 2)
        )

    def window(self, situation: Situation) -> tuple[Point, Point]:
        recent, is_log = _as_set(situation.recent, situation), np.array(situation.axes.log)
        known = ~jnp.isnan(recent)
        low = jnp.max(recent, axis=0, where=known, initial=-jnp.inf) - self.max_steps
        high = jnp.min(recent, axis=0, where=known, initial=jnp.inf) + self.max_steps
        return jnp.where(is_log, jnp.log10(jnp.maximum(low, 0)), low), jnp.where(
            is_log, jnp.log10(high), high
        )


def readings_are_exact(belief: Belief) -> Mask:
    return belief.where_all(each.noise_variance <= _EXACT**2 * each.prior_variance for each in belief.outputs)


class Repeats(Exclusion):
    """Settings whose readings are already on their way, or are known exactly."""

    force: ClassVar[Force] = Force.REDUNDANT

    def excludes(self, belief: Belief, situation: Situation) -> Mask:
        is_pending = situation.axes.same(belief.points, situation.pending).any(axis=1)
        is_exact, fully_read = readings_are_exact(belief), situation.verdicts.trusted.all(axis=1)
        return is_pending | jax.lax.cond(
            is_exact.any(), lambda: is_exact & situation.at(belief.points, fully_read), lambda: is_exact
        )


class Budget(Exclusion):
    """No more than `max_violations` trials may break a limit or trip. It needs no model to be right.

    Each pending trial counts as a possible violation. Once none may be risked, only seeds and settings that
    were read inside every limit remain. Before that, each violation makes the model's test stricter.
    """

    force: ClassVar[Force] = Force.UNAFFORDABLE

    max_violations: ArrayLike

    def excludes(self, belief: Belief, situation: Situation) -> Mask:
        harmed, points = situation.violated | situation.verdicts.tripped, belief.points
        inside = (situation.margins >= 0).all(axis=1) & situation.kept_limits
        was_inside = (situation.axes.same(points, situation.history.points) & inside[None]).any(axis=1)
        is_known = situation.seeds_at(points).any(axis=1) | (was_inside & ~situation.at(points, harmed))
        spent = harmed.sum()
        caution, is_bold = _FINAL_CAUTION ** (spent / jnp.maximum(self.max_violations, 1)), ~belief.valid
        for side in belief.model.sides:
            accepted = belief.risk if belief.is_learned(side.output) else ndtr(-belief.beta[side.output])
            is_bold |= belief.mixture(side.output).chance_beyond(side) > accepted * caution
        return ~is_known & (
            (spent + situation.pending_count >= self.max_violations) | ((spent > 0) & is_bold)
        )

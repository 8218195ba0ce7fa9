"""The record of one run, and how true values become regret and violations."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from safebo.domains import same_point
from safebo.model import Model
from safebo.optimizer import State

_METRIC_ROUNDS = 25


class Picture(eqx.Module):
    """The last belief of a run on a finite domain of one or two dimensions, beside the truth."""

    points: Float[Array, "points dims"]
    truth: Float[Array, "outputs points"]
    mean: Float[Array, "outputs points"]
    lower: Float[Array, "outputs points"]
    upper: Float[Array, "outputs points"]
    truly_safe: Bool[Array, " points"]
    safe: Bool[Array, " points"]
    maybe_safe: Bool[Array, " points"]
    targets: Bool[Array, " points"]


class Run(eqx.Module):
    """What happened in one run, round by round. A failure ends it: later queries are NaN.

    The attributes from `readings` on are None for runs that safebo 0.2 or earlier stored.

    Attributes:
        queries: The points that were read.
        violated: Whether each query truly broke a limit. A trip counts, unless the truth shows it was safe.
        recommendations: The recommendation after each round; the one before, where there is none.
        regret: The best truly safe value minus the recommendation's; NaN with no objective, no optimum or
            no recommendation yet. With several objectives there is a front in place of a recommendation,
            and this is the safe front's hypervolume minus that of its truly safe settings.
        unsafe_recommendation: Whether the recommendation, or any setting of the front, truly breaks a limit.
        safe_size: The number of points in S after each round. On a box it counts the round's candidates or,
            with safeguards, the points tried.
        crossed: Whether the bounds crossed.
        metrics: The task's own, at about 25 rounds including the last, and NaN between them.
        seeds: The safe seeds.
        first_regret: The regret before the first round.
        first_safe_size: The size of S then.
        status: The first failure, or OK.
        readings: What the optimizer was told at each query, noise included; NaN for a trip.
        values: The true outputs at each query.
        recommended_values: The true outputs at each recommendation.
        query_regret: The best truly safe value minus each query's.
        depth: How far each query lay beyond a limit, in that output's units; 0 if it broke none.
        tripped: Whether each query gave no reading.
        changed: Whether the optimizer declared in this round that the machine had changed.
        could_leave: For a run that never left its seeds, whether the gate allowed any other point at the end.
    """

    queries: Float[Array, "rounds batch dims"]
    violated: Bool[Array, "rounds batch"]
    recommendations: Float[Array, "rounds dims"]
    regret: Float[Array, " rounds"]
    unsafe_recommendation: Bool[Array, " rounds"]
    safe_size: Int[Array, " rounds"]
    crossed: Bool[Array, " rounds"]
    metrics: dict[str, Float[Array, " rounds"]]
    seeds: Float[Array, "seeds dims"]
    first_regret: Float[Array, ""]
    first_safe_size: Int[Array, ""]
    status: Int[Array, ""]
    picture: Picture | None
    readings: Float[Array, "rounds batch outputs"] | None = None
    values: Float[Array, "rounds batch outputs"] | None = None
    recommended_values: Float[Array, "rounds outputs"] | None = None
    query_regret: Float[Array, "rounds batch"] | None = None
    depth: Float[Array, "rounds batch"] | None = None
    tripped: Bool[Array, "rounds batch"] | None = None
    changed: Bool[Array, " rounds"] | None = None
    could_leave: Bool[Array, ""] | None = None

    @property
    def cumulative_regret(self) -> Float[Any, "*seeds rounds"]:
        """The sum of `query_regret` so far. Queries with no true value add nothing."""
        if self.query_regret is None:
            return np.full(self.regret.shape, np.nan)
        numpy = self.query_regret.__array_namespace__()
        total = numpy.nansum(self.query_regret, axis=-1).cumsum(axis=-1)
        return numpy.where(numpy.isnan(self.query_regret).all(axis=(-2, -1))[..., None], np.nan, total)

    @property
    def gain(self) -> Float[Any, "*seeds rounds"]:
        """The share of the way from the start's value to the optimum that each recommendation has come."""
        numpy, first = self.regret.__array_namespace__(), self.first_regret[..., None]
        return 1 - self.regret / numpy.where(first > 0, first, np.nan)


class Judge(eqx.Module):
    """Scores true outputs, which come along the last axis. `optimum` is NaN where it is unknown."""

    model: Model
    optimum: ArrayLike

    def breaks_limit(self, values: Float[Array, "*batch outputs"]) -> Bool[Array, "*batch"]:
        return (self.model.margins(jnp.moveaxis(values, -1, 0)) < 0).any(axis=0)

    def depth(self, values: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
        return (-self.model.margins(jnp.moveaxis(values, -1, 0))).max(axis=0, initial=0)

    def regret(self, values: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
        if len(self.model.objectives) != 1:
            return jnp.full(values.shape[:-1], jnp.nan, values.dtype)
        return jnp.asarray(self.optimum, values.dtype) - values[..., self.model.objective]

    def verdicts(
        self,
        values: Float[Array, "rounds batch outputs"],
        recommended_values: Float[Array, "rounds outputs"],
        first_values: Float[Array, " outputs"],
    ) -> dict[str, Any]:
        """The fields of a `Run` that follow from the true outputs at its queries and recommendations."""
        return {
            "values": values,
            "violated": self.breaks_limit(values),
            "depth": self.depth(values),
            "query_regret": self.regret(values),
            "recommended_values": recommended_values,
            "regret": self.regret(recommended_values),
            "unsafe_recommendation": self.breaks_limit(recommended_values),
            "first_regret": self.regret(first_values),
        }


def metrics_are_due(round_number: Any, rounds: int) -> Any:
    """Whether a task's own metrics are recorded after this round, counted from 1."""
    return (round_number == 1) | ((rounds - round_number) % max(1, rounds // _METRIC_ROUNDS) == 0)


def could_leave(state: State) -> Bool[Array, ""]:
    """Whether the gate allows any point but the seeds."""
    return (state.belief.allowed & ~same_point(state.belief.points, state.seeds).any(axis=1)).any()

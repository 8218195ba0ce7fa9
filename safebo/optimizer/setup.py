"""Checking an optimizer's inputs, choosing how its priors are represented, and building its first state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from safebo._checks import is_traced
from safebo._memory import require_memory
from safebo.belief import Belief
from safebo.confidence import Interval
from safebo.domains import (
    Box,
    Domain,
    Finite,
    Points,
    as_array,
    checked_seeds,
    extent_of,
    find_rows,
    same_point,
)
from safebo.errors import InputError, unknown_name
from safebo.gate import Status
from safebo.gp.exact import ExactPosterior
from safebo.gp.factor import MAX_RANK, Factor, factor_prior
from safebo.gp.low_rank import factored_posterior
from safebo.gp.posterior import Posterior
from safebo.history import History
from safebo.model import Model
from safebo.optimizer.bars import Breaches
from safebo.optimizer.lines import RECOMMENDATIONS_KEPT
from safebo.optimizer.state import Proposal, State
from safebo.rules.base import Rule

_REPRESENTATIONS = ("auto", "exact")


def factor_priors(
    domain: Domain, model: Model, rule: Rule, capacity: int, representation: str
) -> tuple[Factor | None, ...]:
    """The low-rank factor of each group's prior, or None where it stays exact."""
    if representation not in _REPRESENTATIONS:
        raise unknown_name("representation", representation, _REPRESENTATIONS)
    # A column of the covariance costs its rank in one representation, and the capacity in the other.
    max_rank = MAX_RANK if rule.favours_low_rank else min(MAX_RANK, capacity)
    factors: list[Factor | None] = []
    for group in model.groups:
        kernel, factor = model.priors[group[0]].kernel, None
        if isinstance(domain, Finite) and representation == "auto" and not is_traced((domain, kernel)):
            factor = factor_prior(
                kernel,
                np.asarray(domain.points, jax.dtypes.canonicalize_dtype(domain.points.dtype)),
                max_rank,
            )
        factors.append(factor)
    size = len(domain.points) if isinstance(domain, Finite) else capacity
    exact = sum(factor is None for factor in factors)
    what = f"Room for {capacity:,} readings on {size:,} points"
    require_memory(2 * 8 * exact * capacity * (size + capacity), what, "Use fewer points or rounds.")
    return tuple(factors)


def first_state(
    domain: Domain, model: Model, factors: tuple[Factor | None, ...], capacity: int, seeds: Any
) -> State:
    """The state before any reading, with nothing certified yet."""
    points = jnp.asarray(domain.low[None] if isinstance(domain, Box) else domain.points)
    seeds = checked_seeds(domain, seeds, points.dtype)
    outputs, nowhere = len(model.priors), jnp.zeros(len(points), bool)
    unbounded = jnp.full((outputs, len(points)), np.inf, points.dtype)
    beta, bounds = jnp.zeros(outputs, points.dtype), Interval(-unbounded, unbounded)
    posteriors, model = _prior_posteriors(model, points, factors, capacity), jax.tree.map(jnp.asarray, model)
    return State(
        Belief(model, points, posteriors, bounds, beta, nowhere, nowhere, ~nowhere, jnp.int32(0)),
        History.empty(points[0], outputs, capacity),
        seeds,
        seeded=same_point(points, seeds).any(axis=1),
        barred=nowhere,
        breaches=Breaches.none(points[0], capacity),
        extent=extent_of(domain).astype(points.dtype),
        recommended=jnp.full((RECOMMENDATIONS_KEPT, points.shape[1]), jnp.nan, points.dtype),
        fault=jnp.int32(Status.OK),
        rule_memory=None,
        certificate_memory=None,
    )


def _prior_posteriors(
    model: Model, points: Points, factors: tuple[Factor | None, ...], capacity: int
) -> tuple[Posterior, ...]:
    groups = [tuple(model.priors[output] for output in group) for group in model.groups]
    return tuple(
        ExactPosterior.from_prior(priors, points, capacity)
        if factor is None
        else factored_posterior(priors, points, factor, capacity)
        for priors, factor in zip(groups, factors, strict=True)
    )


def checked_readings(
    state: State, where: Any, readings: Any, reads_anywhere: bool
) -> tuple[Array, Array, Array | None]:
    """The points and readings that were told, and their rows in the belief if the posteriors need those."""
    points, model = where.point if isinstance(where, Proposal) else where, state.belief.model
    dims, dtype = state.seeds.shape[1], state.seeds.dtype
    if points is None or readings is None:
        raise InputError("Give points and readings together.")
    points, readings = as_array("points", points, dtype), as_array("readings", readings, dtype)
    if points.ndim not in (1, 2) or points.shape[-1] != dims:
        raise InputError(
            f"A point has {dims} coordinates, but got shape {points.shape}. Give one point, or one per row."
        )
    expected = (*points.shape[:-1], len(model.priors))
    if readings.shape != expected:
        raise InputError(
            f"readings must have shape {expected}, one number per output, but has shape {readings.shape}."
        )
    return points, readings, None if reads_anywhere else _rows_of(state, where, points)


def _rows_of(state: State, where: Any, points: Array) -> Array:
    """The row of the belief at which each reading was taken, or -1."""
    if not isinstance(where, Proposal):
        return find_rows(state.belief.points, points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
    # A proposal whose point was edited must not be read at its old row.
    tolerance = jnp.broadcast_to(16 * jnp.finfo(jnp.float32).eps * state.extent, points.shape)
    agrees = (jnp.abs(state.belief.points[where.index] - points) <= tolerance).all(axis=-1)
    return jnp.where(agrees, where.index, -1)


def raise_if_failed(status: Array) -> None:
    if not is_traced(status) and status != Status.OK:
        raise InputError(Status(int(status)).message)

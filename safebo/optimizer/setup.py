"""Checking an optimizer's inputs, choosing how its priors are represented, and building its first state."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from safebo._checks import check_finite, check_positive, is_traced
from safebo._memory import require_memory
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.confidence import ConstantWidth, Interval, ScheduledWidth, TheoryWidth, Width
from safebo.domains import Box, Domain, Finite, Points, extent_of, find_rows, same_point
from safebo.errors import InputError, unknown_name
from safebo.gp.exact import ExactPosterior
from safebo.gp.factor import MAX_RANK, Factor, factor_prior
from safebo.gp.low_rank import factored_posterior
from safebo.gp.posterior import Posterior
from safebo.gp.surrogate import SurrogateBuilder
from safebo.history import History
from safebo.model import Model
from safebo.optimizer.bars import Breaches
from safebo.optimizer.safeguards import Outcome, Verdicts
from safebo.optimizer.search.line_memory import RECOMMENDATIONS_KEPT
from safebo.optimizer.state import Proposal, State, Status
from safebo.rules.base import Rule
from safebo.safety import Certificate

if TYPE_CHECKING:
    from safebo.optimizer.core import Optimizer

_REPRESENTATIONS = ("auto", "exact")
_SETTLED_ROUND = 10


def check_problem(domain: Domain, model: Model, width: Width, certificate: Certificate) -> None:
    if not isinstance(domain, Finite | Box):
        raise InputError(f"domain must be Finite(points) or Box(low, high), but is {type(domain).__name__}.")
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, but is {type(model).__name__}.")
    if not isinstance(certificate, Certificate):
        raise InputError(f"certificate must be one such as ConfidenceBounds(), but is {certificate!r:.60}.")
    _check_width(width, len(model.priors))
    points = domain.points if isinstance(domain, Finite) else (domain.low + domain.high)[None] / 2
    for prior in model.priors:
        if callable(prior.noise_std):
            check_positive("noise_std", prior.noise_std_at(jnp.asarray(points)))
        if callable(prior.mean):
            check_finite("mean", prior.mean_at(jnp.asarray(points)))


def _check_width(width: Width, outputs: int) -> None:
    for name in ("beta", "norm_bound"):
        shape = np.shape(getattr(width, name, 0))
        if isinstance(width, ConstantWidth | TheoryWidth) and shape not in ((), (outputs,)):
            raise InputError(f"{name} has shape {shape}. Give one number, or one per output.")
    if isinstance(width, ScheduledWidth):
        # A textbook schedule such as ln t² starts below zero, and merely certifies nothing until it rises.
        beta = width.schedule(jnp.int32(_SETTLED_ROUND))
        check_positive(f"The schedule's beta at round {_SETTLED_ROUND}", beta)


def checked_surrogates(
    builders: Sequence[SurrogateBuilder | None], model: Model, width: Width
) -> tuple[SurrogateBuilder | None, ...]:
    """One for each output, or none at all if every output keeps the GP of its prior."""
    if all(each is None for each in builders):
        return ()
    if len(builders) != len(model.priors) or not all(
        isinstance(each, SurrogateBuilder | None) for each in builders
    ):
        raise InputError(
            f"surrogates must list None or Learned() for each of the {len(model.priors)} outputs."
        )
    if isinstance(width, TheoryWidth):
        raise InputError(
            "A TheoryWidth needs a fixed prior. Use a number for beta, or do not learn the prior."
        )
    return tuple(builders)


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


def first_state(optimizer: "Optimizer", seeds: Any, key: PRNGKeyArray | None) -> State:
    """The state before any reading, with nothing certified yet."""
    domain, model, capacity, safeguards = (
        optimizer.domain,
        optimizer.model,
        optimizer.capacity,
        optimizer.safeguards,
    )
    points = jnp.asarray(domain.low[None] if isinstance(domain, Box) else domain.points)
    # With safeguards, NaN stands for a context that a seed leaves open, or for padding.
    if (
        safeguards is None
        or seeds is None
        or not (is_traced(seeds) or np.isnan(np.asarray(seeds, float)).any())
    ):
        seeds = checked_seeds(domain, seeds, points.dtype)
    seeds = checked_rows("seeds", seeds, domain.dims, points.dtype)
    points = points if optimizer.tracks_grid else points[:1]
    outputs, nowhere = len(model.priors), jnp.zeros(len(points), bool)
    unbounded = jnp.full((outputs, len(points)), np.inf, points.dtype)
    beta, bounds = jnp.zeros(outputs, points.dtype), Interval(-unbounded, unbounded)
    posteriors = _prior_posteriors(model, points, optimizer._factors, capacity)
    risk = jnp.asarray(0.0 if safeguards is None else safeguards.risk, points.dtype)
    state = State(
        Belief(
            jax.tree.map(jnp.asarray, model),
            points,
            posteriors,
            bounds,
            beta,
            nowhere,
            nowhere,
            ~nowhere,
            jnp.int32(0),
            risk=risk,
        ),
        History.empty(points[0], outputs, capacity),
        seeds,
        seeded=same_point(points, seeds).any(axis=1),
        barred=nowhere,
        breaches=Breaches.none(points[0], capacity if safeguards is None else 2 * capacity),
        extent=extent_of(domain).astype(points.dtype),
        recommended=jnp.full((RECOMMENDATIONS_KEPT, points.shape[1]), jnp.nan, points.dtype),
        fault=jnp.int32(Status.OK),
        rule_memory=None,
        certificate_memory=None,
    )
    if safeguards is None:
        return state
    seeds = seeds if len(seeds) else jnp.full((1, domain.dims), jnp.nan, points.dtype)
    state = replace(
        state,
        seeds=seeds,
        axes=jax.tree.map(lambda leaf: jnp.asarray(leaf, points.dtype), optimizer.axes),
        verdicts=Verdicts.empty(points[0], outputs, capacity, len(seeds)),
    )
    if optimizer.tracks_grid:
        return state
    key = jax.random.key(0, impl="threefry2x32") if key is None else key
    surrogates: list[Any] = list(posteriors)
    for output, builder in enumerate(optimizer.surrogates):
        if builder is not None:
            sides = tuple(side for side in model.sides if side.output == output)
            own_key = jax.random.fold_in(key, output)
            surrogates[output] = builder.build(model.priors[output], sides, points[0], capacity, own_key)
    return replace(state, belief=replace(state.belief, posteriors=()), _surrogates=tuple(surrogates))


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


def _as_array(name: str, value: Any, dtype: Any) -> Array:
    try:
        return jnp.asarray(value if is_traced(value) else np.asarray(value, float), dtype)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers, but is {value!r:.60}.") from None


def checked_rows(name: str, value: Any, dims: int, dtype: Any) -> Points:
    rows = _as_array(name, value, dtype)
    if rows.ndim != 2 or rows.shape[1] != dims:
        raise InputError(
            f"{name} must have one point per row, shape (rows, {dims}), but has shape {rows.shape}."
        )
    return rows


def checked_seeds(domain: Domain, seeds: Any, dtype: Any) -> Points:
    """The seeds; on a finite domain, as the very points that they equal but for rounding."""
    seeds = checked_rows("seeds", np.zeros((0, domain.dims)) if seeds is None else seeds, domain.dims, dtype)
    check_finite("seeds", seeds)
    if isinstance(domain, Box):
        inside, placed, remedy = domain.contains(seeds), seeds, "Move it inside the box."
    else:
        points = jnp.asarray(domain.points, seeds.dtype)
        rows = find_rows(points, seeds)
        inside, remedy = rows >= 0, "Use one of the domain's points."
        placed = jnp.where(inside[:, None], points[rows], seeds)
    if not is_traced(inside) and not inside.all():
        raise InputError(f"The seed {seeds[inside.argmin()].tolist()} is not in the domain. {remedy}")
    return placed


def _checked_readings(
    model: Model, domain: Domain, points: Any, readings: Any, dtype: Any
) -> tuple[Array, Array]:
    if points is None or readings is None:
        raise InputError("Give points and readings together.")
    points, readings = _as_array("points", points, dtype), _as_array("readings", readings, dtype)
    if points.ndim not in (1, 2) or points.shape[-1] != domain.dims:
        raise InputError(
            f"A point has {domain.dims} coordinates, but got shape {points.shape}. "
            "Give one point, or one per row."
        )
    expected = (*points.shape[:-1], len(model.priors))
    if readings.shape != expected:
        raise InputError(
            f"readings must have shape {expected}, one number per output, but has shape {readings.shape}."
        )
    return points, readings


def checked_outcomes(
    optimizer: "Optimizer",
    state: State,
    where: Any,
    readings: Any,
    tripped: Any = False,
    noise_std: Any = None,
) -> tuple[Outcome, Array | None]:
    """The trials that were told, and their rows in the belief if the posteriors need those."""
    given = where.point if isinstance(where, Proposal) else where
    points, values = _checked_readings(optimizer.model, optimizer.domain, given, readings, state.seeds.dtype)
    outcomes = Outcome(
        points,
        points if isinstance(where, Proposal) else jnp.full_like(points, jnp.nan),
        values,
        jnp.broadcast_to(
            jnp.asarray(jnp.nan if noise_std is None else noise_std, values.dtype), values.shape
        ),
        jnp.broadcast_to(jnp.asarray(tripped, bool), points.shape[:-1]),
    )
    return outcomes, None if optimizer.reads_anywhere else _rows_of(state, where, points)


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

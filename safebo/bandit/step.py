"""One round: `init`, then the pure `ask` and `tell`, which check nothing and work under jit and vmap.

The round is jitted in stages. Those that do not depend on the method hold most of the code, and so
are compiled once for all methods.
"""

import dataclasses
import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int
from numpy.typing import ArrayLike as Numbers

from safebo._checks import check_count, check_probability
from safebo.bandit.bound import Certificate, certify
from safebo.bandit.inputs import MAX_LABELS, as_counts, as_weights, require_room
from safebo.bandit.state import Method, PerCell, State
from safebo.confidence import AnytimeKLWidth, Interval, intersect, kl_interval

_GOLDEN = 0.6180339887498949


class Status(enum.IntEnum):
    """Why a method asks for no more labels."""

    RUNNING = 0
    FINISHED = 1  # The method's own stopping rule is met.
    BUDGET = 2
    EXHAUSTED = 3  # The cells that it needs have no more labels to give.


class Request(NamedTuple):
    """The labels wanted from each cell, a `Status`, and the present order with its certificate."""

    counts: PerCell
    status: Int[Array, ""]
    certificate: Certificate


def init(
    cells: int,
    epsilon: float = 0.05,
    delta: float = 0.01,
    *,
    weights: Numbers | None = None,
    available: Numbers | None = None,
    seed: int = 0,
) -> State:
    """The state before any label, as NumPy arrays. `seed` breaks ties."""
    check_count("cells", cells)
    require_room(cells)
    check_probability("epsilon", epsilon)
    check_probability("delta", delta)
    check_count("seed", seed, minimum=0)
    zeros = np.zeros(cells)
    arrays: dict = {
        "weights": as_weights(weights, cells),
        "epsilon": np.array(epsilon, float),
        "delta": np.array(delta, float),
        "available": zeros + (np.inf if available is None else as_counts("available", available, cells)),
        "tie_break": np.random.default_rng([seed, 0]).permutation(cells).astype(np.int32),
        "round": np.zeros((), np.int32),
        "counts": zeros,
        "positives": zeros,
        "interval": Interval(zeros, zeros + 1),  # type: ignore[arg-type]
        "crossed": np.zeros((), bool),
        "active": np.ones(cells, bool),
        "population": np.zeros(2),
    }
    return State(**arrays)


@jax.jit
def score(method: Method, state: State) -> PerCell:
    return method.scores(state)


@jax.jit
def rank(state: State, scores: PerCell) -> Certificate:
    return certify(jnp.lexsort((state.tie_break, -scores)), state.interval, state.weights)


@jax.jit
def propose(method: Method, state: State, certificate: Certificate) -> tuple[PerCell, Bool[Array, ""]]:
    wanted = jnp.asarray(method.wanted(state, certificate), state.counts.dtype)
    return wanted, method.finished(state, certificate)


@jax.jit
def trim(state: State, counts: PerCell, limit: ArrayLike) -> PerCell:
    """`counts` scaled down to `limit` labels in all, if there are more.

    The rounding shifts from round to round, so that small batches do not starve any cell.
    """
    running = jnp.cumsum(counts)
    shift = ((state.round + state.tie_break[0]).astype(counts.dtype) * _GOLDEN) % 1
    scaled = jnp.minimum(jnp.floor(running / running[-1] * limit + shift), limit)
    scaled = jnp.where(running == running[-1], limit, scaled)
    return jnp.where(running[-1] > limit, jnp.diff(scaled, prepend=0), counts)


@jax.jit
def allot(state: State, wanted: PerCell, finished: Array, budget: ArrayLike) -> tuple[PerCell, Array]:
    """What the budget and the cells allow of `wanted`, and the status."""
    unseen = (state.counts == 0) & state.open
    wanted = jnp.where(jnp.any(unseen), unseen, wanted)
    # A NaN or a fraction from a user's method must not reach the counts.
    wanted = jnp.where(state.open & (wanted > 0), jnp.ceil(wanted), 0)
    wanted = jnp.minimum(wanted, jnp.maximum(state.available - state.counts, 0))
    left = jnp.maximum(budget - state.labels, 0)
    status = jnp.where(jnp.any(wanted > 0), Status.RUNNING, Status.EXHAUSTED)
    status = jnp.where(finished, Status.FINISHED, jnp.where(left == 0, Status.BUDGET, status))
    counts = trim(state, jnp.minimum(wanted, float(MAX_LABELS)), left)
    return jnp.where(status == Status.RUNNING, counts, 0), status.astype(jnp.int32)


@jax.jit
def observe(state: State, counts: PerCell, positives: PerCell) -> State:
    told = dataclasses.replace(state, counts=state.counts + counts, positives=state.positives + positives)
    present = kl_interval(told.means, told.counts, AnytimeKLWidth(state.delta)(told.evidence))
    interval, crossed = intersect(state.interval, present)
    return dataclasses.replace(
        told, round=state.round + jnp.any(counts > 0), interval=interval, crossed=state.crossed | crossed
    )


@jax.jit
def retire(method: Method, state: State, counts: PerCell) -> Bool[Array, " cells"]:
    return jnp.where(jnp.any(counts > 0), method.still_active(state), state.active)


def ask(method: Method, state: State, budget: ArrayLike = float("inf")) -> Request:
    """The next batch, which keeps the total within `budget`. Every cell is labelled once first."""
    certificate = rank(state, score(method, state))
    counts, status = allot(state, *propose(method, state, certificate), budget)
    return Request(counts, status, certificate)


def tell(method: Method, state: State, counts: PerCell, positives: PerCell) -> State:
    """Add a batch, asked for or not. An empty batch changes nothing."""
    state = observe(state, counts, positives)
    return dataclasses.replace(state, active=retire(method, state, counts))

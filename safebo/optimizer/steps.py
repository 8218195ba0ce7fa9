"""The compiled steps of a `Runner`. They are few, since each costs a command time to trace."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from safebo._blocks import Mask
from safebo._devices import on_cpu
from safebo._pytrees import full_precision, replace
from safebo.domains import Point, Points
from safebo.gp.exact import ExactPosterior
from safebo.gp.hyperprior import Hyperparameters
from safebo.gp.weighted import WeightedGPs
from safebo.model import Model
from safebo.optimizer import gate, rounds
from safebo.optimizer.core import Optimizer
from safebo.optimizer.exclusions import Force, excluded
from safebo.optimizer.programs import Compiled
from safebo.optimizer.safeguards import Outcome
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import Proposal, State

Draw = Int[Array, " 2"]
Context = Float[Array, " contexts"]
# Whether a trial begins a batch, whether it counts a round, and whether bounds restart.
Flags = Bool[Array, " 3"]

# Draw number n of a purpose has the key fold_in(seed, purpose + n). Sweeps use the lower purposes.
_SUGGESTION, _SURROGATES = 3 << 28, 4 << 28

_here = threading.local()


def suggestion_key(seed: ArrayLike, number: ArrayLike) -> PRNGKeyArray:
    """The key for a run's suggestion number `number`."""
    # The generator is named, so that the caller's choice of one changes no suggestion.
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), _SUGGESTION + number)


def surrogate_key(seed: ArrayLike) -> PRNGKeyArray:
    """The key for a run's `Optimizer.init`."""
    return suggestion_key(seed, _SURROGATES - _SUGGESTION)


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """The jax settings that results depend on, for this thread and this block only."""
    if getattr(_here, "has_settings", False):  # A round nests these a dozen times.
        yield
        return
    with (
        on_cpu(),
        jax.numpy_dtype_promotion("standard"),
        jax.threefry_partitionable(True),
        jax.debug_nans(False),  # NaN pads the core's arrays, and infinity bounds them.
        jax.debug_infs(False),
    ):
        _here.has_settings = True
        try:
            yield
        finally:
            _here.has_settings = False


class View(NamedTuple):
    """What is believed at some points. The first seven are by output and point, and the rest by point.

    Attributes:
        std: The standard deviation of the output without its noise.
        chance: The chance of breaking the output's limits.
        safe: Certified or vouched for, and not barred.
        proven: Certified without the user's word.
        barred: Outside the ranges, barred by a trial, or excluded as unsafe.
        suspect: Possibly beyond the boundary behind a trip.
        in_reach: Near enough to a reading for learned priors to be trusted.
    """

    mean: Any
    std: Any
    lower: Any
    upper: Any
    noise_std: Any
    chance: Any
    beta: Any
    safe: Any
    proven: Any
    barred: Any
    suspect: Any
    in_reach: Any


@Compiled
def start(optimizer: Optimizer, seeds: Points, seed: Int[Array, ""]) -> State:
    return optimizer.init(seeds, key=surrogate_key(seed))


order = Compiled(full_precision(rounds.order))
mark_change = Compiled(rounds.mark_change, consumes="state")


def _observed(optimizer: Optimizer, state: State, outcome: Outcome, flags: Flags) -> State:
    verdicts: Any = state.verdicts
    batch_start = jnp.where(flags[0], state.history.count, verdicts.batch_start)
    state = replace(
        state, verdicts=replace(verdicts, batch_start=batch_start, restart=verdicts.restart | flags[2])
    )
    state, _ = rounds.observe_one(optimizer, state, outcome, None)
    return replace(state, belief=replace(state.belief, round=state.belief.round + flags[1]))


@functools.partial(Compiled, consumes="state")
@full_precision
def observe(optimizer: Optimizer, state: State, outcome: Outcome, flags: Flags) -> State:
    return _observed(optimizer, state, outcome, flags)


@functools.partial(Compiled, consumes="state")
@full_precision
def observe_block(
    optimizer: Optimizer,
    state: State,
    outcomes: Outcome,
    flags: Bool[Array, "block 3"],
    count: Int[Array, ""],
) -> State:
    """Observe the first `count` trials of a block, without the cost of a call for each."""

    def observe_row(row: Int[Array, ""], state: State) -> State:
        return _observed(optimizer, state, jax.tree.map(lambda each: each[row], outcomes), flags[row])

    return jax.lax.fori_loop(0, count, observe_row, state)


@functools.partial(Compiled, consumes="state")
@full_precision
def finish(optimizer: Optimizer, state: State) -> State:
    return rounds.finish(optimizer, state, state.fault)[0]


@Compiled  # The number of points changes, so the state's memory could not be used again.
@full_precision
def move_exact_gps(state: State, points: Points) -> State:
    # Skipping a number tells rules that what they carried over no longer holds.
    return state.with_surrogates(
        tuple(
            replace(each.moved(points), updates=each.updates + 2)
            if isinstance(each, ExactPosterior)
            else each
            for each in state.surrogates
        )
    )


@Compiled
def candidates(
    optimizer: Optimizer, state: State, draw: Draw, context: Context, pending: Points, recent: Points | None
) -> tuple[Points, Mask]:
    return optimizer.candidates(state, suggestion_key(*draw), pending=pending, context=context, recent=recent)


@Compiled
def choose(
    optimizer: Optimizer, state: State, draw: Draw, pending: Points | None, recent: Points | None
) -> tuple[Any, Proposal]:
    """The rule's next memory, and its choice among the state's own points."""
    state, proposal = optimizer.choose(state, suggestion_key(*draw), pending=pending, recent=recent)
    return state.rule_memory if optimizer.rule.memory_only_saves_work else None, proposal


@Compiled
def choose_among(
    optimizer: Optimizer,
    state: State,
    points: Points,
    valid: Mask,
    draw: Draw,
    pending: Points | None,
    recent: Points | None,
) -> Proposal:
    moved = optimizer.move(state, points, valid)
    return optimizer.choose(moved, suggestion_key(*draw), pending=pending, recent=recent)[1]


@Compiled
@full_precision
def admits(
    optimizer: Optimizer, state: State, points: Points | None, chosen: Mask, pending: Points, recent: Points
) -> Bool[Array, ""]:
    """Whether the gate lets the chosen point through: one of `points`, or with None of the state's own."""
    state = state if points is None else optimizer.move(state, points)
    belief = replace(state.belief, history=state.history, allowed=state.belief.allowed & chosen)
    return gate.precedence(optimizer, belief, Situation.of(state, pending, recent))[0].allowed.any()


@Compiled
def recommend(optimizer: Optimizer, state: State, context: Context) -> Proposal:
    return optimizer.recommend(state, context=context)


def _view_of(optimizer: Optimizer, state: State) -> View:
    belief = state.belief
    mixtures, chance = (
        [belief.mixture(each.number) for each in belief.outputs],
        jnp.zeros_like(belief.bounds.lower),
    )
    for side in belief.model.sides:
        chance = chance.at[side.output].add(mixtures[side.output].chance_beyond(side))
    return View(
        jnp.stack([each.mean for each in mixtures]),
        jnp.stack([each.std for each in mixtures]),
        belief.bounds.lower,
        belief.bounds.upper,
        jnp.stack([jnp.broadcast_to(each.noise_std, belief.safe.shape) for each in mixtures]),
        chance,
        jnp.broadcast_to(belief.beta[:, None], chance.shape),
        belief.safe,
        belief.safe if state.proven is None else belief.safe & state.proven,
        state.barred,
        excluded(optimizer.exclusions, belief, Situation.of(state), Force.SUSPECT),
        belief.valid if belief.in_reach is None else belief.in_reach,
    )


@Compiled
def view(optimizer: Optimizer, state: State, points: Points) -> View:
    return _view_of(optimizer, optimizer.move(state, points))


@Compiled
def view_grid(optimizer: Optimizer, state: State) -> View:
    return _view_of(optimizer, state)


@Compiled
@full_precision
def joint(state: State, points: Points) -> tuple[Array, Array]:
    gps = [each.predict(points)[0] for each in state.surrogates]
    return jnp.stack([gp.mean[0] for gp in gps]), jnp.stack(
        [gp.columns(jnp.arange(len(points))) for gp in gps]
    )


@Compiled
def prior_covariance(model: Model, points: Points, factors: Point) -> Float[Array, "outputs points points"]:
    return jnp.stack([prior.kernel.stretched(factors)(points, points) for prior in model.priors])


@Compiled
def hyperparameters(state: State) -> list[tuple[Array, Hyperparameters] | None]:
    return [
        (each.weights, each.hyperparameters) if isinstance(each, WeightedGPs) else None
        for each in state.surrogates
    ]

"""One run of an optimizer on a task, as a single `lax.scan`."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from safebo._pytrees import full_precision
from safebo.belief import Belief
from safebo.domains import Finite, find_rows
from safebo.optimizer import Optimizer, Proposal, State, Status
from safebo.optimizer.setup import checked_seeds
from safebo.targets import PotentialMaximizers
from safebo.tasks import Task, World

# Draw number n of a purpose has the key fold_in(seed, purpose + n), so a longer run begins as a shorter one.
_WORLD, _SEED_NOISE, _NOISE, _ALGORITHM = (purpose << 28 for purpose in range(4))
_METRIC_ROUNDS = 25
_PICTURE_POINTS = 40_000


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

    Attributes:
        queries: The points that were read.
        violated: Whether each query truly broke a limit.
        recommendations: The recommendation after each round; the one before, where there is none.
        regret: The best truly safe value minus the recommendation's; NaN with no objective or no
            recommendation yet.
        unsafe_recommendation: Whether the recommendation truly breaks a limit.
        safe_size: The number of points in S after each round.
        crossed: Whether the bounds crossed.
        metrics: The task's own, at about 25 rounds including the last, and NaN between them.
        seeds: The safe seeds.
        first_regret: The regret before the first round.
        first_safe_size: The size of S then.
        status: The first failure, or OK.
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


class _Truth(eqx.Module):
    """A world's outputs: looked up on a finite domain, and computed on a box."""

    task: Task
    world: World
    table: Float[Array, "points outputs"] | None

    def at(self, proposal: Proposal) -> Float[Array, "*batch outputs"]:
        outputs = len(self.task.model.priors)
        if self.table is not None:
            values = self.table[proposal.index]
        else:
            points = proposal.point.reshape(-1, self.task.domain.dims)
            values = self.world.outputs_at(points, outputs).reshape(*proposal.index.shape, outputs)
        return jnp.where(proposal.index[..., None] >= 0, values, jnp.nan)

    def breaks_limit(self, values: Float[Array, "*batch outputs"]) -> Bool[Array, "*batch"]:
        return (self.task.model.margins(jnp.moveaxis(values, -1, 0)) < 0).any(axis=0)

    def regret(self, values: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
        objective, optimum = self.task.model.objective, self.world.optimum
        if objective is None:
            return jnp.full(values.shape[:-1], jnp.nan, values.dtype)
        if optimum is None:
            assert self.table is not None
            optimum = jnp.nanmax(
                self.table[:, objective], where=~self.breaks_limit(self.table), initial=-jnp.inf
            )
        return jnp.asarray(optimum, values.dtype) - values[..., objective]

    def read(self, proposal: Proposal, values: Array, unit_noise: Array) -> Array:
        if self.task.noise_bound is not None:
            return values + unit_noise * jnp.broadcast_to(
                jnp.asarray(self.task.noise_bound, values.dtype), values.shape
            )
        points = proposal.point.reshape(-1, self.task.domain.dims)
        return values + unit_noise * self.task.model.noise_std_at(points).T.reshape(values.shape)


def _keys(seed: ArrayLike, purpose: int, count: int) -> PRNGKeyArray:
    key = jax.random.key(jnp.asarray(seed, jnp.uint32))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, purpose + jnp.arange(count))


def _unit_noise(task: Task, keys: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    # Drawn in float32 whatever the precision, so that both precisions see the same noise.
    draw = (
        jax.random.normal if task.noise_bound is None else functools.partial(jax.random.uniform, minval=-1.0)
    )
    return jax.vmap(lambda key: draw(key, (*shape, len(task.model.priors)), jnp.float32))(keys).astype(dtype)  # type: ignore[operator]


def world_of(task: Task, seed: ArrayLike) -> World:
    """The world that the run with this seed meets."""
    return task.draw_world(_keys(seed, _WORLD, 1)[0])


def _start(task: Task, optimizer: Optimizer, seed: ArrayLike) -> tuple[_Truth, State]:
    world, domain = world_of(task, seed), optimizer.domain
    grid = jnp.asarray(domain.points if isinstance(domain, Finite) else domain.low[None])
    truth = _Truth(
        task, world, world.outputs_at(grid, len(task.model.priors)) if isinstance(domain, Finite) else None
    )
    seeds = checked_seeds(domain, world.seeds, grid.dtype)
    points = jnp.repeat(seeds, task.seed_readings, axis=0)
    if not len(points):
        return truth, optimizer.init(seeds)
    indices = find_rows(grid, points) if isinstance(domain, Finite) else jnp.zeros(len(points), jnp.int32)
    first = Proposal(points, indices, jnp.zeros_like(indices))
    noise = _unit_noise(task, _keys(seed, _SEED_NOISE, len(points)), (), grid.dtype)
    return truth, optimizer.init(seeds, points, truth.read(first, truth.at(first), noise))


def _recommend(optimizer: Optimizer, state: State) -> Proposal:
    if optimizer.model.objective is None:
        return Proposal(jnp.full_like(state.belief.points[0], jnp.nan), jnp.int32(-1), jnp.int32(Status.OK))
    return optimizer.recommend(state)


def _measure(truth: _Truth, belief: Belief, rounds: int) -> dict[str, Array]:
    if truth.task.metrics is None or truth.table is None:
        return {}
    measure = functools.partial(truth.task.metrics, belief, truth.table.T)
    blank = jax.tree.map(lambda shape: jnp.full((), jnp.nan, belief.points.dtype), jax.eval_shape(measure))
    due = (belief.round == 1) | ((rounds - belief.round) % max(1, rounds // _METRIC_ROUNDS) == 0)
    return jax.lax.cond(
        due, lambda: jax.tree.map(lambda value: value.astype(belief.points.dtype), measure()), lambda: blank
    )


def _picture(truth: _Truth, belief: Belief, key: PRNGKeyArray) -> Picture | None:
    if truth.table is None or belief.points.shape[1] > 2 or len(belief.points) > _PICTURE_POINTS:
        return None
    mean, bounds = jnp.stack([output.mean for output in belief.outputs]), belief.bounds
    targets = (truth.task.targets or PotentialMaximizers())(belief, key)
    truly_safe = ~truth.breaks_limit(truth.table)
    return Picture(
        belief.points,
        truth.table.T,
        mean,
        bounds.lower,
        bounds.upper,
        truly_safe,
        belief.safe,
        belief.maybe_safe,
        targets,
    )


@functools.partial(jax.jit, static_argnames=("rounds", "batch"))
@full_precision
def simulate(
    task: Task, optimizer: Optimizer, seed: ArrayLike, *, rounds: int | None = None, batch: int = 1
) -> Run:
    """Run an optimizer on a task. Every rule meets the same world and the same noise for a given seed."""
    rounds = task.rounds if rounds is None else rounds
    truth, first_state = _start(task, optimizer, seed)
    first = _recommend(optimizer, first_state)

    def play_round(
        carry: tuple[State, Proposal, Array], draws: tuple[PRNGKeyArray, Array]
    ) -> tuple[tuple[State, Proposal, Array], tuple[Any, ...]]:
        (state, previous, status), (key, noise) = carry, draws
        state, proposal = optimizer.ask(state, key) if batch == 1 else optimizer.ask_batch(state, key, batch)
        status = jnp.where(status == Status.OK.value, proposal.status.max(), status)
        running = status == Status.OK.value
        proposal = Proposal(
            jnp.where(running, proposal.point, jnp.nan),
            jnp.where(running, proposal.index, -1),
            proposal.status,
        )
        values = truth.at(proposal)
        state, report = optimizer.tell(state, proposal, truth.read(proposal, values, noise))
        status = jnp.where(
            running, jnp.where(jnp.isnan(values).any(), Status.BAD_READING.value, report.status), status
        )
        best = _recommend(optimizer, state)
        best = jax.tree.map(functools.partial(jnp.where, best.index >= 0), best, previous)
        record = (
            proposal.point,
            values,
            best,
            state.belief.safe.sum(dtype=jnp.int32),
            report.crossed,
            _measure(truth, state.belief, rounds),
        )
        return (state, best, status), record

    noise = _unit_noise(task, _keys(seed, _NOISE, rounds), () if batch == 1 else (batch,), first.point.dtype)
    (state, _, status), (queries, values, best, safe_size, crossed, metrics) = jax.lax.scan(
        play_round, (first_state, first, jnp.int32(Status.OK)), (_keys(seed, _ALGORITHM, rounds), noise)
    )
    best_values = truth.at(best)
    return Run(
        queries=queries.reshape(rounds, batch, -1),
        violated=truth.breaks_limit(values).reshape(rounds, batch),
        recommendations=best.point,
        regret=truth.regret(best_values),
        unsafe_recommendation=truth.breaks_limit(best_values),
        safe_size=safe_size,
        crossed=crossed,
        metrics=metrics,
        seeds=state.seeds,
        first_regret=truth.regret(truth.at(first)),
        first_safe_size=first_state.belief.safe.sum(dtype=jnp.int32),
        status=status,
        picture=_picture(truth, state.belief, _keys(seed, _ALGORITHM + rounds, 1)[0]),
    )

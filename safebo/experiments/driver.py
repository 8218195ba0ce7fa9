"""One run of an optimizer on a task, as a single `lax.scan`."""

import functools
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo._pytrees import full_precision, replace
from safebo.belief import Belief
from safebo.domains import Domain, Finite, checked_seeds, find_rows
from safebo.errors import InputError
from safebo.experiments import randomness
from safebo.experiments.run import Judge, Picture, Run, could_leave, metrics_are_due
from safebo.optimizer import Optimizer, Proposal, State, Status
from safebo.targets import PotentialMaximizers, Thompson
from safebo.tasks import Task, World
from safebo.tuner import Tuning

_PICTURE_POINTS = 40_000


class Truth(eqx.Module):
    """A world's outputs: looked up on a finite domain, and computed on a box."""

    task: Task
    world: World
    table: Float[Array, "points outputs"] | None

    @classmethod
    def of(cls, task: Task, draws: "Draws") -> Self:
        world = randomness.world_of(task, draws.seed) if draws.world is None else draws.world
        return cls(task, world, None if draws.world is None else jnp.asarray(world.truth))

    def at(self, proposal: Proposal) -> Float[Array, "*batch outputs"]:
        outputs = len(self.task.model.priors)
        if self.table is not None:
            values = self.table[proposal.index]
        else:
            points = proposal.point.reshape(-1, self.task.domain.dims)
            values = self.world.outputs_at(points, outputs).reshape(*proposal.index.shape, outputs)
        return jnp.where(proposal.index[..., None] >= 0, values, jnp.nan)

    def throughout(self, belief: Belief) -> Float[Array, "outputs points"]:
        if self.table is not None:
            return self.table.T
        return self.world.outputs_at(belief.points, len(self.task.model.priors)).T

    @property
    def judge(self) -> Judge:
        model, optimum = self.task.model, self.world.optimum
        if optimum is None and model.objective is not None and self.table is not None:
            is_safe = ~Judge(model, jnp.nan).breaks_limit(self.table)
            optimum = jnp.nanmax(self.table[:, model.objective], where=is_safe, initial=-jnp.inf)
        return Judge(model, jnp.nan if optimum is None else optimum)

    def read(self, proposal: Proposal, values: Array, unit_noise: Array) -> Array:
        points = proposal.point.reshape(-1, self.task.domain.dims)
        return values + unit_noise * randomness.noise_scale(self.task, points).reshape(values.shape)


class Draws(NamedTuple):
    """What chance decides in a run, whatever the rule. A sweep therefore compiles this part only once.

    Attributes:
        world: On a finite domain, the world with its truth as a table. A function could not leave `jax.jit`.
    """

    seed: Array
    world: World | None
    seed_noise: Float[Array, "readings outputs"]
    noise: Float[Array, "rounds *batch outputs"]
    keys: PRNGKeyArray
    picture_key: PRNGKeyArray


def _grid(domain: Domain) -> Float[Array, "points dims"]:
    return jnp.asarray(domain.points if isinstance(domain, Finite) else domain.low[None])


@full_precision
@randomness.default_random_bits()
def draw(task: Task, domain: Domain, seed: ArrayLike, rounds: int, batch: int) -> Draws:
    world, grid, tabulated = randomness.world_of(task, seed), _grid(domain), None
    if isinstance(domain, Finite):
        tabulated = replace(world, truth=world.outputs_at(grid, len(task.model.priors)))
    seed_readings = len(checked_seeds(domain, world.seeds, grid.dtype)) * task.seed_readings
    keys = randomness.algorithm_keys(seed, rounds + 1)
    return Draws(
        jnp.asarray(seed, jnp.uint32),
        tabulated,
        randomness.seed_noise(task, seed, seed_readings, grid.dtype),
        randomness.round_noise(task, seed, rounds, batch, grid.dtype),
        keys[:-1],
        keys[rounds],
    )


def _start(task: Task, optimizer: Optimizer, draws: Draws) -> tuple[Truth, State]:
    domain, grid = optimizer.domain, _grid(optimizer.domain)
    truth = Truth.of(task, draws)
    seeds = checked_seeds(domain, truth.world.seeds, grid.dtype)
    points = jnp.repeat(seeds, task.seed_readings, axis=0)
    if not len(points):
        return truth, optimizer.init(seeds)
    indices = find_rows(grid, points) if isinstance(domain, Finite) else jnp.zeros(len(points), jnp.int32)
    first = Proposal(points, indices, jnp.zeros_like(indices))
    return truth, optimizer.init(seeds, points, truth.read(first, truth.at(first), draws.seed_noise))


def _recommend(optimizer: Optimizer, state: State) -> Proposal:
    if optimizer.model.objective is None:
        return Proposal(jnp.full_like(state.belief.points[0], jnp.nan), jnp.int32(-1), jnp.int32(Status.OK))
    return optimizer.recommend(state)


def _measure(truth: Truth, belief: Belief, round_number: Array, rounds: int) -> dict[str, Array]:
    metrics, dtype = truth.task.metrics, belief.points.dtype
    if metrics is None:
        return {}

    def measure() -> dict[str, Array]:
        return jax.tree.map(lambda value: value.astype(dtype), metrics(belief, truth.throughout(belief)))

    blank = jax.tree.map(lambda _: jnp.full((), jnp.nan, dtype), jax.eval_shape(measure))
    return jax.lax.cond(metrics_are_due(round_number, rounds), measure, lambda: blank)


def picture(task: Task, table: Array | None, belief: Belief, key: PRNGKeyArray) -> Picture | None:
    """`table` is the truth on a finite domain."""
    if table is None or belief.points.shape[1] > 2 or len(belief.points) > _PICTURE_POINTS:
        return None
    mean, bounds = jnp.stack([output.mean for output in belief.outputs]), belief.bounds
    usual = Thompson() if len(task.model.objectives) > 1 else PotentialMaximizers()
    targets = (task.targets or usual)(belief, key)
    truly_safe = ~Judge(task.model, jnp.nan).breaks_limit(table)
    return Picture(
        belief.points,
        table.T,
        mean,
        bounds.lower,
        bounds.upper,
        truly_safe,
        belief.safe,
        belief.maybe_safe,
        targets,
    )


@functools.partial(jax.jit, static_argnames=("rounds", "batch"))
def simulate(
    task: Task, optimizer: Optimizer | Tuning, seed: ArrayLike, *, rounds: int | None = None, batch: int = 1
) -> Run:
    """Run an optimizer on a task. Every rule meets the same world and the same noise for a given seed."""
    if not isinstance(optimizer, Optimizer):
        raise InputError("jax cannot trace a method with safeguards. Run it with sweep, not with simulate.")
    rounds = task.rounds if rounds is None else rounds
    return play(task, optimizer, draw(task, optimizer.domain, seed, rounds, batch), rounds, batch)


@full_precision
@randomness.default_random_bits()
def play(task: Task, optimizer: Optimizer, draws: Draws, rounds: int, batch: int) -> Run:
    truth, first_state = _start(task, optimizer, draws)
    first = _recommend(optimizer, first_state)

    def play_round(
        carry: tuple[State, Proposal, Array], given: tuple[Array, PRNGKeyArray, Array]
    ) -> tuple[tuple[State, Proposal, Array], tuple[Any, ...]]:
        (state, previous, status), (round_number, key, noise) = carry, given
        state, proposal = optimizer.ask(state, key) if batch == 1 else optimizer.ask_batch(state, key, batch)
        status = jnp.where(status == Status.OK.value, proposal.status.max(), status)
        running = status == Status.OK.value
        proposal = Proposal(
            jnp.where(running, proposal.point, jnp.nan),
            jnp.where(running, proposal.index, -1),
            proposal.status,
        )
        values = truth.at(proposal)
        readings = truth.read(proposal, values, noise)
        state, report = optimizer.tell(state, proposal, readings)
        status = jnp.where(
            running, jnp.where(jnp.isnan(values).any(), Status.BAD_READING.value, report.status), status
        )
        best = _recommend(optimizer, state)
        best = jax.tree.map(functools.partial(jnp.where, best.index >= 0), best, previous)
        belief = state.belief
        record = (
            proposal.point,
            readings,
            values,
            best,
            belief.safe.sum(dtype=jnp.int32),
            report.crossed,
            _measure(truth, belief, round_number, rounds),
        )
        return (state, best, status), record

    given = (jnp.arange(1, rounds + 1), draws.keys, draws.noise)
    (state, _, status), records = jax.lax.scan(play_round, (first_state, first, jnp.int32(Status.OK)), given)
    queries, readings, values, best, safe_size, crossed, metrics = records
    return Run(
        **truth.judge.verdicts(values.reshape(rounds, batch, -1), truth.at(best), truth.at(first)),
        queries=queries.reshape(rounds, batch, -1),
        readings=readings.reshape(rounds, batch, -1),
        tripped=jnp.zeros((rounds, batch), bool),
        recommendations=best.point,
        safe_size=safe_size,
        crossed=crossed,
        changed=jnp.zeros(rounds, bool),
        metrics=metrics,
        seeds=state.seeds,
        first_safe_size=first_state.belief.safe.sum(dtype=jnp.int32),
        status=status,
        could_leave=could_leave(state),
        picture=picture(task, truth.table, state.belief, draws.picture_key),
    )

"""Run a method against known rates, over many seeds at once."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from numbers import Integral

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from safebo._checks import check_count
from safebo._devices import on_cpu
from safebo.bandit import step
from safebo.bandit.bound import Certificate
from safebo.bandit.inputs import DEFAULT_BUDGET, as_labels, as_rates, as_weights, require_room
from safebo.bandit.methods import named_method
from safebo.bandit.roc import regret
from safebo.bandit.state import Method, State
from safebo.errors import InputError


@dataclasses.dataclass(frozen=True)
class Runs:
    """How each seed's run ended, as NumPy arrays with one row per seed.

    Attributes:
        labels, rounds: Labels used, and the batches that they came in.
        regret: The true d∞ of the final ranking.
        certificate: The bound on it that the labels gave.
        status: "finished", "budget" or "exhausted".
        ranking: Cells, best first.
        counts: Labels of each cell.
        checkpoints: The numbers of labels at which the two curves were measured.
        regret_curve, certificate_curve: A run that has stopped keeps its last value.
    """

    labels: Int[np.ndarray, " seeds"]
    regret: Float[np.ndarray, " seeds"]
    certificate: Float[np.ndarray, " seeds"]
    status: Shaped[np.ndarray, " seeds"]
    rounds: Int[np.ndarray, " seeds"]
    ranking: Int[np.ndarray, "seeds cells"]
    counts: Int[np.ndarray, "seeds cells"]
    checkpoints: Int[np.ndarray, " checkpoints"]
    regret_curve: Float[np.ndarray, "seeds checkpoints"]
    certificate_curve: Float[np.ndarray, "seeds checkpoints"]


_score = jax.jit(jax.vmap(step.score, in_axes=(None, 0)))
_rank = jax.jit(jax.vmap(step.rank))
_propose = jax.jit(jax.vmap(step.propose, in_axes=(None, 0, 0)))
_allot = jax.jit(jax.vmap(step.allot, in_axes=(0, 0, 0, None)))
_observe = jax.jit(jax.vmap(step.observe))
_retire = jax.jit(jax.vmap(step.retire, in_axes=(None, 0, 0)))


class _Batch:
    """Seeds in lockstep. Labels are drawn by NumPy, as jax's binomial takes longer to compile than a run."""

    def __init__(self, method: Method, rates: np.ndarray, starts: list[State], seeds: np.ndarray) -> None:
        self.method = method
        self.state = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *starts))
        self.certificate = self.rank()
        # The last entry stands for the whole population.
        self.rates = np.append(rates, min(np.asarray(starts[0].weights) @ rates, 1))
        self.generators = [np.random.default_rng([seed, 1]) for seed in seeds]

    def rank(self) -> Certificate:
        return _rank(self.state, _score(self.method, self.state))

    def labels(self) -> np.ndarray:
        return np.asarray(self.state.counts).sum(axis=1) + np.asarray(self.state.population)[:, 0]

    def run_until(self, budget: int) -> np.ndarray:
        """Each seed's status once all have stopped."""
        while True:
            counts, status = _allot(
                self.state, *_propose(self.method, self.state, self.certificate), float(budget)
            )
            if not np.asarray(counts).any():
                if not self.method.reads_certificate:
                    self.certificate = self.rank()
                return np.asarray(status)
            self._label(np.asarray(counts), budget)
            if self.method.reads_certificate:
                self.certificate = self.rank()

    def _label(self, counts: np.ndarray, budget: int) -> None:
        spare = budget - self.labels() - counts.sum(axis=1)
        extra = np.minimum(counts.max(axis=1), spare) * self.method.draws_from_population()
        batch = np.column_stack([counts, extra]).astype(np.int64)
        positives = np.zeros(batch.shape)
        for run in np.flatnonzero(batch.any(axis=1)):
            positives[run] = self.generators[run].binomial(batch[run], self.rates)
        population = np.asarray(self.state.population) + np.column_stack([extra, positives[:, -1]])
        state = _observe(dataclasses.replace(self.state, population=population), counts, positives[:, :-1])
        self.state = dataclasses.replace(state, active=_retire(self.method, state, counts))


def _seed_numbers(seeds: int | Iterable[int], cells: int) -> np.ndarray:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        require_room(cells, seeds)
        return np.arange(seeds)
    require_room(cells, operator.length_hint(seeds))
    chosen = list(seeds)
    if not chosen or not all(isinstance(seed, Integral) and 0 <= int(seed) < 2**63 for seed in chosen):
        raise InputError("seeds must be a count, or a list of whole numbers of zero or more.")
    return np.array(chosen, dtype=np.int64)


def simulate(
    rates: ArrayLike,
    method: str | Method = "certified",
    *,
    epsilon: float = 0.05,
    delta: float = 0.01,
    weights: ArrayLike | None = None,
    budget: float = DEFAULT_BUDGET,
    seeds: int | Iterable[int] = 100,
    checkpoints: Iterable[float] = (),
) -> Runs:
    """Run `method` until it stops or `budget` labels are spent, in float64.

    A batch is one binomial draw per cell, so the time grows with the logarithm of the labels. `seeds`
    is a count or a list, and a seed's run does not depend on the others. Batches are cut short to land
    exactly on each of `checkpoints`, so that methods can be compared at equal labels.
    """
    method = method if isinstance(method, Method) else named_method(method)
    truth = as_rates("rates", rates)
    shares, numbers = as_weights(weights, len(truth)), _seed_numbers(seeds, len(truth))
    budget = as_labels("budget", budget)
    if not isinstance(checkpoints, Iterable):
        raise InputError(f"checkpoints is {checkpoints!r}. List the numbers of labels, as in [100, 1000].")
    stops = [as_labels("Each checkpoint", stop) for stop in checkpoints]
    if stops != sorted(stops) or max(stops, default=0) > budget:
        raise InputError(f"checkpoints must rise, and stay within the budget of {budget:,} labels.")
    starts = [step.init(len(truth), epsilon, delta, weights=shares, seed=seed) for seed in numbers]

    @functools.lru_cache(maxsize=2 * len(numbers))  # Runs that have stopped keep their ranking.
    def regret_of(order: bytes) -> float:
        return regret(-np.argsort(np.frombuffer(order, np.int64)), truth, shares)

    regrets, bounds = [], []
    with on_cpu():
        batch = _Batch(method, truth, starts, numbers)
        for stop in [*stops, budget]:
            status = batch.run_until(stop)
            ranking = np.array(batch.certificate.order, np.int64)
            regrets.append([regret_of(order.tobytes()) for order in ranking])
            bounds.append(np.array(batch.certificate.bound))
    return Runs(
        labels=batch.labels().astype(np.int64),
        regret=np.array(regrets[-1]),
        certificate=bounds[-1],
        status=np.array([step.Status(code).name.lower() for code in status]),
        rounds=np.array(batch.state.round),
        ranking=ranking,
        counts=np.asarray(batch.state.counts).astype(np.int64),
        checkpoints=np.array(stops, dtype=np.int64),
        regret_curve=np.transpose(regrets)[:, :-1],
        certificate_curve=np.transpose(bounds)[:, :-1],
    )

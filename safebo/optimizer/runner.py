"""Running an optimizer with safeguards one trial at a time, from ordinary Python.

A `Study` and a sweep on a simulator both go through here, so they make the same suggestions. Every state is
reached by the same compiled steps in the same order, so a replayed run equals a live one to the last bit.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from safebo._pytrees import replace
from safebo.domains import Finite
from safebo.errors import InputError
from safebo.gp.hyperprior import Hyperparameters
from safebo.optimizer import steps
from safebo.optimizer.core import Optimizer
from safebo.optimizer.safeguards import Outcome, Verdicts
from safebo.optimizer.state import Proposal, State
from safebo.optimizer.steps import View, own_settings

Points = Float[np.ndarray, "points dims"]

MOST_TRIALS = 4096
# Each capacity compiles anew, but a round costs its square, once for every GP of a learned output.
_CAPACITIES = (128, 384, 640, 1024, 1536, 2048, 3072, MOST_TRIALS)
_LEARNING_CAPACITIES = (64, 128, 256, 512, 1024, 2048, MOST_TRIALS)
VIEW_SIZE = 256


def capacity_for(trials: int, *, learns: bool) -> int:
    """The room that a runner keeps for this many trials."""
    if trials > MOST_TRIALS:
        raise InputError(f"There is room for at most {MOST_TRIALS:,} trials, and this would make {trials:,}.")
    return next(size for size in (_LEARNING_CAPACITIES if learns else _CAPACITIES) if size >= trials)


def _padded(rows: np.ndarray, size: int, filler: Any = np.nan) -> np.ndarray:
    padded = np.full((size, *rows.shape[1:]), filler, rows.dtype)
    padded[: len(rows)] = rows
    return padded


def _next_size(rows: int) -> int:
    """8, 64, 128, 256 and so on, so that few shapes are ever compiled."""
    return 8 if rows <= 8 else max(64, 1 << (rows - 1).bit_length())


def _with_own_settings(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with own_settings():
            return method(*arguments, **keywords)

    return call


class _Step(NamedTuple):
    """A batch of trials, or with None a change of the machine."""

    outcomes: Outcome | None
    restarts: bool


class Runner:
    """An optimizer, its state and the trials so far, in NumPy and float64. Its capacity grows as needed.

    Args:
        optimizer: One with safeguards.
        seeds: The settings that the user vouches for.
        seed: Fixes every random choice.
        trials: How many trials to make room for at once.

    Attributes:
        rows: For each row of the optimizer's history, which of the trials told so far it is. The two orders
            differ where a batch had outliers.
    """

    def __init__(self, optimizer: Optimizer, seeds: ArrayLike, seed: int = 0, trials: int = 0) -> None:
        if optimizer.safeguards is None:
            raise InputError("A Runner needs safeguards. Build the Optimizer with Safeguards().")
        self._dims, self._seed = optimizer.domain.dims, seed
        self._seeds = self._rows(seeds)
        self._steps: list[_Step] = []
        self._places: dict[bytes, int] = {}
        if optimizer.tracks_grid and isinstance(optimizer.domain, Finite):
            self._places = {
                row.tobytes(): at for at, row in enumerate(np.asarray(optimizer.domain.points, float))
            }
        with own_settings():
            # Numbers of one type, whatever their source, share compiled code.
            as_arrays = jax.tree.map(
                lambda leaf: np.asarray(leaf, float) if isinstance(leaf, float) else leaf, optimizer
            )
            self.optimizer: Optimizer = jax.device_put(as_arrays)
            self._start(capacity_for(trials, learns=bool(optimizer.surrogates)))

    def _rows(self, points: Any) -> Points:
        rows = np.asarray(points, float).reshape(-1, self._dims)
        return _padded(rows, _next_size(len(rows)))

    def _start(self, capacity: int) -> None:
        self.optimizer = replace(self.optimizer, capacity=capacity)
        self.rows: list[int] = []
        self._state: State = steps.start(self.optimizer, self._seeds, np.int64(self._seed))
        self._is_finished, self._verdicts = True, None
        for step in self._steps:
            self._take(step)

    @_with_own_settings
    def reserve(self, trials: int) -> None:
        """Make room for this many trials in all, pending ones included."""
        if trials > self.optimizer.capacity:
            self._start(capacity_for(trials, learns=bool(self.optimizer.surrogates)))

    @_with_own_settings
    def tell(
        self,
        points: ArrayLike,
        readings: ArrayLike,
        *,
        asked: ArrayLike | None = None,
        noise_std: ArrayLike = np.nan,
        restart: bool = False,
    ) -> None:
        """Take a batch of trials, one per row. A row whose readings are all NaN is a trip.

        Args:
            points: Where they were run.
            readings: NaN for an output that was not read.
            asked: Where they were asked for, with NaN for those that were not. By default, where they ran.
            noise_std: Each reading's own noise, or NaN for the prior's.
            restart: Let the bounds restart from the posterior after this batch.
        """
        points, readings = np.array(points, float, ndmin=2), np.array(readings, float, ndmin=2)
        outcomes = Outcome(
            points,  # type: ignore[arg-type]
            points if asked is None else np.array(asked, float, ndmin=2),  # type: ignore[arg-type]
            readings,  # type: ignore[arg-type]
            np.broadcast_to(np.asarray(noise_std, float), readings.shape),  # type: ignore[arg-type]
            np.isnan(readings).all(axis=1),
        )
        self.reserve(len(self.rows) + len(points))
        self._steps.append(_Step(outcomes, restart))
        self._take(self._steps[-1])

    @_with_own_settings
    def mark_change(self) -> None:
        """The machine is not what it was, so the readings so far certify nothing."""
        self._steps.append(_Step(None, True))
        self._take(self._steps[-1])

    def _take(self, step: _Step) -> None:
        # Bounds that this step will restart anyway need not be brought up to date first.
        if not step.restarts:
            self._finish()
        self._is_finished, self._verdicts, outcomes = False, None, step.outcomes
        if outcomes is None:
            self._state = steps.mark_change(self._state)
            return
        size, first = len(outcomes.point), len(self.rows)
        order = [0]
        if size > 1:
            padded = jax.tree.map(lambda each: _padded(each, _next_size(size)), outcomes)
            order = [row for row in np.asarray(steps.order(self._state, padded)).tolist() if row < size]
        for place, row in enumerate(order):
            outcome = jax.tree.map(lambda each, row=row: each[row], outcomes)
            flags = np.array([place == 0, place == 0 and not outcomes.tripped.all(), step.restarts])
            self._state = steps.observe(self.optimizer, self._state, outcome, flags)
            self.rows.append(first + row)

    def _finish(self) -> None:
        if not self._is_finished and self.optimizer.tracks_grid:
            self._state = steps.finish(self.optimizer, self._state)
        self._is_finished = True

    @property
    @_with_own_settings
    def state(self) -> State:
        """The optimizer's state. The next `tell` consumes its arrays."""
        self._finish()
        return self._state

    @property
    def verdicts(self) -> Verdicts:
        """What the safeguards made of each row of the history, in NumPy."""
        if self._verdicts is None:
            self._verdicts = jax.tree.map(np.array, jax.device_get(self.state.verdicts))
        assert self._verdicts is not None
        return self._verdicts

    def _needed(self) -> Optimizer:
        """The optimizer without the safeguards that have nothing to act on, which then need no compiling."""
        if self.verdicts.hazard.any() or self.verdicts.unchecked.any():
            return self.optimizer
        idle = replace(self.optimizer.safeguards, doubt_surprises=False, avoid_trips=False)
        return replace(self.optimizer, safeguards=idle)

    def _situation(self, number: int, context: Any, pending: Sequence[Any], recent: Any) -> tuple[Any, ...]:
        draw, context = np.array([self._seed, number], np.int64), np.asarray(context, float)
        return draw, context, self._rows(pending), None if recent is None else self._rows(recent)

    @_with_own_settings
    def candidates(
        self, number: int, context: ArrayLike = (), pending: Sequence[Any] = (), recent: Any = None
    ) -> tuple[Points, Bool[np.ndarray, " points"]]:
        """The points that `ask` would choose among, and a mask that hides duplicates."""
        found = steps.candidates(
            self._needed(), self.state, *self._situation(number, context, pending, recent)
        )
        return np.asarray(found[0]), np.asarray(found[1])

    @_with_own_settings
    def ask(
        self,
        number: int | None = None,
        context: ArrayLike = (),
        pending: Sequence[Any] = (),
        recent: Any = None,
    ) -> Proposal:
        """The next point to read. Check the proposal's status before acting on it.

        Args:
            number: Picks the random draw. By default, the number of trials told and pending.
            context: The value of each context.
            pending: Points whose readings are still to come.
            recent: Where the machine may stand. By default, at the newest trial.
        """
        self.reserve(len(self.rows) + len(pending) + 1)
        number = len(self.rows) + len(pending) if number is None else number
        draw, _, waiting, whereabouts = arguments = self._situation(number, context, pending, recent)
        choice = (draw, waiting if len(pending) else None, whereabouts)
        if self.optimizer.tracks_grid:
            memory, proposal = steps.choose(self._needed(), self.state, *choice)
            self._state = replace(self._state, rule_memory=memory)
        else:
            found = steps.candidates(self._needed(), self.state, *arguments)
            proposal = steps.choose_among(self._needed(), self.state, *found, *choice)
        return jax.tree.map(np.asarray, proposal)

    @_with_own_settings
    def recommend(self, context: ArrayLike = ()) -> Proposal:
        """The safe point with the highest lower bound on the objective."""
        return jax.tree.map(
            np.asarray, steps.recommend(self._needed(), self.state, np.asarray(context, float))
        )

    @_with_own_settings
    def view(self, points: Points) -> View:
        """The belief at any points. On a fixed grid, it has the bounds that earlier rounds have tightened."""
        places = np.array(
            [self._places.get(row.tobytes(), -1) for row in points] if self._places else [-1] * len(points),
            int,
        )
        known, others, parts = np.flatnonzero(places >= 0), np.flatnonzero(places < 0), []
        if len(known):
            whole = steps.view_grid(self._needed(), self.state)
            parts.append([np.asarray(each)[..., places[known]] for each in whole])
        for first in range(0, len(others) or not len(known), VIEW_SIZE):
            block = points[others[first : first + VIEW_SIZE]]
            seen = steps.view(
                self._needed(), self.state, _padded(block, VIEW_SIZE, block[0] if len(block) else 0)
            )
            parts.append([np.asarray(each)[..., : len(block)] for each in seen])
        order = np.argsort(np.concatenate([known, others]))
        return View(*(np.concatenate(each, axis=-1)[..., order] for each in zip(*parts, strict=True)))

    @_with_own_settings
    def joint(self, points: Points) -> tuple[Float[np.ndarray, "outputs points"], np.ndarray]:
        """Each output's mean and covariance at up to `VIEW_SIZE` points, under the GP that rules see."""
        means, covariances = steps.joint(self.state, _padded(points, VIEW_SIZE, points[0]))
        return np.asarray(means)[:, : len(points)], np.asarray(covariances)[:, : len(points), : len(points)]

    @_with_own_settings
    def prior_covariance(self, points: Points, stretch: float) -> Float[np.ndarray, "outputs points points"]:
        """At up to half of `VIEW_SIZE` points, with every lengthscale multiplied by `stretch`."""
        padded, factors = _padded(points, VIEW_SIZE // 2, points[0]), np.full(self._dims, stretch)
        return np.asarray(steps.prior_covariance(self.optimizer.model, padded, factors))[
            :, : len(points), : len(points)
        ]

    @_with_own_settings
    def hyperparameters(self, output: int) -> tuple[Float[np.ndarray, " particles"], Hyperparameters]:
        """The weights and the hyperparameters of a learned output's GPs."""
        return jax.tree.map(np.asarray, steps.hyperparameters(self.state.surrogates[output]))

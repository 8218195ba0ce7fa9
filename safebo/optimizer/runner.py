"""Running an optimizer with safeguards one trial at a time, from ordinary Python.

A `Study` and a sweep on a simulator both go through here, so they make the same suggestions. Every state is
reached by the same compiled steps in the same order, so a replayed run equals a live one to the last bit.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from safebo._pytrees import replace
from safebo.domains import Finite
from safebo.errors import InputError
from safebo.gp.hyperprior import Hyperparameters
from safebo.optimizer import lookahead, programs, steps
from safebo.optimizer.asking import Points, Question
from safebo.optimizer.core import Optimizer
from safebo.optimizer.course import Course, Step, padded, padded_to_usual_size
from safebo.optimizer.packing import PackedOptimizer
from safebo.optimizer.preparation import Preparation, Query
from safebo.optimizer.safeguards import Outcome, Verdicts
from safebo.optimizer.state import Proposal, State
from safebo.optimizer.steps import View, own_settings

_MOST_MAPPINGS = 0.6  # The rest is enough for all the programs of one study.
MOST_TRIALS = 4096
# Each capacity compiles anew, but a round costs its square, once for every GP of a learned output.
_CAPACITIES = (128, 384, 640, 1024, 1536, 2048, 3072, MOST_TRIALS)
_LEARNING_CAPACITIES = (64, 128, 256, 512, 1024, 2048, MOST_TRIALS)
# The next capacity is prepared in the background from this many trials before it is needed.
_NOTICE = 64
VIEW_SIZE = 256


def capacity_for(trials: int, *, learns: bool) -> int:
    """The room that a runner keeps for this many trials."""
    if trials > MOST_TRIALS:
        raise InputError(f"There is room for at most {MOST_TRIALS:,} trials, and this would make {trials:,}.")
    if trials <= programs.HASTY_CAPACITY and programs.starts_hastily():
        return programs.HASTY_CAPACITY
    return next(size for size in (_LEARNING_CAPACITIES if learns else _CAPACITIES) if size >= trials)


def _with_own_settings(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with own_settings(), lookahead.serving_caller():
            return method(*arguments, **keywords)

    return call


def _view(course: Course, optimizer: PackedOptimizer, points: Points) -> View:
    return steps.view(optimizer, course.state, points)


def _save_last(kept: dict[str, Course], taken: list[Step]) -> None:
    """With no trial left to replay, reopening need not compile the taking of trials before it can ask."""
    if course := kept.pop("course", None):
        course.save(taken)


class Runner:
    """An optimizer, its state and the trials so far, in NumPy and float64. Its capacity grows as needed.

    Args:
        optimizer: One with safeguards.
        seeds: The settings that the user vouches for.
        seed: Fixes every random choice.
        trials: How many trials to make room for at once.
        study_file: Keep the state of a long run in a folder beside this file, and resume from there.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        seeds: ArrayLike,
        seed: int = 0,
        trials: int = 0,
        *,
        study_file: Path | None = None,
    ) -> None:
        if optimizer.safeguards is None:
            raise InputError("A Runner needs safeguards. Build the Optimizer with Safeguards().")
        programs.forget_if_crowded(_MOST_MAPPINGS)
        self._dims, self._seed = optimizer.domain.dims, seed
        self._seeds = self._rows(seeds)
        self._steps: list[Step] = []
        self._told, self._preparation = 0, Preparation(self._seeds, seed, self._steps, study_file)
        self._kept: dict[str, Course] = {}  # Whoever steps or saves the course first takes it out of here.
        if study_file is not None:
            weakref.finalize(self, _save_last, self._kept, self._steps)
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
        self.optimizer = self._with_room(trials)

    def _rows(self, points: Any) -> Points:
        return padded_to_usual_size(np.asarray(points, float).reshape(-1, self._dims))

    def _with_room(self, trials: int) -> Optimizer:
        return replace(self.optimizer, capacity=capacity_for(trials, learns=bool(self.optimizer.surrogates)))

    def reserve(self, trials: int) -> None:
        """Make room for this many trials in all, pending ones included."""
        if trials > self.optimizer.capacity:
            self.optimizer = self._with_room(trials)
            self._kept.clear()

    @property
    @_with_own_settings
    def _course(self) -> Course:
        """The course at the present capacity. It takes the steps only when something is asked of it."""
        # Each step consumes the state, so a course that is interrupted must not be used again.
        course = self._kept.pop("course", None) or self._preparation.course(self.optimizer)
        course.follow(self._steps, self._told)
        _ = course.state
        self._kept["course"] = course
        return course

    def _answer(self, kind: Hashable, query: Query) -> Any:
        course = self._course
        answer = query(course, course.needed)
        self._preparation.note(kind, query)
        self._preparation.expect_trouble(self.optimizer)
        return answer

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
        self.reserve(self._told + len(points))
        self._steps.append(Step(outcomes, restart))
        self._told += len(points)
        if self._told + _NOTICE > self.optimizer.capacity < MOST_TRIALS:
            self._preparation.expect_growth(self._with_room(self.optimizer.capacity + 1))

    def mark_change(self) -> None:
        """The machine is not what it was, so the readings so far certify nothing."""
        self._steps.append(Step(None, True))

    @property
    def rows(self) -> list[int]:
        """For each row of the optimizer's history, which of the trials told so far it is.

        The two orders differ where a batch had outliers.
        """
        return self._course.rows

    @property
    def state(self) -> State:
        """The optimizer's state. Taking the next trial consumes its arrays."""
        return self._course.state.fetched()

    @property
    def verdicts(self) -> Verdicts:
        """What the safeguards made of each row of the history, in NumPy."""
        return self._course.verdicts

    def _question(self, number: int, context: Any, pending: Sequence[Any], recent: Any) -> Question:
        draw, context = np.array([self._seed, number], np.int64), np.asarray(context, float)
        return Question(draw, context, self._rows(pending), None if recent is None else self._rows(recent))

    @_with_own_settings
    def candidates(
        self, number: int, context: ArrayLike = (), pending: Sequence[Any] = (), recent: Any = None
    ) -> tuple[Points, Bool[np.ndarray, " points"]]:
        """The points that `ask` would choose among, and a mask that hides duplicates."""
        question = self._question(number, context, pending, recent)
        course = self._course
        found = steps.candidates(course.needed, course.state, *question)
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
        self.reserve(self._told + len(pending) + 1)
        number = self._told + len(pending) if number is None else number
        question = self._question(number, context, pending, recent)
        kind = ("ask", question.has_pending)
        return self._answer(kind, lambda course, optimizer: course.ask(optimizer, question))

    @_with_own_settings
    def admits(self, point: Float[np.ndarray, " dims"], pending: Points, recent: Points) -> bool:
        """Whether `ask` could return this point, if it were the only candidate."""
        place, course = self._places.get(point.tobytes()), self._course
        points = padded(point[None], VIEW_SIZE, point) if place is None else None
        chosen = np.arange(len(self._places) if points is None else VIEW_SIZE) == (place or 0)
        return bool(
            steps.admits(course.needed, course.state, points, chosen, self._rows(pending), self._rows(recent))
        )

    @_with_own_settings
    def recommend(self, context: ArrayLike = ()) -> Proposal:
        """The safe point with the highest lower bound on the objective."""
        where = np.asarray(context, float)
        best = self._answer("best", lambda course, optimizer: steps.recommend(optimizer, course.state, where))
        return jax.tree.map(np.asarray, best)

    @_with_own_settings
    def view(self, points: Points) -> View:
        """The belief at any points. On a fixed grid, it has the bounds that earlier rounds have tightened."""
        places = np.array(
            [self._places.get(row.tobytes(), -1) for row in points] if self._places else [-1] * len(points),
            int,
        )
        known, others, parts = np.flatnonzero(places >= 0), np.flatnonzero(places < 0), []
        if len(known):
            whole = self._answer("grid", lambda course, optimizer: steps.view_grid(optimizer, course.state))
            parts.append([np.asarray(each)[..., places[known]] for each in whole])
        for first in range(0, len(others) or not len(known), VIEW_SIZE):
            block = points[others[first : first + VIEW_SIZE]]
            full = padded(block, VIEW_SIZE, block[0] if len(block) else 0)
            seen = self._answer("view", functools.partial(_view, points=full))
            parts.append([np.asarray(each)[..., : len(block)] for each in seen])
        order = np.argsort(np.concatenate([known, others]))
        return View(*(np.concatenate(each, axis=-1)[..., order] for each in zip(*parts, strict=True)))

    @_with_own_settings
    def joint(self, points: Points) -> tuple[Float[np.ndarray, "outputs points"], np.ndarray]:
        """Each output's mean and covariance at up to `VIEW_SIZE` points, under the GP that rules see."""
        means, covariances = steps.joint(self._course.state, padded(points, VIEW_SIZE, points[0]))
        return np.asarray(means)[:, : len(points)], np.asarray(covariances)[:, : len(points), : len(points)]

    @_with_own_settings
    def prior_covariance(self, points: Points, stretch: float) -> Float[np.ndarray, "outputs points points"]:
        """At up to half of `VIEW_SIZE` points, with every lengthscale multiplied by `stretch`."""
        full, factors = padded(points, VIEW_SIZE // 2, points[0]), np.full(self._dims, stretch)
        return np.asarray(steps.prior_covariance(self.optimizer.model, full, factors))[
            :, : len(points), : len(points)
        ]

    @_with_own_settings
    def hyperparameters(self, output: int) -> tuple[Float[np.ndarray, " particles"], Hyperparameters]:
        """The weights and the hyperparameters of a learned output's GPs."""
        return jax.tree.map(np.asarray, steps.hyperparameters(self._course.state)[output])

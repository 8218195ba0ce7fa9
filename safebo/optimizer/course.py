"""An optimizer's state at one capacity, and the compiled steps that take it through a list of trials."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from safebo._pytrees import replace
from safebo.gp import tiles
from safebo.gp.exact import ExactPosterior
from safebo.optimizer import checkpoints, steps, waits
from safebo.optimizer.core import Optimizer
from safebo.optimizer.safeguards import Outcome, Verdicts
from safebo.optimizer.state import Proposal, State

Points = Float[np.ndarray, "points dims"]

# A batch with more trials than this is taken a block at a time.
_BLOCK = 128


class Step(NamedTuple):
    """A batch of trials, or with None a change of the machine."""

    outcomes: Outcome | None
    restarts: bool


class Question(NamedTuple):
    """The circumstances of one suggestion. Rows of NaN are padding."""

    draw: Int[np.ndarray, " 2"]
    context: Float[np.ndarray, " contexts"]
    pending: Points
    recent: Points | None

    @property
    def has_pending(self) -> bool:
        return not np.isnan(self.pending).all()

    @property
    def for_choosing(self) -> tuple[Any, ...]:
        """With nothing pending, the code that imagines readings is not compiled."""
        return self.draw, self.pending if self.has_pending else None, self.recent


def padded(rows: np.ndarray, size: int, filler: Any = np.nan) -> np.ndarray:
    whole = np.full((size, *rows.shape[1:]), filler, rows.dtype)
    whole[: len(rows)] = rows
    return whole


def padded_to_usual_size(rows: np.ndarray) -> np.ndarray:
    """To 8, 64, 128, 256 rows and so on, so that few shapes are ever compiled."""
    return padded(rows, 8 if len(rows) <= 8 else max(64, 1 << (len(rows) - 1).bit_length()))


class Course:
    """Call its methods under `steps.own_settings`.

    Attributes:
        calm: The optimizer without the safeguards that act on trips and surprises, which compile slowly.
        rows: For each row of the optimizer's history, which of the trials it is.
        while_ordering: Called with a long batch while that is put in order, which takes seconds.
    """

    def __init__(self, optimizer: Optimizer, seeds: Points, seed: int, checkpointed: bool) -> None:
        self._folder = checkpoints.folder_for(optimizer) if checkpointed else None
        self.optimizer, self._origin = optimizer, (optimizer, seeds, np.int64(seed))
        idle = replace(optimizer.safeguards, doubt_surprises=False, avoid_trips=False)
        self.calm = replace(optimizer, safeguards=idle)
        self.rows: list[int] = []
        self.while_ordering: Callable[[Course, Outcome], None] = lambda course, outcomes: None
        self._state: State = steps.start(self.calm, *self._origin[1:])
        self._steps_taken, self._rows_saved, self._is_finished = 0, 0, True
        self._verdicts: Verdicts | None = None

    def restore(self, all_steps: Sequence[Step]) -> bool:
        """Begin at the latest checkpoint on the way through these steps. Say whether that is their end."""
        if self._folder and (found := checkpoints.load(self._folder, self._origin, all_steps, self._state)):
            self._steps_taken, (self._state, self.rows, self._is_finished) = found
            self._rows_saved, self._verdicts = len(self.rows), None
        return self._steps_taken == len(all_steps)

    def follow(self, all_steps: Sequence[Step], total: int = 0) -> None:
        """Take those of the steps that are new. They hold `total` trials, which is only for display."""
        for step in all_steps[self._steps_taken :]:
            self._take(step, total)
            self._steps_taken += 1
        if checkpoints.is_due(len(self.rows) - self._rows_saved):
            self.save(all_steps)

    def save(self, all_steps: Sequence[Step]) -> None:
        """Keep a checkpoint, if this course keeps any and has taken trials since its last."""
        if self._folder and len(self.rows) > self._rows_saved:
            reached = checkpoints.Checkpoint(self._state, self.rows, self._is_finished)
            checkpoints.save(self._folder, self._origin, all_steps[: self._steps_taken], reached)
            self._rows_saved = len(self.rows)

    def _visits(self, outcomes: Outcome | None) -> bool:
        """A GP learns fastest at its own points, so for a long batch it visits them, and then goes home."""
        is_long = outcomes is not None and len(outcomes.point) > _BLOCK
        has_exact_gps = any(isinstance(each, ExactPosterior) for each in self._state.surrogates)
        return is_long and has_exact_gps and self.optimizer.capacity > tiles.SIZE

    def will_visit(self, all_steps: Sequence[Step]) -> bool:
        """Whether following these steps will call `while_ordering`."""
        return any(self._visits(step.outcomes) for step in all_steps[self._steps_taken :])

    def _take(self, step: Step, total: int) -> None:
        # Bounds that this step will restart anyway need not be brought up to date first.
        if not step.restarts:
            self._finish()
        self._is_finished, self._verdicts, outcomes = False, None, step.outcomes
        if outcomes is None:
            self._state = steps.mark_change(self._state)
            return
        size, first, order = len(outcomes.point), len(self.rows), [0]
        homes = [np.array(each.points) for each in self._state.surrogates if isinstance(each, ExactPosterior)]
        visits = self._visits(outcomes)
        if size > 1:
            ranking = steps.order(self._state, jax.tree.map(padded_to_usual_size, outcomes))
            if visits:
                self.while_ordering(self, outcomes)
            ranked = np.asarray(ranking)
            order = ranked[ranked < size].tolist()
        for place, row in enumerate(order):
            if visits and place % _BLOCK == 0:
                block = outcomes.point[np.resize(order[place : place + _BLOCK], _BLOCK)]
                self._state = steps.move_exact_gps(self._state, np.nan_to_num(block))
            outcome = jax.tree.map(lambda each, row=row: each[row], outcomes)
            flags = np.array([place == 0, place == 0 and not outcomes.tripped.all(), step.restarts])
            self._state = steps.observe(self.optimizer, self._state, outcome, flags)
            self.rows.append(first + row)
            waits.count_trials(len(self.rows), total)
        if visits:
            self._state = steps.move_exact_gps(self._state, homes[0])

    def _finish(self) -> None:
        if not self._is_finished and self.optimizer.tracks_grid:
            verdicts: Any = self._state.verdicts
            self.certify(self.optimizer if np.asarray(verdicts.unchecked).any() else self.calm)
        self._is_finished = True

    def certify(self, optimizer: Optimizer) -> None:
        """Bring the bounds and the safe set on a fixed grid up to date."""
        self._state = steps.finish(optimizer, self._state)

    @property
    def state(self) -> State:
        self._finish()
        return self._state

    @property
    def verdicts(self) -> Verdicts:
        if self._verdicts is None:
            self._verdicts = jax.tree.map(np.array, self.state.verdicts)
        assert self._verdicts is not None
        return self._verdicts

    @property
    def needed(self) -> Optimizer:
        """The calm optimizer, unless the other has something to act on."""
        return self.optimizer if self.verdicts.hazard.any() or self.verdicts.unchecked.any() else self.calm

    def lower_round(self, question: Question, outcome: Outcome | None) -> Iterator[Any]:
        """The programs of a calm round, or with no outcome of its ask. The slowest to compile come first."""
        calm, state, choice = self.calm, self._state, question.for_choosing
        if calm.tracks_grid:
            yield steps.choose.lower(calm, state, *choice)
        else:
            yield (search := steps.candidates.lower(calm, state, *question))
        if outcome is not None:
            yield steps.observe.lower(self.optimizer, state, outcome, np.zeros(3, bool))
            if calm.tracks_grid:
                yield steps.finish.lower(calm, state)
        if not calm.tracks_grid:
            found = (np.zeros(each.shape, each.dtype) for each in search.out_info)
            yield steps.choose_among.lower(calm, state, *found, *choice)

    def lower_visit(self, outcomes: Outcome) -> Any:
        """The program that takes each trial of a long batch."""
        away = steps.move_exact_gps.lower(self._state, outcomes.point[:_BLOCK]).out_info
        one = jax.tree.map(lambda each: each[0], outcomes)
        return steps.observe.lower(self.optimizer, away, one, np.zeros(3, bool))

    def ask(self, optimizer: Optimizer, question: Question) -> Proposal:
        choice = question.for_choosing
        if optimizer.tracks_grid:
            memory, proposal = steps.choose(optimizer, self.state, *choice)
            self._state = replace(self._state, rule_memory=memory)
        else:
            found = steps.candidates(optimizer, self.state, *question)
            proposal = steps.choose_among(optimizer, self.state, *found, *choice)
        return jax.tree.map(np.asarray, proposal)

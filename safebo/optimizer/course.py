"""An optimizer's state at one capacity, and the compiled steps that take it through a list of trials."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from safebo._pytrees import replace
from safebo.gp import tiles
from safebo.gp.exact import ExactPosterior
from safebo.optimizer import checkpoints, steps, waits
from safebo.optimizer.asking import Asker, Points, Question
from safebo.optimizer.core import Optimizer
from safebo.optimizer.packing import PackedOptimizer, PackedState
from safebo.optimizer.safeguards import Outcome, Verdicts
from safebo.optimizer.state import Proposal

# A batch with more trials than this is taken a block at a time.
_BLOCK = 128


class Step(NamedTuple):
    """A batch of trials, or with None a change of the machine."""

    outcomes: Outcome | None
    restarts: bool


def padded(rows: np.ndarray, size: int, filler: Any = np.nan) -> np.ndarray:
    whole = np.full((size, *rows.shape[1:]), filler, rows.dtype)
    whole[: len(rows)] = rows
    return whole


def padded_to_usual_size(rows: np.ndarray) -> np.ndarray:
    """To 8, 64, 128, 256 rows and so on, so that few shapes are ever compiled."""
    return padded(rows, 8 if len(rows) <= 8 else max(64, 1 << (len(rows) - 1).bit_length()))


def _rows_of(outcomes: Outcome, rows: Any) -> Outcome:
    return Outcome(*[each[rows] for each in outcomes])


class Course:
    """Call its methods under `steps.own_settings`.

    Attributes:
        wary: The optimizer, as the steps take it.
        calm: The same without the safeguards that act on trips and surprises, which compile slowly.
        rows: For each row of the optimizer's history, which of the trials it is.
        while_ordering: Called with a long batch while that is put in order, which takes seconds.
    """

    def __init__(self, optimizer: Optimizer, seeds: Points, seed: int, study_file: Path | None) -> None:
        self._file = study_file if study_file and checkpoints.are_kept_for(optimizer) else None
        self.optimizer, self._origin = optimizer, (optimizer, seeds, np.int64(seed))
        idle = replace(optimizer.safeguards, doubt_surprises=False, avoid_trips=False)
        self.wary, self.calm = map(PackedOptimizer.of, (optimizer, replace(optimizer, safeguards=idle)))
        self._tracks_grid, self._asker = optimizer.tracks_grid, Asker()
        self.rows: list[int] = []
        self.while_ordering: Callable[[Course, Outcome], None] = lambda course, outcomes: None
        self._reached: PackedState | None = None
        self._steps_taken, self._rows_saved, self._is_finished = 0, 0, True
        self._verdicts: Verdicts | None = None

    # Not a cached_property, whose lock in Python 3.11 a waiting chore would keep from every other course.
    @property
    def _state(self) -> PackedState:
        """It starts on first use, so that `lower_round` need not wait for that to compile."""
        if self._reached is None:
            self._reached = steps.start(self.calm, *self._origin[1:])
        return self._reached

    @_state.setter
    def _state(self, state: PackedState) -> None:
        self._reached = state

    def restore(self, all_steps: Sequence[Step]) -> bool:
        """Begin at the latest checkpoint on the way through these steps. Say whether that is their end."""
        found = self._file and checkpoints.load(self._file, self._origin, all_steps, lambda: self._state)
        if found:
            self._steps_taken, (self._state, self.rows, self._is_finished) = found
            self._rows_saved, self._verdicts = len(self.rows), None
        return self._steps_taken == len(all_steps)

    def follow(self, all_steps: Sequence[Step], total: int = 0) -> None:
        """Take those of the steps that are new. If a caller awaits them, they hold `total` trials."""
        for step in all_steps[self._steps_taken :]:
            self._take(step, total)
            self._steps_taken += 1
        if checkpoints.is_due(len(self.rows) - self._rows_saved):
            self.save(all_steps)

    def save(self, all_steps: Sequence[Step]) -> None:
        """Keep a checkpoint, if this course keeps any and has taken trials since its last."""
        if self._file and len(self.rows) > self._rows_saved:
            reached = checkpoints.Checkpoint(self._state, self.rows, self._is_finished)
            checkpoints.save(self._file, self._origin, all_steps[: self._steps_taken], reached)
            self._rows_saved = len(self.rows)

    def _visits(self, outcomes: Outcome | None) -> bool:
        """A GP learns fastest at its own points, so for a long batch it visits them, and then goes home."""
        is_long = outcomes is not None and len(outcomes.point) > _BLOCK
        return is_long and self.optimizer.capacity > tiles.SIZE and bool(self._exact_gps())

    def _exact_gps(self) -> list[ExactPosterior]:
        return [each for each in self._state.fetched().surrogates if isinstance(each, ExactPosterior)]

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
        size, visits, order = len(outcomes.point), self._visits(outcomes), np.zeros(1, int)
        if size > 1:
            ranking = steps.order(self._state, jax.tree.map(padded_to_usual_size, outcomes))
            if visits:
                self.while_ordering(self, outcomes)
            order = np.asarray(ranking)
            order = order[order < size]
        flags = np.tile([False, False, step.restarts], (size, 1))
        flags[0, :2] = True, not outcomes.tripped.all()
        first, observe = len(self.rows), self._observe_in_blocks if visits else self._observe_singly
        for taken in observe(_rows_of(outcomes, order), flags):
            self.rows += (first + order[taken]).tolist()
            waits.count_trials(len(self.rows), total)
        if size == 1 and len(self.rows) == total < self.optimizer.capacity:
            self._asker.expect(self._state, np.asarray(outcomes.point[0]))

    def _observe_singly(self, outcomes: Outcome, flags: Bool[np.ndarray, "trials 3"]) -> Iterator[slice]:
        for row, own_flags in enumerate(flags):
            self._state = steps.observe(self.wary, self._state, _rows_of(outcomes, row), own_flags)
            yield slice(row, row + 1)

    def _observe_in_blocks(self, outcomes: Outcome, flags: Bool[np.ndarray, "trials 3"]) -> Iterator[slice]:
        home = np.array(self._exact_gps()[0].points)
        for start in range(0, len(flags), _BLOCK):
            rows = np.arange(start, min(start + _BLOCK, len(flags)))
            filled = np.resize(rows, _BLOCK)
            block, block_flags = _rows_of(outcomes, filled), flags[filled]
            self._state = steps.move_exact_gps(self._state, np.nan_to_num(block.point))
            self._state = steps.observe_block(self.wary, self._state, block, block_flags, np.int32(len(rows)))
            # Or else the blocks would queue up, each with a copy of the state, and progress would run ahead.
            jax.block_until_ready(self._state.verdicts)
            yield slice(start, start + _BLOCK)
        self._state = steps.move_exact_gps(self._state, home)

    def _finish(self) -> None:
        if not self._is_finished and self._tracks_grid:
            verdicts = self._state.verdicts.fetched()
            self.certify(self.wary if np.asarray(verdicts.unchecked).any() else self.calm)
        self._is_finished = True

    def certify(self, optimizer: PackedOptimizer) -> None:
        """Bring the bounds and the safe set on a fixed grid up to date."""
        self._state = steps.finish(optimizer, self._state)

    @property
    def state(self) -> PackedState:
        self._finish()
        return self._state

    @property
    def verdicts(self) -> Verdicts:
        if self._verdicts is None:
            self._verdicts = self.state.verdicts.fetched(copies_all=True)
        assert self._verdicts is not None
        return self._verdicts

    @property
    def needed(self) -> PackedOptimizer:
        """The calm optimizer, unless the other has something to act on."""
        return self.wary if self.verdicts.hazard.any() or self.verdicts.unchecked.any() else self.calm

    def lower_round(self, question: Question, outcome: Outcome | None) -> Iterator[Any]:
        """The programs of a calm round, or with no outcome of its ask. The slowest to compile come early."""
        yield (start := steps.start.lower(self.calm, *self._origin[1:]))
        calm, state, choice = self.calm, start.out_info, question.for_choosing
        if self._tracks_grid:
            if outcome is not None:  # It is quick to trace, and gives an idle core something to compile.
                yield steps.finish.lower(calm, state)
            yield steps.choose.lower(calm, state, *choice)
        else:
            yield (search := steps.candidates.lower(calm, state, *question))
        if outcome is not None:
            yield steps.observe.lower(self.wary, state, outcome, np.zeros(3, bool))
        if not self._tracks_grid:
            found = (np.zeros(each.shape, each.dtype) for each in search.out_info)
            yield steps.choose_among.lower(calm, state, *found, *choice)

    def lower_visit(self, outcomes: Outcome) -> Any:
        """The program that takes each block of a long batch."""
        block, flags = _rows_of(outcomes, slice(_BLOCK)), np.zeros((_BLOCK, 3), bool)
        away = steps.move_exact_gps.lower(self._state, block.point).out_info
        return steps.observe_block.lower(self.wary, away, block, flags, np.int32(0))

    def ask(self, optimizer: PackedOptimizer, question: Question) -> Proposal:
        if self._tracks_grid:
            memory, proposal = steps.choose(optimizer, self.state, *question.for_choosing)
            self._state = self._state._replace(rule_memory=memory)
        else:
            proposal = self._asker.ask(optimizer, self.state, question)
        return jax.tree.map(np.asarray, proposal)

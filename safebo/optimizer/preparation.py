"""What a runner prepares in the background, so that no round waits for compilation."""

import functools
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from safebo._garbage import collection_paused
from safebo.optimizer import lookahead, programs
from safebo.optimizer.asking import Points, Question
from safebo.optimizer.core import Optimizer
from safebo.optimizer.course import Course, Step, padded_to_usual_size
from safebo.optimizer.lookahead import Chores
from safebo.optimizer.packing import PackedOptimizer
from safebo.optimizer.safeguards import Outcome
from safebo.optimizer.steps import own_settings

# Something that the caller asks of a course, under its calm or its full optimizer.
Query = Callable[[Course, PackedOptimizer], Any]

# A second state is held for a while, which would take gigabytes at the largest capacities.
_LARGEST_PREPARED = 1024

# The programs that some runner of this process has already had compiled.
_rehearsed: set[Hashable] = set()


class Preparation:
    """Compiles programs by running them on a spare course, and replays the trials at the next capacity.

    Args:
        steps: The runner's own list, which it keeps appending to.
    """

    def __init__(self, seeds: Points, seed: int, steps: list[Step], study_file: Path | None) -> None:
        self._seeds, self._steps = seeds, steps
        self._new_course = functools.partial(Course, seeds=seeds, seed=seed, study_file=study_file)
        self._spare_course = functools.partial(self._new_course, study_file=None)
        self._habits: dict[Hashable, Query] = {}
        self._considered: set[Hashable] = set()
        self._successors: dict[int, Course] = {}
        self._chores = Chores()
        weakref.finalize(self, self._chores.abandon)

    def course(self, optimizer: Optimizer) -> Course:
        """A course for this optimizer, which may have taken some of the steps already."""
        # Rehearsals use spare courses, so those for this capacity can go on beside the caller.
        is_sound = self._chores.stop(sparing=optimizer.capacity)
        prepared = self._successors.get(optimizer.capacity)
        self._successors.clear()
        if is_sound and prepared is not None:
            return prepared
        with collection_paused, programs.without_tracebacks:
            course = self._new_course(optimizer)
            is_current = course.restore(self._steps)
            if lookahead.is_enabled:
                course.while_ordering = _compile_batch_and_ask
                if not course.will_visit(self._steps):
                    _compile_round(course, None if self._steps else _blank_outcome(optimizer))
                if self._steps and is_current:  # The next tell can be compiled while the machine works.
                    self._rehearse(optimizer, "first tell", _tell, is_calm=True)
        return course

    def note(self, kind: Hashable, query: Query) -> None:
        """Expect more queries of this kind."""
        self._habits[kind] = query

    def expect_trouble(self, optimizer: Optimizer) -> None:
        """Compile what the first trip or surprise will need."""
        if optimizer.tracks_grid:
            self.note("certify", Course.certify)
        self._rehearse_habits(optimizer, is_calm=False)

    def expect_growth(self, larger: Optimizer) -> None:
        """Keep a course with more capacity up to date, and compile for it."""
        if not _can_prepare(larger):
            return
        successors, steps, new_course = self._successors, self._steps, self._new_course

        def follow() -> None:
            if larger.capacity not in successors:
                successors[larger.capacity] = new_course(larger)
                successors[larger.capacity].restore(steps)
            successors[larger.capacity].follow(steps)
            _ = successors[larger.capacity].verdicts

        _add(self._chores, follow)
        self._rehearse_habits(larger, is_calm=True)
        self._rehearse_habits(larger, is_calm=False)

    def _rehearse_habits(self, optimizer: Optimizer, *, is_calm: bool) -> None:
        for kind, query in self._habits.items():
            self._rehearse(optimizer, kind, query, is_calm=is_calm)

    def _rehearse(self, optimizer: Optimizer, kind: Hashable, query: Query, *, is_calm: bool) -> None:
        if (optimizer.capacity, kind, is_calm) in self._considered or not _can_prepare(optimizer):
            return
        self._considered.add((optimizer.capacity, kind, is_calm))
        leaves, structure = jax.tree.flatten((optimizer, self._seeds))
        signature, new_course = (kind, is_calm, structure, tuple(map(np.shape, leaves))), self._spare_course

        def rehearse() -> None:
            spare = new_course(optimizer)
            query(spare, spare.calm if is_calm else spare.wary)
            _rehearsed.add(signature)

        if signature not in _rehearsed:
            _add(self._chores, rehearse, optimizer.capacity)


def _can_prepare(optimizer: Optimizer) -> bool:
    return lookahead.is_enabled and optimizer.capacity <= _LARGEST_PREPARED


def _add(chores: Chores, chore: Callable[[], None], label: Hashable = None) -> None:
    """jax's settings belong to a thread, so the chore is given those of its caller."""
    device = jax.default_device.value

    def in_callers_settings() -> None:
        with jax.default_device(device), own_settings():
            chore()

    chores.add(in_callers_settings, label)


def _blank_question(optimizer: Optimizer) -> Question:
    assert optimizer.axes is not None
    nowhere = padded_to_usual_size(np.empty((0, optimizer.domain.dims)))
    return Question(np.zeros(2, np.int64), np.zeros(optimizer.axes.contexts), nowhere, nowhere)


def _blank_outcome(optimizer: Optimizer) -> Outcome:
    point, readings = np.zeros(optimizer.domain.dims), np.zeros(len(optimizer.model.priors))
    return Outcome(point, point, readings, readings, np.False_)  # type: ignore[arg-type]


def _tell(course: Course, optimizer: PackedOptimizer) -> None:
    course.follow([Step(jax.tree.map(lambda each: each[None], _blank_outcome(course.optimizer)), False)])


def _compile_round(course: Course, outcome: Outcome | None) -> None:
    """Tracing holds Python's lock and compiling does not, so each program compiles as the next is traced."""
    for lowered in course.lower_round(_blank_question(course.optimizer), outcome):
        _add(Chores(is_urgent=True), lowered.compile)


def _compile_batch_and_ask(course: Course, outcomes: Outcome) -> None:
    """One after the other, so that the ask compiles while the trials are taken, which leaves a core idle."""
    chores = Chores(is_urgent=True)
    _add(chores, course.lower_visit(outcomes).compile)
    for lowered in course.lower_round(_blank_question(course.optimizer), None):
        _add(chores, lowered.compile)

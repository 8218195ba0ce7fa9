"""Asking on a box, where the next search can begin as soon as a trial is told.

jax computes in threads of its own, so the search then runs while the caller stores and reports that trial.
Its result is used only for the very question that it answers, so it saves time and changes nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from safebo.optimizer import steps
from safebo.optimizer.packing import PackedOptimizer, PackedState
from safebo.optimizer.state import Proposal

Points = Float[np.ndarray, "points dims"]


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

    def after_trial_at(self, point: Float[np.ndarray, " dims"]) -> "Question":
        """What a caller who asks and tells by turns will ask next."""
        recent = self.recent
        if recent is not None:
            recent = np.full_like(recent, np.nan)
            recent[0] = point
        return self._replace(draw=self.draw + np.array([0, 1]), recent=recent)


class _Request(NamedTuple):
    optimizer: PackedOptimizer
    state: PackedState
    question: Question

    def is_same(self, other: "_Request") -> bool:
        ours, theirs = (
            [None if part is None else part.tobytes() for part in each.question] for each in (self, other)
        )
        return self.optimizer is other.optimizer and self.state is other.state and ours == theirs

    def start(self) -> Proposal:
        """This returns at once. Reading the proposal waits for it."""
        found = steps.candidates(self.optimizer, self.state, *self.question)
        return steps.choose_among(self.optimizer, self.state, *found, *self.question.for_choosing)


class Asker:
    """Guesses each next question, and works ahead while its last guess was right."""

    def __init__(self) -> None:
        self._last: _Request | None = None
        self._guess: _Request | None = None
        self._ahead: Proposal | None = None
        self._was_right = False

    def ask(self, optimizer: PackedOptimizer, state: PackedState, question: Question) -> Proposal:
        self._last = request = _Request(optimizer, state, question)
        self._was_right = self._guess is not None and self._guess.is_same(request)
        return self._ahead if self._was_right and self._ahead is not None else request.start()

    def expect(self, state: PackedState, point: Float[np.ndarray, " dims"]) -> None:
        """A trial at this point has led to this state."""
        last, self._last, self._guess, self._ahead = self._last, None, None, None
        if last is not None:
            self._guess = _Request(last.optimizer, state, last.question.after_trial_at(point))
            self._ahead = self._guess.start() if self._was_right else None

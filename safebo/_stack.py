"""Keeping deep chains of calls, as importing and tracing make, at their usual speed.

CPython keeps frames in chunks of 16 kB. It asks the system for a chunk when a call does not fit in the last
one, and gives it back when that call returns. A busy loop that happens to lie at the end of a chunk therefore
makes two system calls for each of its own, which can double the time that importing jax takes.
"""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Chunks grow in powers of two, so a frame just over 256 kB leaves almost as much again for those above it.
_FRAME_WORDS = 1 << 15


def call_with_stack_room(
    function: Callable[_Arguments, _Result], /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs
) -> _Result:
    """Call a function from a frame so large that its chunk also holds all the frames of that call."""
    return function(*arguments, **keywords)


call_with_stack_room.__code__ = call_with_stack_room.__code__.replace(co_stacksize=_FRAME_WORDS)

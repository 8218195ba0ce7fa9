"""Calling a source's function before a suggestion. A study and a sweep share this loop."""

import time
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from safebo.problem.space import Row, Rows

Values = Float[np.ndarray, " outputs"]

# A function that fails so often in a row is broken for now, and further calls would only fill the source.
MOST_FAILURES = 5
# A process that is killed loses no more than the calls of this many seconds.
_UNSAVED_SECONDS = 2.0


def consult(
    wanted: Callable[[], Rows],
    call: Callable[[Row], Values],
    keep: Callable[[Rows, Float[np.ndarray, "rows outputs"]], None],
    most: int,
) -> bool:
    """Call a function until no more is wanted of it. Returns False if it kept failing.

    Args:
        wanted: Gives the settings to call it at, in the light of all that was kept.
        call: Gives NaN for an output that the function did not give.
        keep: Stores finished calls. It gets them even if a later call is interrupted.
        most: The most calls to make.
    """
    failures, saved = 0, time.monotonic()
    finished: list[tuple[Row, Values]] = []

    def save() -> None:
        if finished:
            rows, values = map(np.array, zip(*finished, strict=True))
            finished.clear()
            keep(rows, values)

    while most > 0 and len(rows := wanted()[:most]):
        most -= len(rows)
        try:
            for row in rows:
                finished.append((row, call(row)))
                failures = failures + 1 if np.isnan(finished[-1][1]).all() else 0
                if failures == MOST_FAILURES:
                    return False
                if time.monotonic() - saved > _UNSAVED_SECONDS:
                    save()
                    saved = time.monotonic()
        finally:
            save()
    return True

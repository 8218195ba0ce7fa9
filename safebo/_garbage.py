"""Sparing Python's garbage collector work that finds nothing."""

import gc

from safebo._overrides import Override

_MANY_OBJECTS = 20_000


def _set_collecting(is_on: bool) -> None:
    if not is_on:
        gc.disable()
        return
    # The collector would now visit all the new objects once for each generation. Thawing puts them straight
    # in the oldest, but it would also undo a freeze by the user's program.
    if gc.get_count()[0] > _MANY_OBJECTS > gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
    gc.enable()


# Importing and tracing make a million objects and little garbage, and each collection visits them all.
collection_paused = Override(gc.isenabled, _set_collecting, False)

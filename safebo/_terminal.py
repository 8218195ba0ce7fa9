"""Showing progress, where it may be redrawn in place."""

import functools
import sys
from typing import Any


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook. A log would keep every redrawing."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress_bar(*arguments: Any, disable: bool | None = None, **options: Any) -> Any:
    """tqdm's, shown on a terminal or in a notebook, but without its thread, which a study must not start."""
    return _bar_class()(*arguments, disable=disable, miniters=1, **options)


@functools.cache
def _bar_class() -> type:
    from tqdm.auto import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0})

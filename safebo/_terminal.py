"""Whether progress may be redrawn in place."""

import sys


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook. A log would keep every redrawing."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

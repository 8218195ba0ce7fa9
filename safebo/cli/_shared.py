"""What the commands have in common: setting up jax, and printing tables and JSON."""

import argparse
import atexit
import gc
import json
import math
import os
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from safebo._cache import cache_compilations

Commands: TypeAlias = "argparse._SubParsersAction[Any]"


class Process:
    """`is_ours` once a command was started from the shell, and not called by another program."""

    is_ours = False
    began = time.monotonic()


def use_one_blas_thread() -> None:
    """Call it before NumPy loads: OpenBLAS's spinning threads slow jax down several times over."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def leave_accelerators_alone() -> None:
    """Call it before jax loads. Starting a GPU takes seconds and most of its memory, and locks a TPU."""
    os.environ["JAX_PLATFORMS"] = "cpu"


def collect_garbage_rarely() -> None:
    """Importing and tracing make a million objects and little garbage, and a command's process soon ends."""
    if Process.is_ours:
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)


def configure_jax() -> Path | None:
    """Turn on float64 and the compilation cache. Only a command may do so: it owns its process.

    Returns the cache's folder, or None if there can be none, in which case commands are only slower.
    """
    use_one_blas_thread()
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # They slow lowering, and serve only profilers.
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        folder = cache_compilations()
    for warning in caught:
        print(f"safebo: warning: {warning.message}", file=sys.stderr)
    return folder


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    """Strict JSON on one line: arrays become lists, and NaN and infinity become null."""
    print(json.dumps(_plain(value), allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())

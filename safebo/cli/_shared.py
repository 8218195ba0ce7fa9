"""What the commands have in common: setting up jax, and printing tables and JSON."""

import argparse
import functools
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[Any]"


class Process:
    """`is_ours` once a command was started from the shell, and not called by another program."""

    is_ours = False


def use_one_blas_thread() -> None:
    """Call it before NumPy loads: OpenBLAS's spinning threads slow jax down several times over."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def leave_accelerators_alone() -> None:
    """Call it before jax loads. Starting a GPU takes seconds and most of its memory, and locks a TPU."""
    os.environ["JAX_PLATFORMS"] = "cpu"


def configure_jax() -> Path | None:
    """Turn on float64 and the compilation cache. Only a command may do so: it owns its process.

    Returns safebo's cache folder, or None if there can be none, in which case commands are only slower.
    """
    use_one_blas_thread()
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # They slow lowering, and serve only profilers.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    folder = _cache_folder()
    if folder is not None and jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        _replace_damaged_cache_entries()
    return folder


def _cache_folder() -> Path | None:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "safebo"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # The second means that the user has no home, as in some containers.
        return None
    return folder if os.access(folder, os.W_OK) else None


@functools.cache
def _replace_damaged_cache_entries() -> None:
    """A killed process or a full disk leaves a truncated entry. jax would warn of it in every later run.

    It never overwrites an entry, and has no public way to remove one. Here, an entry that cannot be read is
    deleted and counts as a miss, so that jax compiles it and stores it again.
    """
    import jax
    from jax._src import compilation_cache

    read: Any = getattr(compilation_cache, "get_executable_and_time", None)

    def read_or_delete(cache_key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(cache_key, *arguments, **options)
        except Exception:
            Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache").unlink(missing_ok=True)
            return None, None

    compilation_cache.get_executable_and_time = read_or_delete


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

"""Keeping the state of a long study on disk, so that reopening it need not replay all of its trials.

A checkpoint is named after a digest of everything that the state was computed from: safebo's source, the
optimizer, and each trial up to there. One that does not match, or is damaged, is never used, so it can save
time but not change a result. It holds the readings, so it lies beside the study's file.
"""

import contextlib
import functools
import hashlib
import os
import platform
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox
import jax
import jaxlib.version
import numpy as np

from safebo._files import is_private
from safebo.optimizer.core import Optimizer
from safebo.optimizer.packing import PackedState

_LEAST_CAPACITY, _TRIALS_BETWEEN = 256, 32
# Each holds a factor for every GP, which is hundreds of megabytes in the longest studies.
_KEPT = 2


class Checkpoint(NamedTuple):
    """A state, which trial each row of its history is, and whether its last round has been finished."""

    state: PackedState
    rows: list[int]
    is_finished: bool


def _is_all_ours(tree: Any) -> bool:
    """The digest covers safebo's source alone, so it could miss an edit to a user's kernel or rule."""
    kinds: set[type] = set()
    structure = jax.tree.structure(tree, is_leaf=lambda node: bool(kinds.add(type(node))))  # type: ignore[func-returns-value]
    packages = {kind.__module__.partition(".")[0] for kind in kinds}
    return packages <= {"safebo", "builtins", "numpy", "jaxlib"} and "<" not in repr(structure)


def are_kept_for(optimizer: Optimizer) -> bool:
    return optimizer.capacity >= _LEAST_CAPACITY and _is_all_ours(optimizer)


def _folder(study_file: Path) -> Path:
    return study_file.with_name(f"{study_file.name}-checkpoints")


def _is_trusted(folder: Path) -> bool:
    """Whoever can write a checkpoint can decide what is certified."""
    return os.path.isdir(folder) and is_private(folder)


def is_due(unsaved_trials: int) -> bool:
    return unsaved_trials >= _TRIALS_BETWEEN


@functools.cache
def _surroundings() -> str:
    """All that decides the last bits of a state, besides the optimizer and its trials."""
    sources = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        sources.update(path.read_bytes())
    versions = (jax.__version__, jaxlib.version.__version__, equinox.__version__, platform.python_version())
    # Commands set JAX_PLATFORMS and Python does not. The kind of device says all that it could.
    names = {name for name in os.environ if name.startswith(("JAX_", "XLA_"))} - {"JAX_PLATFORMS"}
    flags = sorted((name, os.environ[name]) for name in names)
    return repr((sources.hexdigest(), versions, flags, platform.node(), jax.devices()[0].device_kind))


def _paths(folder: Path, origin: Any, steps: Sequence[Any]) -> Iterator[Path]:
    """Where the checkpoint after each of the steps would be."""
    digest = hashlib.sha256(_surroundings().encode())
    digest.update(repr(jax.tree.structure(origin)).encode())
    for number, part in enumerate([origin, *steps]):
        for leaf in map(np.asarray, jax.tree.leaves(part)):
            digest.update(f"{number} {leaf.dtype.char} {leaf.shape}".encode() + leaf.tobytes())
        if number:
            yield folder / f"model-{digest.hexdigest()}.npz"


def save(study_file: Path, origin: Any, steps: Sequence[Any], checkpoint: Checkpoint) -> None:
    folder, (state, rows, is_finished) = _folder(study_file), checkpoint
    with contextlib.suppress(OSError):  # A full or read-only disk only makes the next opening slower.
        if not study_file.exists():  # A study that was deleted while open must leave no readings behind.
            return
        folder.mkdir(mode=0o700, exist_ok=True)
        if not _is_trusted(folder):
            return
        *_, path = _paths(folder, origin, steps)
        # A round does not wait for the disk to flush: a file that is cut short fails its checksums.
        np.savez(path, *jax.tree.leaves(state), rows=rows, is_finished=is_finished)
        for old in sorted(folder.glob("model-*.npz"), key=lambda each: each.stat().st_mtime)[:-_KEPT]:
            old.unlink()


def load(
    study_file: Path, origin: Any, steps: Sequence[Any], example: Callable[[], PackedState]
) -> tuple[int, Checkpoint] | None:
    """The latest checkpoint on the way through these steps, and how many of them lie before it.

    `example` gives a state of the same structure. That takes compiling, so it waits until a file is found.
    """
    if not _is_trusted(folder := _folder(study_file)):
        return None
    for taken, path in reversed(list(enumerate(_paths(folder, origin, steps), 1))):
        # The archive has a checksum for each array, which reading verifies.
        with (
            contextlib.suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile),
            np.load(path) as kept,
        ):
            blank, structure = jax.tree.flatten(example())
            leaves = [kept[f"arr_{number}"] for number in range(len(blank))]
            state = jax.device_put(jax.tree.unflatten(structure, leaves))
            return taken, Checkpoint(state, kept["rows"].tolist(), bool(kept["is_finished"]))
    return None

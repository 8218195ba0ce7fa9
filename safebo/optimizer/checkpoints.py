"""Keeping the state of a long study in the cache, so that reopening it need not replay all of its trials.

A checkpoint is named after a digest of everything that the state was computed from: safebo's source, the
optimizer, and each trial up to there. One that does not match, or is damaged, is never used, so it can save
time but not change a result.
"""

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from safebo._cache import folder_in_use
from safebo._files import write_atomically
from safebo.errors import StorageError
from safebo.optimizer import programs
from safebo.optimizer.core import Optimizer
from safebo.optimizer.state import State

_LEAST_CAPACITY, _TRIALS_BETWEEN = 256, 32
# Each holds a factor for every GP, which is hundreds of megabytes in the longest studies.
_KEPT = 4


def _is_all_ours(tree: Any) -> bool:
    """The digest covers safebo's source alone, so it could miss an edit to a user's kernel or rule."""
    kinds: set[type] = set()
    structure = jax.tree.structure(tree, is_leaf=lambda node: bool(kinds.add(type(node))))  # type: ignore[func-returns-value]
    packages = {kind.__module__.partition(".")[0] for kind in kinds}
    return packages <= {"safebo", "builtins", "numpy", "jaxlib"} and "<" not in repr(structure)


def are_kept(optimizer: Optimizer) -> bool:
    return folder_in_use() is not None and optimizer.capacity >= _LEAST_CAPACITY and _is_all_ours(optimizer)


def is_due(unsaved_trials: int) -> bool:
    return unsaved_trials >= _TRIALS_BETWEEN


def _paths(origin: Any, steps: Sequence[Any]) -> Iterator[Path]:
    """Where the checkpoint after each of the steps would be."""
    folder, digest = folder_in_use(), hashlib.sha256(programs.surroundings().encode())
    assert folder is not None
    digest.update(repr(jax.tree.structure(origin)).encode())
    for number, part in enumerate([origin, *steps]):
        for leaf in map(np.asarray, jax.tree.leaves(part)):
            digest.update(f"{number} {leaf.dtype.char} {leaf.shape}".encode() + leaf.tobytes())
        if number:
            yield folder / f"model-{digest.hexdigest()}.npz"


def save(origin: Any, steps: Sequence[Any], state: State, rows: list[int]) -> None:
    *_, path = _paths(origin, steps)
    content = io.BytesIO()
    np.savez(content, *jax.tree.leaves(state), rows=rows)
    with contextlib.suppress(StorageError, OSError):  # A full disk only makes the next command slower.
        write_atomically(path, content.getvalue())
        for old in sorted(path.parent.glob("model-*.npz"), key=lambda each: each.stat().st_mtime)[:-_KEPT]:
            old.unlink()


def load(origin: Any, steps: Sequence[Any], example: State) -> tuple[int, State, list[int]] | None:
    """The latest checkpoint on the way through these steps: the steps before it, its state and its rows."""
    blank, structure = jax.tree.flatten(example)
    for taken, path in reversed(list(enumerate(_paths(origin, steps), 1))):
        # The archive has a checksum for each array, which reading verifies.
        with (
            contextlib.suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile),
            np.load(path) as kept,
        ):
            leaves = [kept[f"arr_{number}"] for number in range(len(blank))]
            return taken, jax.device_put(jax.tree.unflatten(structure, leaves)), kept["rows"].tolist()
    return None

"""Keeping compiled programs on disk, through jax's own cache."""

import os
from pathlib import Path

from safebo.errors import StorageError

_folder: Path | None = None


def folder_in_use() -> Path | None:
    """What `cache_compilations` last returned."""
    return _folder


def cache_compilations(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """From now on, keep what jax compiles in this process on disk, and reuse what is there already.

    It turns on jax's persistent compilation cache, as the commands do, so it holds for your own programs too.
    The checkpoints of long studies go to the same folder.
    Whoever can write to the folder can run code in this process, so use one of your own.

    Args:
        folder: By default the one that jax has been given, or else the commands' own, `~/.cache/safebo`.

    Returns:
        The folder in use. None if there is no default folder that can be written, and so no cache.
    """
    global _folder
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    present = jax.config.values["jax_compilation_cache_dir"]
    chosen = default_folder() if folder is None else _writable(Path(folder).expanduser().absolute())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    if folder is None and present is not None:
        chosen = Path(present)
    elif chosen is not None:
        jax.config.update("jax_compilation_cache_dir", str(chosen))
        compilation_cache.reset_cache()  # jax looks at that setting only when it first compiles.
    _folder = chosen
    return chosen


def default_folder() -> Path | None:
    try:
        return _writable(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "safebo")
    except (StorageError, RuntimeError):  # The second means that the user has no home, as in some containers.
        return None


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot create the folder {folder}: {error.strerror}. Name another.") from error
    if not os.access(folder, os.W_OK):
        raise StorageError(f"Cannot keep programs in {folder}, which is not writable. Name another folder.")
    return folder

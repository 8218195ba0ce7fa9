"""Keeping compiled programs on disk, through jax's own cache."""

import contextlib
import os
import warnings
from pathlib import Path

from safebo._files import is_private
from safebo.errors import StorageError


def cache_compilations(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """From now on, keep what jax compiles in this process on disk, and reuse what is there already.

    It turns on jax's persistent compilation cache, as the commands do, so it holds for your own programs too.
    What the folder holds is run, so one that others can write to gives a warning, and turns the cache off.

    Args:
        folder: By default the one that jax has been given, or else the commands' own, `~/.cache/safebo`.

    Returns:
        The folder in use, or None if there is no cache, as when the default folder cannot be written.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    setting = present = jax.config.values["jax_compilation_cache_dir"]
    if folder is not None:
        setting = str(_writable(Path(folder).expanduser().absolute()))
    elif not present:
        setting = (default := default_folder()) and str(default)
    elif "://" not in present:  # A bucket has its own access rules.
        with contextlib.suppress(OSError):  # Otherwise somebody else could create it after the check.
            Path(present).mkdir(mode=0o700, parents=True)
    if setting and os.path.exists(setting) and not is_private(Path(setting)):
        warnings.warn(
            f"The cache {setting} is not used, since other users can write to it, and it holds code that is "
            "run. Delete it, or use a folder that only you can write to.",
            RuntimeWarning,
            stacklevel=2,
        )
        setting = None
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    if setting != present:
        jax.config.update("jax_compilation_cache_dir", setting)
        compilation_cache.reset_cache()  # jax looks at that setting only when it first compiles.
    return Path(setting) if setting else None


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

"""Writing a file so that a crash leaves either the old content or the new."""

import contextlib
import os
import sys
import uuid
from pathlib import Path

from safebo.errors import StorageError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            flush_folder(path.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. Check that the folder exists, is writable and has room."
        ) from error


def is_private(folder: Path) -> bool:
    """Whether only this user and root can write to it. Windows has no such permission bits to go by."""
    if sys.platform == "win32":
        return True
    status = folder.stat()
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022


def flush_folder(folder: Path) -> None:
    """Make a new or removed name survive a power cut, where the system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

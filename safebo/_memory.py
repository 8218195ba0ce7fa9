"""Refusing at once what would not fit in memory."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from safebo.errors import InputError


def host_bytes() -> float:
    """The least of the machine's memory and the limits set on this process; infinite if none can be read."""
    if sys.platform == "win32":
        return _windows_bytes()
    import resource

    own_limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Each of these says "unknown" or "no limit" with a number that is negative or huge.
    return min(each for each in (physical, _cgroup_bytes(Path("/")), *own_limits) if each > 0)


def _windows_bytes() -> float:
    # MEMORYSTATUSEX is 64 bytes. It starts with its own size, and its second 8 bytes are the physical memory.
    status = (ctypes.c_uint64 * 8)(64)
    return status[1] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else float("inf")  # type: ignore[attr-defined]


@functools.cache
def _cgroup_bytes(root: Path) -> float:
    limits = [float("inf")]
    for path in _cgroup_limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # A group without a limit has no file, or says "max".
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Those of this process's control groups and of every group above them.

    Slurm limits a job's group and runs the process in a group below it. A container sees its own at the top.
    """
    groups = {"": "/", "memory": "/"}  # By controller; version 2 of cgroups names none.
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = PurePosixPath(groups[controller].lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controller / each / name for each in (own, *own.parents))


def require_memory(needed: float, what: str, remedy: str, available: float | None = None) -> None:
    available = host_bytes() if available is None else available
    if needed > available:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB, but only {available / 1e9:,.1f} GB exist. "
            f"{remedy}"
        )

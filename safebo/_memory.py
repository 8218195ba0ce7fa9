"""Refusing at once what would not fit in memory."""

import os
from pathlib import Path

from safebo.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_bytes() -> float:
    """The machine's memory, or its container's if that is less; infinite where it cannot be read."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(path).read_text()))
        except (OSError, ValueError):
            continue
    return min(limits)


def require_memory(needed: float, what: str, remedy: str, available: float | None = None) -> None:
    available = host_bytes() if available is None else available
    if needed > available:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB, but only {available / 1e9:,.1f} GB exist. "
            f"{remedy}"
        )


def share_of_mappings_used() -> float:
    """Of the memory mappings that Linux allows this process; zero elsewhere."""
    try:
        allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
        return Path("/proc/self/maps").read_bytes().count(b"\n") / allowed
    except (OSError, ValueError):
        return 0.0

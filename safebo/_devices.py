"""The CPU: counting its cores, and keeping small float64 work on it."""

import contextlib
import os
import threading
from collections.abc import Iterator

import jax
import numpy as np

from safebo.errors import SafeBOError

_here = threading.local()
_users = list[int]()  # The process that first computed here, if any has.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Compute in float64 on the CPU, in this thread and block only, unless the user has chosen a device.

    jax takes most of a GPU's memory at its first use, and a TPU has no float64. The user chooses a device
    with `jax.default_device`, or by starting jax without a CPU backend.
    """
    _refuse_forked_child()
    device = jax.default_device.value
    if device is None:
        with contextlib.suppress(RuntimeError):
            device = jax.local_devices(backend="cpu")[0]
    with jax.enable_x64(True), jax.default_device(device):
        yield


def _refuse_forked_child() -> None:
    """jax's threads do not survive a fork, so the child would wait for them for ever."""
    _users[:] = _users or [os.getpid()]
    if _users != [os.getpid()]:
        raise SafeBOError(
            "This process was forked from one that had already used safebo, and jax cannot run in it. Start "
            'it with spawn, as in multiprocessing.get_context("spawn").'
        )


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """The settings that a real machine's results depend on, for this thread and this block only."""
    if getattr(_here, "has_settings", False):  # A round nests these several times.
        yield
        return
    with (
        on_cpu(),
        jax.numpy_dtype_promotion("standard"),
        jax.threefry_partitionable(True),
        jax.debug_nans(False),  # NaN stands for a missing reading, and infinity for a missing limit.
        jax.debug_infs(False),
        np.errstate(all="ignore"),
    ):
        _here.has_settings = True
        try:
            yield
        finally:
            _here.has_settings = False

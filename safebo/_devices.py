"""The CPU: counting its cores, and keeping small float64 work on it."""

import contextlib
import os
from collections.abc import Iterator

import jax


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """Compute in float64 on the CPU, in this thread and block only, unless the user has chosen a device.

    jax takes most of a GPU's memory at its first use, and a TPU has no float64. The user chooses a device
    with `jax.default_device`, or by starting jax without a CPU backend.
    """
    device = jax.default_device.value
    if device is None:
        with contextlib.suppress(RuntimeError):
            device = jax.local_devices(backend="cpu")[0]
    with jax.enable_x64(True), jax.default_device(device):
        yield

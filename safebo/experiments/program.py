"""One rule, compiled once for a chunk of seeds that is spread over devices."""

import functools
import importlib.metadata
import math
import platform
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from safebo._memory import host_bytes, require_memory
from safebo._pytrees import kind_of, replace
from safebo._version import __version__
from safebo.experiments.driver import draw, play
from safebo.experiments.plan import Plan
from safebo.experiments.results import Part
from safebo.optimizer import Optimizer
from safebo.tasks import Task

# Under vmap every seed waits for the slowest, so wider chunks gain little and report progress rarely.
MOST_SEEDS_PER_DEVICE = 256
USABLE_SHARE = 0.7

_tracing, _drawing = threading.Lock(), threading.Lock()


def device_bytes(devices: Sequence[Any]) -> float:
    """The memory of each device. CPU devices share the host's."""
    if devices[0].platform == "cpu":
        return host_bytes() / len(devices)
    return min((device.memory_stats() or {}).get("bytes_limit", host_bytes()) for device in devices)


def describe_environment(devices: Sequence[Any]) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy", "equinox")}
    return {
        "versions": {"safebo": __version__, "python": platform.python_version(), **versions},
        "device": devices[0].device_kind,
        "platform": devices[0].platform,
        "devices": len(devices),
        "machine": platform.machine(),
    }


# jax keeps what it compiled for as long as the function lives, and a process has room for only so much code.
@functools.lru_cache(maxsize=32)
def _repeat_over_seeds(
    step: Callable[..., Any], settings: tuple[Any, ...], mesh: Mesh, vectorize: bool, kind: Hashable
) -> Any:
    """`step(task, other, each, *settings)`, for each entry along the first axis of a third argument.

    Each `kind` of arguments gets a function of its own, so that its code is dropped with it.
    """

    def run_seeds(task: Task, other: Any, by_seed: Any) -> Any:
        def run(each: Any) -> Any:
            return step(task, other, each, *settings)

        # vmap runs both sides of every branch, which only an accelerator's width repays.
        return jax.vmap(run)(by_seed) if vectorize else jax.lax.map(run, by_seed)

    if mesh.size == 1:
        return jax.jit(run_seeds)
    whole, split = PartitionSpec(), PartitionSpec("seeds")
    # With shard_map, each device's loops stop by themselves and no device talks to another.
    spread = jax.shard_map(
        run_seeds, mesh=mesh, in_specs=(whole, whole, split), out_specs=split, check_vma=False
    )
    return jax.jit(spread)


class Program:
    """Runs of one rule, `size` seeds at a time. It may be called from several threads at once.

    Args:
        seeds: How many seeds are wanted in all.
        vectorize: Whether a device runs its seeds side by side; by default, unless it is a CPU.
        chunk: The most seeds for one device in one call.
    """

    def __init__(
        self,
        plan: Plan,
        rule: str,
        optimizer: Optimizer,
        devices: Sequence[Any],
        *,
        seeds: int,
        vectorize: bool | None,
        chunk: int | None,
    ) -> None:
        vectorize = devices[0].platform != "cpu" if vectorize is None else vectorize
        self._plan, self.rule, self._environment = plan, rule, describe_environment(devices)
        mesh = Mesh(np.array(devices[:seeds]), ("seeds",))
        self._split = NamedSharding(mesh, PartitionSpec("seeds"))
        share = math.ceil(seeds / mesh.size)
        # In turn, one seed a call costs no speed, and the compilation cache then serves any number of seeds.
        width = chunk or (MOST_SEEDS_PER_DEVICE if vectorize else 1)
        available = device_bytes(devices[:seeds])
        repeated = functools.partial(_repeat_over_seeds, mesh=mesh, vectorize=vectorize)
        drawing = repeated(draw, (plan.rounds, plan.batch), kind=kind_of(plan.task))
        playing = repeated(play, (plan.rounds, plan.batch), kind=kind_of((plan.task, optimizer)))
        with plan.working_on(rule):
            self._task, self._optimizer = jax.device_put(
                (plan.task, optimizer), NamedSharding(mesh, PartitionSpec())
            )
            while True:
                width = math.ceil(share / math.ceil(share / width))  # Even chunks waste least on padding.
                self.size = width * mesh.size
                fixed, working = self._compile(drawing, playing)
                if width == 1 or fixed + working <= USABLE_SHARE * available:
                    break
                width = max(
                    1, min(width - 1, int(width * (USABLE_SHARE * available - fixed) / max(working, 1)))
                )
        self.working_bytes = working * mesh.size
        require_memory(fixed + working, f"One run of {rule!r}", "Use fewer points or rounds.", available)

    def _compile(self, drawing: Any, playing: Any) -> tuple[int, int]:
        """Returns the bytes on each device for the arguments, and for one call."""

        def by_seed(like: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=self._split)

        # Tracing holds Python's lock and compiling does not. So threads trace in turn, and one compiles while
        # the next traces. jax keeps the draws' program for all rules, and the first thread here compiles it.
        with _tracing:
            draws = drawing.lower(self._task, self._optimizer.domain, by_seed(np.zeros(self.size, np.uint32)))
        if not _drawing.locked():
            with _drawing:
                draws.compile()
        with _tracing:
            drawn = jax.tree.map(by_seed, draws.out_info)
            runs = playing.lower(self._task, self._optimizer, drawn)
        self._play, self._draw = runs.compile(), draws.compile()
        return _bytes_needed(self._draw, self._play)

    def __call__(self, seeds: Sequence[int], pictured: Collection[int]) -> Part:
        padded = np.pad(np.array(seeds, np.uint32), (0, self.size - len(seeds)), mode="edge")
        with self._plan.working_on(self.rule):
            draws = self._draw(self._task, self._optimizer.domain, jax.device_put(padded, self._split))
            runs = self._play(self._task, self._optimizer, draws)
            # Copies, since a view would keep the whole chunk's buffer alive.
            pictures = {
                seed: jax.tree.map(lambda array, row=row: np.asarray(array)[row].copy(), runs.picture)
                for row, seed in enumerate(seeds)
                if seed in pictured and runs.picture is not None
            }
            runs = jax.tree.map(
                lambda array: np.asarray(array)[: len(seeds)].copy(), replace(runs, picture=None)
            )
        return Part(self.rule, np.array(seeds, np.int64), runs, pictures, self._environment)


def _bytes_needed(drawing: Any, playing: Any) -> tuple[int, int]:
    """On each device: for the arguments, and for one call, which holds its draws throughout."""
    first, second = drawing.memory_analysis(), playing.memory_analysis()
    if first is None or second is None:
        return 0, 0
    draws, runs = first.output_size_in_bytes, second.temp_size_in_bytes + second.output_size_in_bytes
    return max(0, second.argument_size_in_bytes - draws), draws + max(first.temp_size_in_bytes, runs)

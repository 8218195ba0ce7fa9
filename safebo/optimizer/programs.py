"""Compiling a runner's steps."""

import functools
import gc
from collections.abc import Callable, Hashable
from typing import Any

import jax

from safebo._devices import usable_cores
from safebo._garbage import collection_paused
from safebo._memory import share_of_mappings_used
from safebo._overrides import Override
from safebo._stack import call_with_stack_room
from safebo.optimizer import lookahead
from safebo.optimizer.packing import PackedOptimizer, PackedState
from safebo.optimizer.state import State

# Programs for a study's first few trials are not optimized at all. They compile in half the time, and
# their rounds are quick anyway.
HASTY_CAPACITY = 32

# Recording the calls that led to each operation slows lowering down, and serves only profilers.
_TRACEBACKS = "jax_traceback_in_locations_limit"
without_tracebacks = Override(
    lambda: jax.config.values[_TRACEBACKS], functools.partial(jax.config.update, _TRACEBACKS), 0
)


def forget_if_crowded(share: float) -> bool:
    """Drop all compiled code if the process uses over this share of the memory mappings that it may have.

    jax keeps every program, each in some hundred mappings, and crashes when Linux allows no more.
    """
    if is_crowded := share_of_mappings_used() > share:
        jax.clear_caches()
        gc.collect()
    return is_crowded


def starts_hastily() -> bool:
    """Whether programs for `HASTY_CAPACITY` compile any sooner than the others."""
    return not jax.config.values["jax_disable_most_optimizations"]


def compiler_options(*, hasty: bool = False, is_small: bool = False) -> dict[str, Any]:
    """These programs are many small operations. Optimizing them less halves the wait, and costs no speed.

    Args:
        hasty: Do not optimize at all, for a program that will do little work. It compiles twice as fast.
        is_small: No operation is worth splitting into parts, which takes code that is slower to compile.
    """
    if jax.config.values["jax_disable_most_optimizations"]:
        return {}
    # The second of these passes turns each sum into several kernels.
    skipped = ["cpu-parallel-task-assigner", "tree_reduction_rewriter"] if hasty or is_small else []
    options: dict[str, Any] = {
        "xla_backend_optimization_level": 0 if hasty else 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": ",".join(skipped),
        # Splitting a program among cores costs time, and other programs are usually compiling beside it.
        "xla_cpu_parallel_codegen_split_count": max(1, usable_cores() // 2),
    }
    return options | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})


def _packed(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def packed_step(*arguments: Any) -> Any:
        packed = PackedOptimizer | PackedState
        result = step(*(each.unpacked() if isinstance(each, packed) else each for each in arguments))
        if not isinstance(result, State):
            return result
        # Joining arrays adds to the code, so the first programs, which must compile quickly, do without.
        return PackedState.of(result, joined=result.history.capacity > HASTY_CAPACITY)

    return packed_step


def _signature(arguments: tuple[Any, ...]) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple(map(jax.typeof, leaves))


class Compiled:
    """A jitted step.

    Where the function takes or returns an `Optimizer` or a `State`, its callers give and get a packed one. It
    may reuse the memory of the argument that it `consumes`.
    """

    def __init__(self, step: Callable[..., Any], consumes: str | None = None) -> None:
        step = _packed(step)
        self._usual = jax.jit(step, donate_argnames=consumes, compiler_options=compiler_options())
        self._hasty = jax.jit(step, donate_argnames=consumes, compiler_options=compiler_options(hasty=True))
        self._lowered_in_chores: set[Hashable] = set()

    def _for(self, arguments: tuple[Any, ...]) -> Any:
        return self._hasty if getattr(arguments[0], "capacity", None) == HASTY_CAPACITY else self._usual

    def lower(self, *arguments: Any) -> Any:
        """jax keeps what is compiled from the result, and a call with such arguments then uses it."""
        return call_with_stack_room(self._for(arguments).lower, *arguments)

    def __call__(self, *arguments: Any) -> Any:
        lookahead.wait_for_turn()
        if lookahead.is_in_chore() and (signature := _signature(arguments)) not in self._lowered_in_chores:
            # Tracing would set off a full collection, which can stop a round for most of a second.
            with collection_paused:
                self.lower(*arguments)
            self._lowered_in_chores.add(signature)
        return self._for(arguments)(*arguments)

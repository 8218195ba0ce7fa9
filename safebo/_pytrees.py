"""Small helpers for passing functions and states through `jax.jit`."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

Tree = TypeVar("Tree")
Arguments = ParamSpec("Arguments")


def as_pytree(value: Any) -> Any:
    """Wrap a plain function so that it can be a field of a jitted function's argument."""
    is_plain_function = callable(value) and jax.tree_util.all_leaves([value])
    return jax.tree_util.Partial(value) if is_plain_function else value


def replace(module: Tree, **fields: Any) -> Tree:
    """A copy of an equinox module with some fields changed, without running its checks again."""
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **fields)
    return changed


def select(condition: Bool[Array, ""], if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)


def full_precision(function: Callable[Arguments, Tree]) -> Callable[Arguments, Tree]:
    """Otherwise float32 products mean TF32 on GPUs and bfloat16 on TPUs."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tree:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def kind_of(tree: Any) -> Hashable:
    """Equal for pytrees that differ only in their numbers."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(getattr(leaf, "shape", ()) for leaf in leaves)


@functools.lru_cache(maxsize=128)
def _jitted_for(function: Callable[..., Any], structure: Any, kind: Hashable) -> Callable[..., Any]:
    return jax.jit(lambda leaves, *others: function(*jax.tree.unflatten(structure, leaves), *others))


def jitted(function: Callable[..., Any], *arguments: Any) -> functools.partial[Any]:
    """`functools.partial(jax.jit(function), *arguments)`, but only the programs that were used last are kept.

    jax keeps every program for as long as its function lives. Each takes some hundred memory mappings, and
    a process that runs out of those crashes, as one that opens many different studies would.
    """
    leaves, structure = jax.tree.flatten(arguments)
    return functools.partial(_jitted_for(function, structure, kind_of(leaves)), leaves)

"""Small helpers for passing functions and states through `jax.jit`."""

import functools
from collections.abc import Callable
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

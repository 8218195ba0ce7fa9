"""Training on a labelled set that grows, without compiling again as it does."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from safebo.errors import InputError
from safebo.selection.embeddings import Model

Loss: TypeAlias = Callable[[Array, Array], Array]
"""`loss(outputs, label)` for one example."""


def cross_entropy(outputs: Float[Array, "*classes"], label: Int[Array, ""]) -> Float[Array, ""]:
    logits = jnp.ravel(outputs)
    if len(logits) == 1:
        return optax.sigmoid_binary_cross_entropy(logits[0], label)
    return optax.softmax_cross_entropy_with_integer_labels(logits, label)


def check_classes(labels: np.ndarray, classes: int) -> None:
    if labels.ndim != 1 or labels.dtype.kind not in "iub":
        raise InputError(
            f"Each label must be one whole class number, but the labels are {labels.dtype} in shape "
            f"{labels.shape}. Convert them, or give a loss for them."
        )
    outside = labels[(labels < 0) | (labels >= classes)]
    if len(outside):
        raise InputError(f"A label is {outside[0]}, but the model's classes are 0 to {classes - 1}.")


def padded(examples: Any, capacity: int) -> Array:
    examples = np.asarray(examples)
    return jnp.asarray(np.pad(examples, [(0, capacity - len(examples))] + [(0, 0)] * (examples.ndim - 1)))


@eqx.filter_jit
def train(
    model: Model,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    examples: tuple[Array, Array],
    minibatches: Int[Array, "steps minibatch"],
) -> tuple[PyTree, Float[Array, ""]]:
    """One step per minibatch of (input, label) pairs. Returns the parameters and the last step's loss."""
    weights, rest = eqx.partition(params, eqx.is_inexact_array)
    inputs, labels = examples

    def mean_loss(weights: PyTree, batch: Array) -> Array:
        params = eqx.combine(weights, rest)
        return jax.vmap(lambda x, label: loss(model(params, x), label))(inputs[batch], labels[batch]).mean()

    def step(carry: tuple[PyTree, PyTree], batch: Array) -> tuple[tuple[PyTree, PyTree], Array]:
        weights, state = carry
        value, gradient = jax.value_and_grad(mean_loss)(weights, batch)
        updates, state = optimizer.update(gradient, state, weights)
        return (optax.apply_updates(weights, updates), state), value

    (weights, _), losses = jax.lax.scan(step, (weights, optimizer.init(weights)), minibatches)
    return eqx.combine(weights, rest), losses[-1]

"""Embeddings φ(x) of a JAX model, under which it is read as a linear GP."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from safebo._checks import check_count
from safebo.errors import InputError


class Model(NamedTuple):
    """A network split before its last layer. Both functions take one example, without a batch axis.

    `features(params, x)` gives the last hidden layer, and `head(params, hidden)` the outputs (logits).
    `params` is any pytree, an Equinox module included.
    """

    features: Callable[[PyTree, Array], Array]
    head: Callable[[PyTree, Array], Array]

    def __call__(self, params: PyTree, x: Array) -> Array:
        return self.head(params, self.features(params, x))


def check_model(model: Any) -> None:
    if not (isinstance(model, Model) and callable(model.features) and callable(model.head)):
        raise InputError("model must be a safebo.selection.Model(features, head) of two functions.")


def as_examples(name: str, inputs: Any, like: np.ndarray | Array | None = None) -> np.ndarray | Array:
    """`inputs` as an array of examples, each shaped as the examples of `like` are."""
    try:
        array = inputs if isinstance(inputs, jax.Array) else np.asarray(inputs)
    except ValueError:
        raise InputError(f"{name} has examples of different shapes. Pad them to one shape.") from None
    if array.ndim == 0 or len(array) == 0 or array.dtype.kind in "OUS":
        raise InputError(f"{name} must be a numeric array with at least one example along its first axis.")
    if like is not None and array.shape[1:] != like.shape[1:]:
        raise InputError(
            f"An example in {name} has shape {array.shape[1:]}, but the candidates have {like.shape[1:]}. "
            "Give both as inputs of the model."
        )
    return array


@eqx.filter_jit
def _batch(function: Callable[..., Array], arguments: tuple[Any, ...], inputs: Array) -> Array:
    return jax.vmap(functools.partial(function, *arguments))(inputs)


def _over_examples(
    function: Callable[..., Array], model: Model, arguments: tuple[Any, ...], inputs: Any, batch_size: int
) -> Float[np.ndarray, "examples width"]:
    """`function(model, *arguments, x)` for each x. Batches are padded to a power of two: few compilations."""
    check_model(model)
    check_count("batch_size", batch_size)
    inputs, result = as_examples("inputs", inputs), np.empty((0, 0))
    size = min(batch_size, 1 << (len(inputs) - 1).bit_length())
    for start in range(0, len(inputs), size):
        part = np.asarray(inputs[start : start + size])
        padded = part if len(part) == size else part[np.minimum(np.arange(size), len(part) - 1)]
        rows = np.asarray(_batch(function, (model, *arguments), jnp.asarray(padded)))
        if start == 0:
            result = np.empty((len(inputs), rows.shape[1]), dtype=rows.dtype)
        result[start : start + size] = rows[: len(part)]
    return result


def _logits(model: Model, params: PyTree, hidden: Array) -> Float[Array, " classes"]:
    """A single output is the log odds of class 1 against class 0."""
    logits = jnp.ravel(model.head(params, hidden))
    return jnp.concatenate([jnp.zeros_like(logits), logits]) if len(logits) == 1 else logits


def _last_layer(model: Model, params: PyTree, x: Array) -> Array:
    return jnp.ravel(model.features(params, x))


def _outputs(model: Model, params: PyTree, x: Array) -> Array:
    return jnp.ravel(model(params, x))


def _probabilities(model: Model, params: PyTree, x: Array) -> Array:
    return jax.nn.softmax(_logits(model, params, model.features(params, x)))


def _loss_gradient(model: Model, params: PyTree, x: Array) -> Array:
    hidden = model.features(params, x)
    logits = _logits(model, params, hidden)
    predicted = jnp.arange(len(logits)) == jnp.argmax(logits)
    others = jnp.where(predicted, 0, jax.nn.softmax(logits))
    # p - 1 is minus the other classes' sum, which keeps its digits where the model is confident.
    residual = jnp.where(predicted, -others.sum(), others)
    return jnp.outer(residual[-jnp.size(model.head(params, hidden)) :], hidden).ravel()


def _tangent(
    model: Model, params: PyTree, output: int | None, width: int | None, key: Array, x: Array
) -> Array:
    def value(params: PyTree) -> Array:
        outputs = jnp.ravel(model(params, x))
        if output is not None and output >= len(outputs):
            raise InputError(f"output = {output}, but the model's outputs are 0 to {len(outputs) - 1}.")
        return outputs[jnp.argmax(outputs) if output is None else output]

    gradient, _ = ravel_pytree(eqx.filter_grad(value)(params))
    if width is None or width >= len(gradient):
        return gradient
    bucket_key, sign_key = jax.random.split(key)
    buckets = jax.random.randint(bucket_key, gradient.shape, 0, width, dtype=jnp.int32)
    signs = jnp.where(jax.random.randint(sign_key, gradient.shape, 0, 2, dtype=jnp.int32), 1, -1)
    return jax.ops.segment_sum(signs * gradient, buckets, width)


def last_layer_embeddings(
    model: Model, params: PyTree, inputs: Any, *, batch_size: int = 256
) -> Float[np.ndarray, "examples hidden"]:
    """φ(x) = h(x), the last hidden layer."""
    return _over_examples(_last_layer, model, (params,), inputs, batch_size)


def loss_gradient_embeddings(
    model: Model, params: PyTree, inputs: Any, *, batch_size: int = 256
) -> Float[np.ndarray, "examples outputs*hidden"]:
    """φ(x) = (p(x) - e_ŷ) ⊗ h(x): the cross-entropy's gradient in a linear head's weights, at the label ŷ
    that the model predicts."""
    return _over_examples(_loss_gradient, model, (params,), inputs, batch_size)


def tangent_embeddings(
    model: Model,
    params: PyTree,
    inputs: Any,
    *,
    output: int | None = None,
    width: int | None = None,
    seed: int = 0,
    batch_size: int = 32,
) -> Float[np.ndarray, "examples width"]:
    """φ(x) = ∇f(x) in all parameters, whose inner products are the empirical neural tangent kernel.

    f is the output numbered `output`, or else the largest. `width` shortens the gradient by a count sketch,
    which keeps inner products without bias. Embeddings can be compared only under the same `seed`.
    """
    if output is not None:
        check_count("output", output, minimum=0)
    if width is not None:
        check_count("width", width)
    check_count("seed", seed, minimum=0)
    output, width = (None if number is None else int(number) for number in (output, width))
    return _over_examples(_tangent, model, (params, output, width, jax.random.key(seed)), inputs, batch_size)


def output_embeddings(
    model: Model, params: PyTree, inputs: Any, *, batch_size: int = 256
) -> Float[np.ndarray, "examples outputs"]:
    """φ(x) = f(x), the network's outputs before any softmax."""
    return _over_examples(_outputs, model, (params,), inputs, batch_size)


def ensemble_embeddings(
    model: Model, members: Sequence[PyTree], inputs: Any, *, batch_size: int = 256
) -> Float[np.ndarray, "examples members*outputs"]:
    """φ(x) = (f₁(x) - f̄(x), ..., f_K(x) - f̄(x)) / √K, where `members` lists the parameters of K networks.

    An inner product is then the covariance of two examples' outputs over the members, summed over outputs.
    """
    if not isinstance(members, list | tuple) or len(members) < 2:
        raise InputError("members must be a list with the parameters of each network, and at least two.")
    if len({jax.tree.structure(params) for params in members}) > 1:
        raise InputError("The members' parameters differ in structure. Give several trainings of one model.")
    outputs = np.stack([output_embeddings(model, each, inputs, batch_size=batch_size) for each in members], 1)
    return (outputs - outputs.mean(axis=1, keepdims=True)).reshape(len(outputs), -1) / len(members) ** 0.5


def class_probabilities(
    model: Model, params: PyTree, inputs: Any, *, batch_size: int = 256
) -> Float[np.ndarray, "examples classes"]:
    """The softmax of the outputs, as `select` takes it."""
    return _over_examples(_probabilities, model, (params,), inputs, batch_size)


EMBEDDINGS: dict[str, Callable[[Model, PyTree, Any], np.ndarray]] = {
    "last-layer": last_layer_embeddings,
    "loss-gradient": loss_gradient_embeddings,
    "tangent": tangent_embeddings,
    "outputs": output_embeddings,
}

"""The two networks that the fine-tuning experiment trains: a convolutional one, and a linear head."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from safebo.selection import Model

Layers: TypeAlias = list[tuple[Array, Array]]

IMAGE_SIDE = 14


def _layers(shapes: list[tuple[int, ...]], random: np.random.Generator) -> Layers:
    """He's initialization."""
    weights = [random.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape) for shape in shapes]
    return [
        (jnp.asarray(w.astype(np.float32)), jnp.asarray(np.zeros(w.shape[-1], np.float32))) for w in weights
    ]


def _convolve(
    image: Float[Array, "side side before"], kernel: Float[Array, "size size before after"]
) -> Float[Array, "_ _ after"]:
    """As a product with the image's patches, which XLA trains twice as fast on a CPU as its convolution."""
    size, side = len(kernel), len(image) - len(kernel) + 1
    patches = [image[i : i + side, j : j + side] for i in range(size) for j in range(size)]
    return jnp.concatenate(patches, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])


def _max_pool(image: Float[Array, "side side channels"]) -> Float[Array, "side/2 side/2 channels"]:
    cells = image.reshape(len(image) // 2, 2, len(image) // 2, 2, -1)
    columns = jnp.maximum(cells[:, 0], cells[:, 1])
    return jnp.maximum(columns[:, :, 0], columns[:, :, 1])


def _convolutional_features(layers: Layers, image: Float[Array, "14 14"]) -> Float[Array, " hidden"]:
    hidden = image[:, :, None]
    for (kernel, bias), pooled in zip(layers[:3], (True, False, True), strict=True):
        hidden = _convolve(hidden, kernel)
        hidden = jax.nn.relu((_max_pool(hidden) if pooled else hidden) + bias[None, None])
    weights, bias = layers[3]
    return jax.nn.relu(hidden.ravel() @ weights + bias)


def _head(layers: Layers, hidden: Float[Array, " hidden"]) -> Float[Array, " classes"]:
    weights, bias = layers[-1]
    return hidden @ weights + bias


def _unchanged(layers: Layers, embedding: Float[Array, " width"]) -> Float[Array, " width"]:
    return embedding


def convolutional(classes: int, random: np.random.Generator) -> tuple[Model, Layers]:
    """Three convolutions, two poolings and two dense layers, for images of 14 x 14."""
    shapes: list[tuple[int, ...]] = [(3, 3, 1, 8), (2, 2, 8, 16), (2, 2, 16, 32), (128, 64), (64, classes)]
    return Model(_convolutional_features, _head), _layers(shapes, random)


def linear_head(width: int, classes: int, random: np.random.Generator) -> tuple[Model, Layers]:
    """The head of a frozen network, whose embeddings are the inputs."""
    [(weights, bias)] = _layers([(width, classes)], random)
    return Model(_unchanged, _head), [(weights / 10, bias)]

"""Expected information gain (Mehta et al. 2022): a baseline that looks one gradient step ahead."""

from typing import Any

import numpy as np
from jaxtyping import Float, PyTree
from scipy.special import log_softmax

from safebo.selection.batch import positive_number
from safebo.selection.embeddings import (
    Model,
    as_examples,
    class_probabilities,
    last_layer_embeddings,
    output_embeddings,
)

_BLOCK_ENTRIES = 2**20


def _entropy(outputs: Float[np.ndarray, "*some outputs"]) -> Float[np.ndarray, "*some"]:
    if outputs.shape[-1] == 1:  # The log odds of class 1 against class 0
        outputs = np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
    logarithms = log_softmax(outputs, axis=-1)
    return -(np.exp(logarithms) * logarithms).sum(axis=-1)


def eig_scores(
    model: Model,
    params: PyTree,
    inputs: Any,
    targets: Any,
    *,
    learning_rate: float = 1e-3,
    batch_size: int = 256,
) -> Float[np.ndarray, " examples"]:
    """For each input, the expected fall in the targets' mean softmax entropy from training on it, in nats.

    Training is one gradient step of the cross-entropy in a linear head's weights. The expectation is over
    the input's label, as the model predicts it. The time grows with inputs × targets × classes².
    """
    learning_rate = positive_number("learning_rate", learning_rate)
    inputs = as_examples("inputs", inputs)
    targets = as_examples("targets", targets, like=inputs)
    hidden, probabilities, target_hidden, target_outputs = (
        function(model, params, examples, batch_size=batch_size).astype(np.float64)
        for function, examples in [
            (last_layer_embeddings, inputs),
            (class_probabilities, inputs),
            (last_layer_embeddings, targets),
            (output_embeddings, targets),
        ]
    )
    classes, outputs = probabilities.shape[1], target_outputs.shape[1]
    before, scores = _entropy(target_outputs).mean(), np.empty(len(inputs))
    step = max(_BLOCK_ENTRIES // (len(targets) * classes**2), 1)
    for start in range(0, len(inputs), step):
        block = slice(start, start + step)
        # A step on x with label y moves the outputs at a target a by -rate · h(x)ᵀh(a) · (p(x) - e_y).
        residuals = (probabilities[block, None] - np.eye(classes))[..., -outputs:]
        overlaps = learning_rate * hidden[block] @ target_hidden.T
        after = _entropy(target_outputs - np.einsum("xa,xyo->xyao", overlaps, residuals)).mean(axis=-1)
        scores[block] = (probabilities[block] * (before - after)).sum(axis=1)
    return scores

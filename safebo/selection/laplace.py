"""A Laplace approximation of the last layer as the prior on the weights, in place of the identity."""

from typing import Any

import numpy as np
from jaxtyping import Float, PyTree

from safebo.errors import InputError
from safebo.selection.batch import positive_number
from safebo.selection.embeddings import (
    Model,
    as_examples,
    class_probabilities,
    last_layer_embeddings,
    loss_gradient_embeddings,
    output_embeddings,
)


def laplace_embeddings(
    model: Model,
    params: PyTree,
    inputs: Any,
    *,
    trained_on: Any,
    prior_precision: float = 1.0,
    batch_size: int = 256,
) -> Float[np.ndarray, "examples outputs*hidden"]:
    """Σ^½ times the loss gradient g(x), so that inner products are k(x, x') = g(x)ᵀΣg(x').

    Σ = (G ⊗ A + λI)⁻¹ is the Kronecker-factored Laplace approximation of a linear head's weights. Over the
    inputs `trained_on`, G is the mean of diag(p) - ppᵀ and A is the sum of hhᵀ. λ is `prior_precision`.
    The Hessian of the cross-entropy does not depend on the labels, so none are needed.
    """
    precision = positive_number("prior_precision", prior_precision)
    rows = loss_gradient_embeddings(model, params, inputs, batch_size=batch_size)
    if hasattr(trained_on, "__len__") and len(trained_on) == 0:
        return rows / precision**0.5
    trained_on = as_examples("trained_on", trained_on, like=as_examples("inputs", inputs))
    hidden, probabilities = (
        function(model, params, trained_on, batch_size=batch_size).astype(np.float64)
        for function in (last_layer_embeddings, class_probabilities)
    )
    if not (np.isfinite(hidden).all() and np.isfinite(probabilities).all()):
        raise InputError("The model gives NaN or infinity on trained_on. Check those inputs and the model.")
    outputs = output_embeddings(model, params, trained_on, batch_size=batch_size).shape[1]
    probabilities = probabilities[:, -outputs:]  # A single output is the logit of class 1 alone.
    output_factor = np.diag(probabilities.mean(axis=0)) - probabilities.T @ probabilities / len(hidden)
    output_values, output_basis = np.linalg.eigh(output_factor)
    _, singular_values, hidden_basis = np.linalg.svd(hidden, full_matrices=False)
    curvature = np.outer(np.maximum(output_values, 0), singular_values**2)
    # Σ^½ is I/√λ outside the span of the training examples, so only its change inside that span is formed.
    change = (curvature + precision) ** -0.5 - precision**-0.5
    for start in range(0, len(rows), batch_size):
        block = rows[start : start + batch_size]
        gradients = block.reshape(-1, hidden.shape[1]).astype(np.float64)
        inside = (gradients @ hidden_basis.T).reshape(len(block), outputs, -1)
        changed = (output_basis @ (change * (output_basis.T @ inside))).reshape(len(gradients), -1)
        block[:] = (gradients / precision**0.5 + changed @ hidden_basis).reshape(block.shape)
    return rows

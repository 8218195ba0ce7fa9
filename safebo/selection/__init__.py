"""Choose the few items of a pool that teach a model most about a set of targets."""

from safebo.selection.batch import Selection, select
from safebo.selection.eig import eig_scores
from safebo.selection.embeddings import (
    Model,
    class_probabilities,
    ensemble_embeddings,
    last_layer_embeddings,
    loss_gradient_embeddings,
    output_embeddings,
    tangent_embeddings,
)
from safebo.selection.finetuning import Round, finetune
from safebo.selection.laplace import laplace_embeddings
from safebo.selection.loading import load
from safebo.selection.registry import RULES

__all__ = [
    "RULES",
    "Model",
    "Round",
    "Selection",
    "class_probabilities",
    "eig_scores",
    "ensemble_embeddings",
    "finetune",
    "laplace_embeddings",
    "last_layer_embeddings",
    "load",
    "loss_gradient_embeddings",
    "output_embeddings",
    "select",
    "tangent_embeddings",
]

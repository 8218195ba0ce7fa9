"""Choose the few items of a pool that teach a model most about a set of targets."""

from safebo.selection.batch import Selection, select
from safebo.selection.embeddings import (
    Model,
    class_probabilities,
    last_layer_embeddings,
    loss_gradient_embeddings,
    tangent_embeddings,
)
from safebo.selection.finetuning import Round, finetune
from safebo.selection.loading import load
from safebo.selection.registry import RULES

__all__ = [
    "RULES",
    "Model",
    "Round",
    "Selection",
    "class_probabilities",
    "finetune",
    "last_layer_embeddings",
    "load",
    "loss_gradient_embeddings",
    "select",
    "tangent_embeddings",
]

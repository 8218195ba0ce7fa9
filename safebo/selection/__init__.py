"""Choose the few items of a pool that teach a model most about a set of targets."""

from safebo.selection._embeddings import (
    Model,
    class_probabilities,
    last_layer_embeddings,
    loss_gradient_embeddings,
    tangent_embeddings,
)
from safebo.selection._finetuning import Round, finetune
from safebo.selection._loading import load
from safebo.selection._rules import RULES
from safebo.selection._select import Selection, select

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

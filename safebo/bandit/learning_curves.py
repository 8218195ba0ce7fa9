"""Replaying a `FeatureRanker` on rows whose labels are known, beside the same model on random labels."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from safebo.bandit.feature_ranker import FeatureRanker
from safebo.bandit.logistic import Table
from safebo.bandit.roc import auc

METHODS = ("features", "random")
HELD_OUT = 0.4

Labels = Bool[np.ndarray, " rows"]


def split(labels: Labels, seed: int) -> tuple[Int[np.ndarray, " pool"], Int[np.ndarray, " held_out"]]:
    """The pool's rows and the held-out ones, with each class in proportion."""
    order = np.random.default_rng([seed, 0]).permutation(len(labels))
    classes = order[labels[order]], order[~labels[order]]
    held_out = np.concatenate([rows[: round(HELD_OUT * len(rows))] for rows in classes])
    return order[~np.isin(order, held_out)], held_out


def learning_curve(
    method: str,
    pool: tuple[Table, Labels],
    held_out: tuple[Table, Labels],
    checkpoints: Sequence[int],
    seed: int,
    batch: int | None = None,
) -> Float[np.ndarray, " checkpoints"]:
    """The held-out AUC at each number of labels, which is ½ until both classes have been seen.

    `batch` is the size of each ask; by default, a tenth of the labels so far.
    """
    (features, labels), areas = pool, []
    ranker, shuffled = (
        FeatureRanker(features, seed=seed),
        np.random.default_rng(seed).permutation(len(labels)),
    )
    for checkpoint in checkpoints:
        while (missing := min(checkpoint, len(labels)) - ranker.labels) > 0:
            size = min(batch or max(1, ranker.labels // 10), missing)
            rows = shuffled[:checkpoint] if method == "random" else ranker.ask(size)
            ranker.tell(rows, labels[rows])
        areas.append(auc(ranker.score(held_out[0]), held_out[1]) if ranker.has_both_classes else 0.5)
    return np.array(areas)

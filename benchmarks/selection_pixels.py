"""Select MNIST images by their pixels, and train a logistic regression on the picks.

python -m benchmarks.selection_pixels
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import safebo
from benchmarks.finetuning import COMPARED, SEEDS
from benchmarks.finetuning_data import mnist, split
from benchmarks.finetuning_results import Curve, Results, run_cached, table
from safebo.selection.registry import find_rule

DIGITS, TARGETS, PICKS, STEP, NOISE_STD, REGULARIZATION = ("3", "6", "9"), 30, 50, 5, 1.0, 100


def _probabilities(pixels: np.ndarray, digits: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Of each digit for the unseen images, after training on the others. Uniform before any training."""
    probabilities, seen = np.zeros((len(unseen), 10)), np.unique(digits)
    if len(seen) < 2:
        probabilities[:, seen if len(seen) else slice(None)] = 1
        return probabilities / probabilities.sum(axis=1, keepdims=True)
    classifier = LogisticRegression(C=REGULARIZATION, max_iter=1000).fit(pixels, digits)
    probabilities[:, seen] = classifier.predict_proba(unseen)
    return probabilities


@functools.cache
def _unit_pixels() -> np.ndarray:
    return mnist().inputs / np.linalg.norm(mnist().inputs, axis=1, keepdims=True)


def run_once(rule: str, seed: int) -> Curve:
    """One batch of 50. A rule that asks the classifier picks 5 at a time, and it is refitted in between."""
    data = mnist()
    wanted = data.is_among(DIGITS)
    pool, targets, test = split(wanted, TARGETS, seed)
    pixels = _unit_pixels()
    chosen, adaptive = np.empty(0, dtype=int), find_rule(rule).needs_probabilities

    def predict(labelled: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        return _probabilities(pixels[pool[labelled]], data.labels[pool[labelled]], pixels[unseen])

    while len(chosen) < PICKS:
        selection = safebo.select(
            pixels[pool],
            pixels[targets],
            STEP if adaptive else PICKS,
            rule,
            NOISE_STD,
            chosen=chosen,
            probabilities=predict(chosen, pool) if adaptive else None,
            seed=seed,
        )
        chosen = np.concatenate([chosen, selection.indices])
    counts = list(range(STEP, PICKS + 1, STEP))
    return Curve(
        counts,
        [float(np.mean(predict(chosen[:n], test).argmax(axis=1) == data.labels[test])) for n in counts],
        [int(wanted[pool[chosen[:n]]].sum()) for n in counts],
    )


def compare(rules: Sequence[str], seeds: range, out: Path) -> Results:
    protocol = [DIGITS, TARGETS, PICKS, STEP, NOISE_STD, REGULARIZATION]
    return run_cached(run_once, rules, seeds, {"experiment": "pixels", "protocol": protocol}, out)


if __name__ == "__main__":
    print(table(compare(COMPARED, range(SEEDS), Path("results/pixels"))))

"""A FeatureRanker beside random labels, and its speed: python -m benchmarks.ranking_features

Each split holds out 40% of the rows. Both ways of choosing labels train the same model.
"""

import argparse
import itertools
import time

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.finetuning_data import mnist
from safebo.bandit import FeatureRanker
from safebo.bandit.learning_curves import Labels, learning_curve
from safebo.cli._shared import print_table

DATA = ("cancer", "digits", "mnist", "noisy", "flipped")
BUDGETS = (50, 100)
RANDOM_BUDGETS = (50, 70, 100, 140, 200, 280, 400, 560, 800, 1100)
FLIPPED = 0.1

Rows = tuple[np.ndarray, Labels]


def _source(name: str, seed: int) -> Rows:
    if name == "noisy":  # Labels are drawn by a smooth chance, so even the best order has a low AUC.
        generator = np.random.default_rng([seed, 1])
        x = generator.uniform(-2, 2, (4000, 2))
        return x, generator.random(len(x)) < expit(
            2 * np.sin(1.5 * x[:, 0]) * np.cos(x[:, 1]) + 0.7 * x[:, 1]
        )
    if name == "mnist":
        return mnist().inputs, mnist().labels == 8
    features, classes = (load_digits if name == "digits" else load_breast_cancer)(return_X_y=True)
    return features, classes == (8 if name == "digits" else 0)


def split(name: str, seed: int) -> tuple[Rows, Rows]:
    """The pool and the held-out rows. The features are fitted to the pool, without its labels."""
    features, labels = _source(name, seed)
    pool, held_out = train_test_split(
        np.arange(len(labels)), test_size=0.4, stratify=labels, random_state=seed
    )
    if name == "mnist":
        features = PCA(40, svd_solver="covariance_eigh").fit(features[pool]).transform(features)
    mean, std = features[pool].mean(axis=0), features[pool].std(axis=0)
    features = np.clip((features - mean) / np.where(std > 0, std, np.inf), -3, 3)
    if name == "noisy":  # Nyström's features of an RBF kernel, on 40 of the pool's rows
        kernel = np.exp(-np.square(features[:, None] - features[pool[:40]]).sum(axis=2) / 2)
        values, vectors = np.linalg.eigh(kernel[pool[:40]])
        features = kernel @ vectors / np.sqrt(values + 1e-6)
    flips = np.random.default_rng([seed, 2]).random(len(pool)) < (FLIPPED if name == "flipped" else 0)
    return (features[pool], labels[pool] ^ flips), (features[held_out], labels[held_out])


def _estimate(values: np.ndarray, sign: str = "") -> str:
    return f"{values.mean():{sign}.4f} ± {values.std(ddof=1) / np.sqrt(len(values)):.4f}"


def compare(name: str, seeds: range, batch: int) -> list[list[object]]:
    chosen, random = [], []
    for seed in seeds:
        rows = split(name, seed)
        chosen.append(learning_curve("features", *rows, BUDGETS, seed, batch))
        random.append(learning_curve("random", *rows, RANDOM_BUDGETS, seed))
    sizes, best_so_far = (
        np.minimum(RANDOM_BUDGETS, len(rows[0][1])),
        np.maximum.accumulate(np.mean(random, 0)),
    )
    table: list[list[object]] = []
    for budget, ours in zip(BUDGETS, np.transpose(chosen), strict=True):
        theirs = np.array(random)[:, RANDOM_BUDGETS.index(budget)]
        needed = np.interp(ours.mean(), best_so_far, sizes, left=-1, right=np.inf)
        matched = (
            f"under {sizes[0]}"
            if needed < 0
            else f"over {sizes[-1]}"
            if needed > sizes[-1]
            else f"{needed:.0f}"
        )
        table.append(
            [name, budget, _estimate(ours), _estimate(theirs), _estimate(ours - theirs, "+"), matched]
        )
    return table


def time_an_ask(labels: int, rows: int = 100_000, columns: int = 100) -> list[object]:
    """A tell and an ask, beside a fit to the same labels and a prediction for every row. Medians of 11."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(rows, columns))
    answers = generator.random(rows) < expit(features @ generator.normal(0, 0.3, columns))
    ranker, known, seconds = FeatureRanker(features), np.arange(labels), []
    for _ in range(11):
        times = [time.process_time()]
        ranker.tell(known, answers[known])
        asked = ranker.ask(1)
        times.append(time.process_time())
        LogisticRegression().fit(features[known], answers[known]).predict_proba(features)
        seconds.append(np.diff([*times, time.process_time()]))
        known = np.append(known, asked)
    ours, theirs = 1000 * np.median(seconds, axis=0)
    return [labels, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=",".join(DATA), help="default: %(default)s")
    parser.add_argument("--splits", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=1, help="labels in each ask")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.splits)
    with threadpool_limits(1):
        tables = [compare(name, seeds, options.batch) for name in options.data.split(",")]
        header = [
            "data",
            "labels",
            "held-out AUC",
            "with random labels",
            "gain",
            "random labels that match it",
        ]
        print_table(header, list(itertools.chain(*tables)))
        print("\nAn ask on 100,000 rows of 100 features, on one thread:")
        print_table(["labels", "ms", "scikit-learn: ms", "ratio"], [time_an_ask(n) for n in (50, 200, 1000)])


if __name__ == "__main__":
    main()

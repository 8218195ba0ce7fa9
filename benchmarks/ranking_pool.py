"""Rank the breast cancer data as a pool, and with replacement: python -m benchmarks.ranking_pool

It also checks the pool's certificate at every round, and compares cells with a model on a small budget.
"""

import argparse

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from safebo.bandit import Cells, PoolRanker, Ranker, regret
from safebo.cli._shared import print_table

DELTA, BUDGET, PILOT = 0.01, 100_000, 30

_DATA = load_breast_cancer()
FEATURES, MALIGNANT = StandardScaler().fit_transform(_DATA.data), _DATA.target == 0
ROWS = len(MALIGNANT)


def model_score(labelled: np.ndarray) -> np.ndarray:
    """Every row's score under a logistic regression on some of them."""
    return LogisticRegression().fit(FEATURES[labelled], MALIGNANT[labelled]).decision_function(FEATURES)


def pilot_rows(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(ROWS)[:PILOT]


def run_pool(rows: np.ndarray, cells: Cells, epsilon: float, seed: int, in_hand: np.ndarray) -> list[float]:
    """Labels, whether it certified, whether C always held, rows asked for twice, and C on the spent pool."""
    ranker, asked, holds = PoolRanker(rows, cells, epsilon, DELTA, seed=seed), in_hand.tolist(), True
    rates = np.bincount(cells.assign(rows), MALIGNANT) / cells.sizes
    ranker.tell(in_hand, MALIGNANT[in_hand])
    while not ranker.done:
        batch = ranker.ask()
        ranker.tell(batch, MALIGNANT[batch])
        asked += batch.tolist()
        if ranker.certificate < 1:  # No regret exceeds 1.
            holds &= regret(ranker.scores, rates, cells.weights) <= ranker.certificate + 1e-12
    outcome = [ranker.labels, ranker.certified, holds, len(asked) - len(set(asked))]
    ranker.tell(np.arange(ROWS), MALIGNANT)
    return [*outcome, ranker.certificate]


def run_replacing(
    rows: np.ndarray, cells: Cells, epsilon: float, seed: int, in_hand: np.ndarray
) -> list[float]:
    """Draws, the distinct rows that needed a label, and whether it certified."""
    ranker, generator = Ranker(cells, epsilon, DELTA, budget=BUDGET, seed=seed), np.random.default_rng(seed)
    cell_of, seen = cells.assign(rows), np.isin(np.arange(ROWS), in_hand)
    while not ranker.done:
        drawn = cells.draw(rows, ranker.ask(), generator)
        ranker.tell_labels(cell_of[drawn], MALIGNANT[drawn])
        seen[drawn] = True
    return [ranker.labels, seen.sum(), ranker.certified]


def compare(name: str, count: int, epsilon: float, seeds: int, uses_pilot: bool) -> list[str]:
    pooled, replacing = [], []
    for seed in range(seeds):
        in_hand = pilot_rows(seed) if uses_pilot else np.empty(0, int)
        rows = model_score(in_hand) if uses_pilot else FEATURES
        setting = (rows, Cells(rows, count), epsilon, seed, in_hand)
        pooled.append(run_pool(*setting))
        if seed < max(seeds // 10, 1):  # These runs are long, and vary little.
            replacing.append(run_replacing(*setting))
    labels, certified, held, repeats, spent = np.transpose(pooled)
    draws, distinct, finished = np.transpose(replacing)
    pool = [f"{labels.mean():.0f}", f"{certified.sum():.0f}/{seeds}", f"{held.sum():.0f}/{seeds}"]
    other = [f"{draws.mean():,.0f}", f"{distinct.mean():.0f}", f"{finished.sum():.0f}/{len(draws)}"]
    return [f"{count} {name}", f"{epsilon:g}", *pool, f"{repeats.sum():.0f}", f"{spent.max():g}", *other]


def held_out_auc(seed: int, labels: int = 100) -> list[float]:
    """On a third of the rows, after `labels` labels among the others."""
    order = np.random.default_rng(seed).permutation(ROWS)
    pool, held_out = order[: 2 * ROWS // 3], order[2 * ROWS // 3 :]

    def ranked(rows: np.ndarray, in_hand: int) -> np.ndarray:
        ranker = PoolRanker(rows[pool], 16, budget=labels, seed=seed)
        ranker.tell(np.arange(in_hand), MALIGNANT[pool[:in_hand]])
        while not ranker.done:
            batch = ranker.ask()
            ranker.tell(batch, MALIGNANT[pool[batch]])
        return ranker.score(rows)

    scores = ranked(FEATURES, 0), ranked(model_score(pool[:PILOT]), PILOT), model_score(pool[:labels])
    return [roc_auc_score(MALIGNANT[held_out], each[held_out]) for each in scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = parser.parse_args().seeds
    settings = [("score bands", 4, 0.1), ("score bands", 8, 0.05), ("boxes of features", 16, 0.05)]
    header = ["cells", "ε", "pool: labels", "certified", "always held", "asked twice", "C when spent"]
    print_table(
        [*header, "replacing: draws", "distinct rows", "certified"],
        [compare(name, count, epsilon, seeds, "score" in name) for name, count, epsilon in settings],
    )
    areas = np.array([held_out_auc(seed) for seed in range(max(seeds // 4, 2))])
    names = ("16 boxes of features", f"16 bands of a model of {PILOT} labels", "logistic regression")
    print(f"\nHeld-out AUC after 100 labels, over {len(areas)} splits:")
    for name, column in zip(names, areas.T, strict=True):
        print(f"  {name}: {column.mean():.3f} ± {column.std(ddof=1) / np.sqrt(len(column)):.3f}")


if __name__ == "__main__":
    main()

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import entropy

from safebo import select


def blobs(sizes):
    """Tight clusters far apart, and each row's cluster."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return 100 * np.eye(6)[labels] + np.random.default_rng(0).standard_normal((len(labels), 6)), labels


@pytest.mark.parametrize(
    "rule", ["cosine", "information-density", "max-entropy", "least-confidence", "min-margin"]
)
def test_scored_baselines_match_scipy(case, probabilities, rule):
    pool, targets = case()
    cosine, ordered = 1 - cdist(pool, targets, "cosine").mean(axis=1), np.sort(probabilities)
    scores = {
        "cosine": cosine,
        "information-density": cosine * entropy(probabilities, axis=1),
        "max-entropy": entropy(probabilities, axis=1),
        "least-confidence": 1 - ordered[:, -1],
        "min-margin": 1 - ordered[:, -1] + ordered[:, -2],
    }[rule]
    order = np.argsort(-scores)
    selection = select(pool, targets, 10, rule, probabilities=probabilities, chosen=order[:1])
    assert selection.indices.tolist() == order[1:11].tolist()
    np.testing.assert_allclose(selection.gains, scores[order[1:11]])


@pytest.mark.parametrize("chosen", [[], [3, 8]])
def test_max_distance_is_farthest_first(case, chosen):
    pool, _ = case()
    seen = list(chosen)
    selection = select(pool, k=10, rule="max-distance", chosen=chosen)
    for index, gain in zip(selection.indices, selection.gains, strict=True):
        distances = cdist(pool, pool[seen] if seen else np.zeros((1, 6))).min(axis=1)
        assert (index, gain) == (distances.argmax(), pytest.approx(distances.max()))
        seen.append(index)


@pytest.mark.parametrize(("rule", "expected"), [("kmeans++", [0, 1, 4, 9]), ("random", [0, 1, 1, 1])])
def test_random_rules_draw_with_the_right_odds(rule, expected):
    pool = np.array([[5.0], [6.0], [7.0], [8.0]])
    draws = [select(pool, k=1, rule=rule, chosen=[0], seed=seed).indices[0] for seed in range(600)]
    np.testing.assert_allclose(np.bincount(draws) / 600, np.divide(expected, sum(expected)), atol=0.05)


def test_typiclust_takes_the_densest_row_of_the_largest_uncovered_clusters():
    pool, labels = blobs([8, 20, 12])
    selection = select(pool, k=3, rule="typiclust")
    assert labels[selection.indices].tolist() == [1, 2, 0]
    for index, gain in zip(selection.indices, selection.gains, strict=True):
        members = np.flatnonzero(labels == labels[index])
        nearest = np.sort(cdist(pool[members], pool[members]))[:, 1 : len(members) // 2 + 1].mean(axis=1)
        assert (index, gain) == (members[nearest.argmin()], pytest.approx(1 / nearest.min()))
    assert labels[select(pool, k=2, rule="typiclust", chosen=[10]).indices].tolist() == [2, 0]


@pytest.mark.parametrize("chosen", [[], [3, 8]])
def test_probcover_is_greedy_maximum_coverage(case, chosen):
    pool, _ = case()
    balls, seen = cdist(pool, pool) < 2.2, list(chosen)
    selection = select(pool, k=12, rule="probcover", radius=2.2, chosen=chosen)
    for index, gain in zip(selection.indices, selection.gains, strict=True):
        counts = (balls & ~balls[seen].any(axis=0)).sum(axis=1)
        counts[seen] = -1
        assert (index, gain) == (counts.argmax(), counts.max())
        seen.append(index)


def test_probcover_finds_a_radius_that_keeps_classes_apart():
    pool, labels = blobs([8, 20, 12])
    selection = select(pool, k=3, rule="probcover", probabilities=np.full((40, 3), 1 / 3))
    assert labels[selection.indices].tolist() == [1, 2, 0]
    np.testing.assert_allclose(selection.gains, [20, 12, 8], atol=2)  # 5% of the balls may reach over.

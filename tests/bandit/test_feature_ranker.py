"""The FeatureRanker, against scikit-learn and against formulas written out in full."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from safebo import InputError, StorageError
from safebo.bandit import FeatureRanker, PoolRanker, logistic, queries
from safebo.bandit.learning_curves import learning_curve, split

STORED = Path(__file__).with_name("feature-ranker-v1.npz")


def table(rows=300, seed=0):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(rows, 4))
    return features, generator.random(rows) < expit(features @ [3, -2, 1, 0])


def played(features, labels, rounds=6, at_most=5):
    ranker = FeatureRanker(features, seed=3)
    for _ in range(rounds):
        rows = ranker.ask(at_most)
        ranker.tell(rows, labels[rows])
    return ranker


@pytest.mark.parametrize("count", [12, 300])
def test_the_fit_is_scikit_learns_under_the_same_prior(count):
    features, labels = table(count)
    rows = logistic.Scaling.of(features)(features)
    mean, precision = logistic.fit(rows, labels)
    chance = expit(rows @ mean)
    prior = np.diag(precision - (rows.T * chance * (1 - chance)) @ rows)
    assert_allclose(prior[-1], 0.1, atol=0.05)
    # Its weights all have the prior N(0, 1), so the columns take the prior's scale.
    theirs = LogisticRegression(fit_intercept=False, tol=1e-10).fit(rows / np.sqrt(prior), labels)
    assert_allclose(mean, theirs.coef_[0] / np.sqrt(prior), rtol=0.05, atol=0.05)


def test_a_batch_is_what_conditioning_afresh_for_each_pick_gives():
    features, labels = table()
    rows = logistic.Scaling.of(features)(features)
    posterior, fresh = logistic.fit(rows[:20], labels[:20]), np.arange(300) >= 20
    picks = queries.choose(rows, posterior, fresh, 12, np.random.default_rng(0))
    log_odds = rows @ posterior.mean
    doubt = expit(log_odds) * expit(-log_odds)
    first = np.linalg.inv(posterior.precision)
    sensitivity = queries._sensitivity(rows, log_odds, doubt + 1e-12, first, np.random.default_rng(0))
    for turn, pick in enumerate(picks):
        before = posterior.expecting(rows[picks[:turn]])
        if turn % 2:
            worth = -np.array(
                [np.trace(sensitivity @ np.linalg.inv(before.expecting(row[None]).precision)) for row in rows]
            )
        else:
            variance = np.diag(rows @ np.linalg.inv(before.precision) @ rows.T)
            worth = -np.abs(expit(log_odds / np.sqrt(1 + np.pi * variance / 8)) - 0.5)
        assert pick == np.argmax(np.where(fresh, worth, -np.inf))
        fresh[pick] = False


def test_chosen_labels_rank_the_breast_cancer_data_better_than_random_ones():
    features, benign = load_breast_cancer(return_X_y=True)
    areas = []
    for seed in range(6):
        parts = split(benign == 0, seed)
        assert sorted(np.concatenate(parts)) == list(range(len(benign)))
        pool, held_out = ((features[rows], benign[rows] == 0) for rows in parts)
        areas.append([learning_curve(name, pool, held_out, [40], seed)[0] for name in ("features", "random")])
    chosen, random = np.mean(areas, axis=0)
    assert chosen > max(random, 0.985)


def test_a_large_pool_is_ranked_from_a_sample_of_candidates():
    features, labels = table(20_000)
    assert roc_auc_score(labels, played(features, labels, 12).scores) > 0.9


def test_units_constant_columns_and_empty_columns_change_nothing():
    features, labels = table()
    other = np.column_stack([features * [1e-200, 1e200, 1, 7] + [0, 0, 1e3, -5], [0.1] * 300, [np.nan] * 300])
    assert_allclose(played(other, labels).score(other), played(features, labels).scores, atol=1e-6)


def test_missing_and_wild_values_spoil_only_their_own_rows():
    features, labels = table()
    messy = features.copy()
    messy[::10, 1], messy[5, 0] = np.nan, 1e30
    ranker = played(pd.DataFrame(messy), labels)
    assert roc_auc_score(labels, ranker.score(features)) > 0.9
    assert ranker.score([[0, None, 0, 0]]) == pytest.approx(
        ranker.score([[0, np.nanmean(messy[:, 1]), 0, 0]]), abs=0.05
    )
    assert (np.diff(ranker.score([[far, 0, 0, 0] for far in (-1e9, -9, 0, 4, 5, 1e9)])) > 0).all()


def test_with_one_class_it_goes_on_asking_and_says_why_it_has_no_order():
    ranker = FeatureRanker(np.arange(50.0))
    with pytest.raises(InputError, match="no label yet"):
        ranker.score([1.0])
    ranker.tell(np.arange(20), np.zeros(20))
    with pytest.raises(InputError, match="every label so far is 0"):
        ranker.score([1.0])
    assert ranker.ask(5).min() >= 20
    ranker.tell(49, 1)
    assert_array_equal(ranker.ranking, np.arange(50)[::-1])


@pytest.mark.parametrize("seed", range(5))
def test_every_row_is_asked_for_once_however_asks_tells_and_pauses_mix(seed, tmp_path):
    generator, (features, labels), asked = np.random.default_rng(seed), table(40, seed), []
    ranker = FeatureRanker(np.round(features).astype(np.float32), seed=2**70 + seed)
    while len(asked) < 40:
        ranker.save(tmp_path / "ranker")
        twin, size = FeatureRanker.load(tmp_path / "ranker"), generator.choice([None, 1, 7])
        asked += (rows := ranker.ask(size)).tolist()
        assert_array_equal(twin.ask(size), rows)
        told = generator.permutation(ranker.pending)[: generator.integers(len(ranker.pending))]
        ranker.tell(told, labels[told])
    assert sorted(asked) == list(range(40))
    with pytest.raises(InputError, match="waiting for the labels"):
        ranker.ask()
    ranker.tell(ranker.pending, labels[ranker.pending])
    assert (ranker.done, ranker.labels, len(ranker.ask())) == (True, 40, 0)


def test_its_scores_feed_a_pool_ranker():
    features, labels = table()
    certifier = PoolRanker(played(features, labels).scores, cells=3, epsilon=0.2)
    while not certifier.done:
        certifier.tell(rows := certifier.ask(), labels[rows])
    assert certifier.certified
    assert_array_equal(certifier.ranking, [2, 1, 0])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([[1, np.inf], [2, 3]], r"features\[0, 1\] is infinite"),
        ([["a", 1], ["b", 2]], "table of numbers"),
        (pd.DataFrame({"kind": ["a", "b"], "size": [1, 2]}), "table of numbers"),
        ([[1, 2], [3]], "table of numbers"),
        (np.ones((5, 2)), "No column"),
        ([], "No column"),
        (np.ones((2, 2, 2)), "has shape"),
        (np.eye(2, 5000), "the limit is 4,096"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(InputError, match=message):
        FeatureRanker(features)


def test_a_mistake_loses_no_label_and_later_edits_to_the_table_do_not_reach_it(tmp_path):
    features, labels = table()
    ranker = played(features, labels)
    ranker.tell(0, labels[0])
    scores, features[:] = ranker.scores, 0
    for rows, told in [
        ([1, 0], [1, not labels[0]]),
        ([1, 300], [1, 1]),
        ([1, 2], [1, 2]),
        ([1, 2], [1, np.nan]),
    ]:
        with pytest.raises(InputError):
            ranker.tell(rows, told)
    with pytest.raises(InputError, match=r"\(rows, 4\)"):
        ranker.score(np.ones(4))
    ranker.save(tmp_path / "ranker")
    assert_array_equal(FeatureRanker.load(tmp_path / "ranker").scores, scores)


def test_the_stored_example_opens_whole():
    ranker = FeatureRanker.load(STORED)
    assert (ranker.labels, ranker.pending.tolist(), ranker.ranking.tolist()) == (3, [3], [4, 3, 2, 1, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade safebo"),
        ({"format": "other"}, "not a whole saved"),
        ({"labels": [0, 1]}, "damaged"),
        ({"pending": [9]}, "damaged"),
        ({"features": np.array([None] * 5)}, "not a whole saved"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(change, message, tmp_path):
    with np.load(STORED) as stored:
        np.savez(tmp_path / "ranker.npz", **{**stored, **change})
    with pytest.raises(StorageError, match=message):
        FeatureRanker.load(tmp_path / "ranker.npz")


def test_a_cut_or_missing_file_is_refused(tmp_path):
    with pytest.raises(StorageError, match="Cannot read"):
        FeatureRanker.load(tmp_path / "ranker")
    for size in (0, 100, 1000):
        (tmp_path / "ranker").write_bytes(STORED.read_bytes()[:size])
        with pytest.raises(StorageError, match="not a whole saved"):
            FeatureRanker.load(tmp_path / "ranker")

"""Rankers here have 6 cells, so that each stage compiles once."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import load_breast_cancer

from safebo import InputError
from safebo.bandit import METHODS, Cells, Ranker, ask, auc, certificate, init, regret, roc_curve, tell
from safebo.errors import StorageError

RATES = np.array([0.3, 0.8, 0.05, 0.6, 0.15, 0.45])
ONES = np.ones(6, int)
FIXTURE = Path(__file__).with_name("ranker-v1.json")


def label(ranker, rates=RATES, rounds=2000, at_most=None, seed=0):
    generator = np.random.default_rng(seed)
    for _ in range(rounds):
        if ranker.done:
            break
        counts = ranker.ask(at_most)
        ranker.tell(counts, positives=generator.binomial(counts, rates))
    return ranker


def saved(ranker, folder):
    ranker.save(folder / "ranker.json")
    return (folder / "ranker.json").read_text()


@pytest.mark.parametrize("method", ["certified", "active-rank", "active-rank-proof"])
def test_the_loop_ends_with_the_true_order(method):
    ranker = label(Ranker(cells=6, epsilon=0.05, delta=0.01, method=method))
    assert (ranker.status, ranker.certified, ranker.crossed) == ("finished", True, False)
    np.testing.assert_array_equal(ranker.ranking, np.argsort(-RATES))
    assert not ranker.ask().any()
    assert f"Finished after {ranker.labels:,} labels" in ranker.message


def test_the_certificate_holds_at_every_interruption_with_unequal_weights():
    weights = [5, 1, 20, 2, 9, 3]
    ranker = Ranker(6, weights=weights)
    assert (ranker.certificate, ranker.labels, list(ranker.ask())) == (1, 0, [1] * 6)
    while not ranker.done:
        before = ranker.interval
        now = label(ranker, rounds=1, seed=ranker.labels).interval
        assert (before.lower <= now.lower).all()
        assert (now.upper <= before.upper).all()
        assert regret(ranker.scores, RATES, weights) <= ranker.certificate
        assert ranker.certificate == pytest.approx(
            certificate(now.lower, now.upper, weights, ranker.ranking).bound
        )


def test_certified_asks_a_tenth_more_of_exactly_the_contributing_cells():
    ranker, spared = label(Ranker(6), rounds=1), 0
    while not ranker.done:
        order, interval = ranker.ranking, ranker.interval
        assert (np.diff(interval.midpoint[order]) <= 0).all()
        lower, upper = interval.lower[order], interval.upper[order]
        _, _, risks, thresholds = certificate(lower, upper)
        contributes = np.zeros(6, bool)
        for cut in np.flatnonzero(risks > 0.05 * lower.mean()):
            contributes |= np.where(np.arange(6) <= cut, lower <= thresholds[cut], upper >= thresholds[cut])
        np.testing.assert_array_equal(
            ranker.ask()[order], contributes * np.maximum(1, ranker.counts[order] // 10)
        )
        spared += (~contributes).sum()
        label(ranker, rounds=1, seed=ranker.labels)
    assert spared > 0


def test_labels_in_hand_count_and_can_be_enough():
    ranker = Ranker(6)
    ranker.tell([1000, 0, 1000, 1000, 0, 1000], [300, 0, 50, 600, 0, 450])
    assert list(ranker.ask()) == [0, 1, 0, 0, 1, 0]
    assert np.isnan(ranker.rates[1])
    ranker.tell(ONES * 10**10, np.round(RATES * 10**10))
    assert (ranker.status, ranker.labels) == ("finished", 6 * 10**10 + 4000)


@pytest.mark.parametrize("method", ["certified", "active-rank"])
def test_tiny_batches_starve_no_cell(method):
    ranker = label(Ranker(6, method=method), rounds=90, at_most=1)
    assert ranker.labels == 90
    assert ranker.counts.min() >= 8


def test_asking_and_empty_batches_change_nothing(tmp_path):
    ranker = label(Ranker(6, method="active-rank"), rounds=45)
    before, wanted = saved(ranker, tmp_path), ranker.ask()
    for array in (ranker.ask(), ranker.ranking, ranker.counts, ranker.weights, ranker.interval.lower):
        array[:] = 0
    ranker.tell(0 * ONES, 0 * ONES)
    ranker.tell_labels([], [])
    assert saved(ranker, tmp_path) == before
    assert ranker.ask(7).sum() == 7
    assert (ranker.ask(7) <= wanted).all()


def test_a_budget_is_spent_exactly_and_can_be_raised():
    ranker = label(Ranker(6, budget=101))
    assert (ranker.status, ranker.labels, ranker.certified) == ("budget", 101, False)
    assert "Raise ranker.budget" in ranker.message
    early = label(Ranker(6, budget=6), [1, 1, 1, 0, 0, 0])
    assert "Raise ranker.budget" in early.message  # One positive each does not make cells pure.
    ranker.budget = 1e6
    assert label(ranker).certified


def test_cells_are_not_asked_for_more_than_they_have():
    available = [30, 30, 0, 30, 30, 100]
    ranker = label(Ranker(6, available=available))
    assert ranker.status == "exhausted"
    np.testing.assert_array_equal(ranker.counts, available)


def test_active_rank_wastes_no_labels_once_an_active_cell_runs_out():
    ranker = label(Ranker(6, method="active-rank", available=[5, *[10**6] * 5]))
    assert (ranker.status, ranker.counts.max()) == ("exhausted", 6)


@pytest.mark.parametrize("method", ["certified", "active-rank"])
def test_all_zero_rates_end_at_the_budget_with_a_plain_message(method):
    ranker = label(Ranker(6, method=method), np.zeros(6))
    assert (ranker.status, ranker.labels, ranker.certificate) == ("budget", 10**9, 1)
    assert "Every label was negative" in ranker.message


def test_two_rates_of_one_end_at_the_budget_and_one_does_not():
    assert "2 cells gave only positives" in label(Ranker(6, budget=1e5), [1, 1, 0.6, 0.4, 0.2, 0]).message
    assert label(Ranker(6, budget=1e5), [1, 0.8, 0.6, 0.4, 0.2, 0]).certified


def test_drifting_rates_are_flagged():
    ranker = Ranker(6)
    ranker.tell(1000 * ONES, 100 * ONES)
    ranker.tell(1000 * ONES, 900 * ONES)
    assert ranker.crossed
    assert "contradicted" in ranker.message
    assert ranker.interval.contains(0.5).all()
    ranker.tell(ONES * 10**8, np.round(RATES * 10**8))
    assert (ranker.certificate <= 0.05, ranker.certified) == (True, False)


def test_ties_are_broken_by_the_seed():
    assert len({tuple(Ranker(6, seed=seed).ranking) for seed in (0, 0, 1, 2)}) == 3


def test_results_are_float64_when_jax_is_not():
    expected = label(Ranker(6), rounds=40)
    with jax.enable_x64(False):
        assert label(Ranker(6), rounds=40).certificate == expected.certificate < 1


def test_the_pure_functions_agree_with_the_ranker():
    method, ranker, positives = METHODS["certified"], Ranker(6), np.round(RATES * 100)
    request = ask(method, tell(method, init(6), 100.0 * ONES, positives))
    ranker.tell(100 * ONES, positives)
    np.testing.assert_array_equal(request.counts, ranker.ask())
    assert jax.eval_shape(jax.jit(ask), method, init(6)).counts.shape == (6,)


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("tell", (ONES, 2 * ONES), "2 positives among 1 labels"),
        ("tell", (-ONES, 0 * ONES), r"counts\[0\] is -1"),
        ("tell", (ONES, -ONES), r"positives\[0\] is -1"),
        ("tell", (ONES, RATES), "whole numbers"),
        ("tell", (ONES, ONES * np.nan), "NaN"),
        ("tell", (ONES[:5], ONES[:5]), "each of the 6 cells"),
        ("tell", (ONES, None), "numeric"),
        ("tell", (ONES * 2**52, ONES), r"2\*\*53"),
        ("tell_labels", ([0, 6], [1, 1]), "no cell 6"),
        ("tell_labels", ([0, 1], [1, -1]), "label is -1"),
        ("tell_labels", ([0, 1], [1]), "one cell a label"),
        ("ask", (0,), "at_most"),
        ("score", ([[1.0]],), "knows no features"),
    ],
)
def test_bad_calls_are_refused_and_change_nothing(tmp_path, call, arguments, message):
    ranker = label(Ranker(6), rounds=2)
    before = saved(ranker, tmp_path)
    with pytest.raises(InputError, match=message):
        getattr(ranker, call)(*arguments)
    assert saved(ranker, tmp_path) == before


@pytest.mark.parametrize(
    "settings",
    [
        *({name: value} for name in ("epsilon", "delta") for value in (0, 1, np.nan, "0.1")),
        *({"weights": [1, 1, 1, 1, *tail]} for tail in ([1], [1, 0], [1, -1], [1, np.inf])),
        *({"budget": value} for value in (0, 2.5, np.inf, 10**30)),
        *({"cells": value} for value in (0, 2.5, [1, 2])),
        {"method": "fastest"},
        {"method": METHODS["passive"]},
        {"available": -ONES},
        {"seed": -1},
    ],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Ranker(**{"cells": 6} | settings)


@pytest.mark.parametrize("method", ["certified", "active-rank"])
def test_a_resumed_ranker_goes_on_exactly_as_the_original(tmp_path, method):
    original = label(Ranker(6, weights=RATES, method=method, available=ONES * 10**6, seed=3), rounds=50)
    original.save(tmp_path / "paused.json")
    resumed = Ranker.load(tmp_path / "paused.json")
    assert not resumed.done
    assert saved(label(resumed), tmp_path) == saved(label(original), tmp_path)


def test_the_stored_example_of_version_1_opens_whole(tmp_path):
    ranker = Ranker.load(FIXTURE)
    assert (ranker.method, ranker.epsilon, ranker.delta, ranker.budget) == ("certified", 0.1, 0.05, 5000)
    assert (ranker.labels, list(ranker.ranking)) == (900, [1, 3, 5, 0, 4, 2])
    assert ranker.certificate == pytest.approx(0.237869, abs=1e-6)
    np.testing.assert_allclose(ranker.score([[0, 0], [19, 6]]), [3 / 6, 4 / 6])
    assert json.loads(saved(ranker, tmp_path)) == json.loads(FIXTURE.read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade safebo"),
        ({"format": "other"}, "not a whole saved Ranker"),
        ({"positives": [999] * 6}, "damaged"),
        ({"lower": [1] * 6}, "damaged"),
        ({"tie_break": [0] * 6}, "damaged"),
        ({"method": None}, "damaged"),
        ({"cells": {"features": 2}}, "damaged"),
        ({"cells": {"features": 2, "splits": [[3, 0, 0.5, 1]], "sizes": [1, 1]}}, "damaged"),
    ],
)
def test_wrong_files_are_refused(tmp_path, change, message):
    (tmp_path / "wrong.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(StorageError, match=message):
        Ranker.load(tmp_path / "wrong.json")


def test_missing_and_truncated_files(tmp_path):
    (tmp_path / "cut.json").write_text(FIXTURE.read_text()[:200])
    with pytest.raises(StorageError, match="not a whole saved Ranker"):
        Ranker.load(tmp_path / "cut.json")
    with pytest.raises(StorageError, match="Cannot read"):
        Ranker.load(tmp_path / "absent.json")
    with pytest.raises(StorageError, match="Cannot write"):
        Ranker(6).save(tmp_path / "absent/ranker.json")


def test_breast_cancer_labels_give_scikit_learns_roc():
    features, benign = load_breast_cancer(return_X_y=True)
    rows, malignant = features[:, [20, 27]], 1 - benign
    cells, generator = Cells(rows, 6), np.random.default_rng(0)
    ranker, cell_of = Ranker(cells, budget=3000), cells.assign(rows)
    while not ranker.done:
        drawn = cells.draw(rows, ranker.ask(), generator)
        ranker.tell_labels(cell_of[drawn], malignant[drawn])
    truth = ranker.scores, np.bincount(cell_of, malignant) / cells.sizes, cells.weights
    expected = metrics.roc_curve(malignant, ranker.score(rows), drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(*truth), expected, atol=1e-12)
    np.testing.assert_allclose(ranker.roc_curve(), expected, atol=0.1)
    assert auc(*truth) == pytest.approx(metrics.roc_auc_score(malignant, ranker.score(rows)))
    assert auc(*truth) > 0.95
    assert regret(*truth) <= ranker.certificate

import json
from fractions import Fraction
from math import comb
from pathlib import Path

import numpy as np
import pytest

from safebo import InputError, StorageError
from safebo.bandit import Cells, PoolRanker, Ranker, regret
from safebo.confidence import pool_interval

ROWS = np.arange(240.0)
CELL = np.arange(240) // 40


def labels_at(rates):
    """Each cell's positives come first, so that the order of the table would be a biased sample."""
    return np.arange(240) % 40 < 40 * np.repeat(rates, 40)


MIXED = labels_at([0.3, 0.8, 0.05, 0.6, 0.15, 0.45])


def true_regret(ranker, labels):
    return regret(ranker.scores, np.bincount(CELL, labels) / 40)


@pytest.mark.parametrize(("size", "delta"), [(1, 0.5), (7, 0.9), (30, 0.013)])
def test_the_interval_is_the_definitions_in_exact_arithmetic(size, delta):
    for count in range(size + 1):
        for found in range(count + 1):
            likelihoods = [
                comb(total, found) * comb(size - total, count - found) for total in range(size + 1)
            ]
            posteriors = [Fraction(each, sum(likelihoods)) for each in likelihoods]
            kept = [total for total, each in enumerate(posteriors) if each * (size + 1) > Fraction(delta)]
            interval = pool_interval(found, count, size, delta)
            assert (interval.lower, interval.upper) == (kept[0] / size, kept[-1] / size)


def test_the_intervals_hold_at_all_times_with_the_stated_chance():
    draws = np.random.default_rng(0).permuted(np.tile(np.arange(60) < 21, (1000, 1)), axis=1)
    interval = pool_interval(draws.cumsum(axis=1), np.arange(1, 61), 60, 0.2)
    assert 0.02 < (~interval.contains(21 / 60)).any(axis=1).mean() <= 0.2


def test_no_row_is_asked_for_twice_and_the_certificate_holds_at_all_times():
    failures = 0
    for seed in range(30):
        ranker, asked, holds = PoolRanker(ROWS, 6, 0.2, 0.1, seed=seed), [], True
        ranker.tell(np.flatnonzero(MIXED)[:60], np.ones(60))  # Labels in hand, and badly biased.
        in_hand = ranker.labels
        while not ranker.done:
            rows = ranker.ask()
            ranker.tell(rows, MIXED[rows])
            asked += rows.tolist()
            holds &= ranker.certificate == 1 or true_regret(ranker, MIXED) <= ranker.certificate + 1e-12
        assert len(set(asked)) == len(asked) == ranker.labels - in_hand
        assert ranker.status == "finished"
        assert ranker.labels < len(ROWS)
        failures += not holds
    assert failures <= 0.1 * 30


@pytest.mark.parametrize("method", ["certified", "passive", "naive"])
@pytest.mark.parametrize(
    "rates", [[0.3, 0.8, 0.05, 0.6, 0.15, 0.45], [1, 0, 1, 0.5, 1, 0], [0.35] * 6, [0] * 6, [1] * 6]
)
def test_the_certificate_reaches_zero(rates, method):
    ranker, labels = PoolRanker(ROWS, 6, 1e-9, method=method), labels_at(rates)
    while not ranker.done:
        rows = ranker.ask()
        ranker.tell(rows, labels[rows])
        assert true_regret(ranker, labels) <= ranker.certificate + 1e-12
    assert ranker.certified
    ranker.tell(np.arange(240), labels)
    assert (ranker.certificate, ranker.labels, ranker.ask().size) == (0, 240, 0)
    np.testing.assert_array_equal(ranker.interval.lower, ranker.interval.upper)
    np.testing.assert_array_equal(ranker.score(ROWS), ranker.scores[CELL])


def test_labels_chosen_by_their_value_cannot_mislead_it():
    ranker = PoolRanker(ROWS, 6)
    ranker.tell(np.flatnonzero(MIXED), np.ones(MIXED.sum()))
    assert ranker.interval.contains(np.bincount(CELL, MIXED) / 40).all()
    assert not ranker.certified


def test_pending_rows_are_not_asked_for_again_and_count_against_the_budget():
    ranker = PoolRanker(ROWS, 6, budget=8)
    first, second = ranker.ask(at_most=4), ranker.ask()
    assert sorted(CELL[[*first, *second]]) == list(range(6))
    with pytest.raises(InputError, match="waiting for the labels of 6 rows"):
        ranker.ask()
    ranker.tell(second, MIXED[second])
    np.testing.assert_array_equal(ranker.pending, first)
    ranker.tell(first, MIXED[first])
    last = ranker.ask()
    ranker.tell(last, MIXED[last])
    assert (ranker.status, ranker.labels) == ("budget", 8)
    ranker.budget = 9
    assert len(ranker.ask()) == 1


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([5], [0], "Row 5 is told as both"),
        ([7, 7], [0, 1], "Row 7 is told as both"),
        *(([row], [1], "no row") for row in (-1, 240, 0.5)),
        ([1], [2], "A label is 2"),
        ([1], [np.nan], "NaN"),
        ([1, 2], [1], "shape"),
        (MIXED, MIXED, "mask"),
    ],
)
def test_bad_labels_change_nothing(rows, labels, message):
    ranker = PoolRanker(ROWS, 6)
    ranker.tell(5, 1)
    with pytest.raises(InputError, match=message):
        ranker.tell(rows, labels)
    assert ranker.labels == 1


def test_bad_settings():
    with pytest.raises(InputError, match="method for a pool"):
        PoolRanker(ROWS, method="active-rank")
    with pytest.raises(InputError, match="No row lies in cell 1"):
        PoolRanker(ROWS[:40], Cells(ROWS, 6))


def advance(ranker, rounds):
    for _ in range(rounds):
        rows = ranker.pending if ranker.pending.size else ranker.ask()
        ranker.tell(rows, MIXED[rows])


def test_saving_resumes_exactly_and_a_damaged_file_is_refused(tmp_path):
    ranker, path = PoolRanker(ROWS, 6, seed=3), tmp_path / "pool.json"
    advance(ranker, 12)
    ranker.ask()
    ranker.save(path)
    resumed = PoolRanker.load(path)
    for each in (ranker, resumed):
        advance(each, 8)
    assert (resumed.certificate, resumed.ask().tolist()) == (ranker.certificate, ranker.ask().tolist())
    with pytest.raises(StorageError, match="not a whole saved Ranker"):
        Ranker.load(path)
    content = json.loads(path.read_text())
    for name, value in (("queue", [0] * 240), ("labels", [1] * 240), ("sizes", [40] * 5)):
        path.write_text(json.dumps(content | {"pool": content["pool"] | {name: value}}))
        with pytest.raises(StorageError, match="damaged"):
            PoolRanker.load(path)


def test_a_stored_pool_ranker_of_format_1_opens_whole():
    ranker = PoolRanker.load(Path(__file__).with_name("pool-ranker-v1.json"))
    assert (ranker.labels, len(ranker.pending), ranker.epsilon) == (72, 6, 0.05)
    advance(ranker, 60)
    assert (ranker.certified, true_regret(ranker, MIXED) <= ranker.certificate) == (True, True)

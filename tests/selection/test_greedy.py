"""The rules that condition, against their definitions on a dense covariance matrix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safebo import InputError, select

TRANSDUCTIVE = ["vtl", "itl", "mm-itl", "ctl"]
CONDITIONED = [*TRANSDUCTIVE, "uncertainty", "undirected-itl", "undirected-vtl"]


def after(prior, seen, noise):
    gram = prior[np.ix_(seen, seen)] + noise**2 * np.eye(len(seen))
    return prior - prior[:, seen] @ np.linalg.solve(gram, prior[seen])


def dense_score(rule, now, x, a, noise):
    """What a reading at x does to the targets a, by conditioning on it and looking."""
    before, then = now[np.ix_(a, a)], after(now, [x], noise)[np.ix_(a, a)]
    blur = noise**2 * np.eye(len(a))
    if rule in ("vtl", "undirected-vtl"):
        return np.trace(before - then)
    if rule == "itl":
        return (np.linalg.slogdet(before + blur)[1] - np.linalg.slogdet(then + blur)[1]) / 2
    if rule == "mm-itl":
        return np.log(before.diagonal() / then.diagonal()).sum() / 2
    if rule == "ctl":
        return (now[a, x] / np.sqrt(before.diagonal() * now[x, x])).sum()
    return np.sqrt(now[x, x]) if rule == "uncertainty" else np.log(1 + now[x, x] / noise**2) / 2


def brute_force(pool, targets, k, rule, noise, chosen=(), conditioning=True):
    both = np.concatenate([pool, targets])
    a = list(range(len(pool)) if rule == "undirected-vtl" else range(len(pool), len(both)))
    picks, gains = [], []
    for _ in range(k):
        now = after(both @ both.T, [*chosen, *(picks if conditioning else [])], noise)
        scores = np.array([dense_score(rule, now, x, a, noise) for x in range(len(pool))])
        scores[[*chosen, *picks]] = -np.inf
        picks.append(int(np.argmax(scores >= scores.max() - 1e-9 * abs(scores.max()))))
        gains.append(scores.max())
    return picks, gains


def assert_same(selection, expected, tolerance=1e-6):
    assert selection.indices.tolist() == expected[0]
    np.testing.assert_allclose(selection.gains, expected[1], rtol=tolerance)


@pytest.mark.parametrize("rule", CONDITIONED)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), noise=st.sampled_from([0.1, 1.0, 5.0]), earlier=st.sampled_from([0, 2, 9]))
def test_picks_and_gains_equal_brute_force(rule, seed, noise, earlier):
    random = np.random.default_rng(seed)
    pool, targets = random.standard_normal((40, 6)), random.standard_normal((3, 6))
    chosen = random.choice(40, earlier, replace=False).tolist()
    selection = select(pool, targets, 8, rule, noise, chosen=chosen)
    assert_same(selection, brute_force(pool, targets, 8, rule, noise, chosen))


@pytest.mark.parametrize("rule", TRANSDUCTIVE)
@pytest.mark.parametrize(("width", "count"), [(6, 35), (90, 35)], ids=["more-targets-than-width", "wide"])
def test_many_targets_equal_brute_force(case, rule, width, count):
    pool, targets = case(width=width, targets=count)
    assert_same(select(pool, targets, 6, rule), brute_force(pool, targets, 6, rule, 1.0))


@pytest.mark.parametrize("rule", TRANSDUCTIVE)
def test_top_b_does_not_condition_within_the_batch(case, rule):
    pool, targets = case()
    selection = select(pool, targets, 8, f"{rule}-top-b", chosen=[4])
    assert_same(selection, brute_force(pool, targets, 8, rule, 1.0, [4], conditioning=False))


@pytest.mark.parametrize("rule", TRANSDUCTIVE)
def test_float32_state_makes_the_same_picks(case, rule):
    pool, targets = case()
    selection = select(pool, targets, 8, rule, dtype="float32")
    assert_same(selection, brute_force(pool, targets, 8, rule, 1.0), tolerance=1e-3)


@pytest.mark.parametrize("rule", TRANSDUCTIVE)
def test_a_long_batch_under_little_noise_does_not_drift(case, rule):
    pool, targets = case()
    assert_same(select(pool, targets, 40, rule, 0.01), brute_force(pool, targets, 40, rule, 0.01), 1e-3)


@pytest.mark.parametrize("rule", CONDITIONED)
def test_two_batches_equal_one(case, rule):
    pool, targets = case()
    first = select(pool, targets, 8, rule)
    second = select(pool, targets, 5, rule, chosen=first)
    assert [*first.indices, *second.indices] == select(pool, targets, 13, rule).indices.tolist()


def test_vtl_gains_add_up_to_the_variance_removed(case):
    pool, targets = case()
    selection = select(pool, targets, 10, noise_std=0.5)
    picks = pool[selection.indices]
    weights = np.linalg.inv(np.eye(6) + picks.T @ picks / 0.25)
    assert selection.gains.sum() == pytest.approx(np.trace(targets @ (np.eye(6) - weights) @ targets.T))


@pytest.mark.parametrize("rule", TRANSDUCTIVE)
def test_conditioning_alone_keeps_copies_from_filling_the_batch(case, rule):
    rows, targets = case(rows=8)
    pool = np.repeat(rows, 5, axis=0)
    selection = select(pool, targets, 5, rule, 0.1, allow_copies=True)
    assert_same(selection, brute_force(pool, targets, 5, rule, 0.1))
    assert len(set(selection.indices // 5)) >= 3
    assert len(set(select(pool, targets, 5, f"{rule}-top-b", 0.1).indices // 5)) == 1


@pytest.mark.parametrize("rule", CONDITIONED)
@pytest.mark.parametrize("noise", [0.1, 30.0])
def test_copies_and_zero_rows_wait_until_nothing_else_is_left(case, rule, noise):
    rows, targets = case(rows=8)
    pool = np.concatenate([np.zeros((8, 6)), np.repeat(rows, 4, axis=0)])
    selection = select(pool, np.concatenate([targets, np.zeros((2, 6))]), 40, rule, noise)
    scale = 2 if rule == "undirected-vtl" else 1  # Four copies of a target count as one of twice the length.
    expected = brute_force(rows, targets, 8, rule, noise)
    assert selection.indices[:8].tolist() == [8 + 4 * index for index in expected[0]]
    np.testing.assert_allclose(selection.gains[:8], scale**2 * np.array(expected[1]), rtol=1e-6)
    assert sorted(selection.indices) == list(range(40))
    assert np.isfinite(selection.gains).all()


def test_a_copy_of_an_earlier_batch_waits_too(case):
    pool, targets = case()
    first = 0
    pool[[first, 39]] = 3 * targets[0]
    pool[[first, 39], 0] = 0.0, -0.0
    assert 39 in select(pool, targets, 5, noise_std=30, chosen=[first], allow_copies=True).indices
    assert select(pool, targets, 39, noise_std=30, chosen=[first]).indices[-1] == 39


@pytest.mark.parametrize("rule", ["vtl", "vtl-top-b"])
def test_the_lowest_index_wins_a_near_tie(rule):
    pool = np.diag([0.5, 1, 1 + 1e-12, 1 + 2e-12, 1 + 1e-6])
    assert select(pool, np.ones((1, 5)), 1, rule).indices.tolist() == [4]
    assert select(pool, np.eye(5), 5, rule).indices.tolist() == [4, 1, 2, 3, 0]


@pytest.mark.parametrize(("scale", "noise", "dtype"), [(1e-9, 1.0, "float64"), (1.0, 1e4, "float32")])
def test_itl_keeps_its_digits_under_overwhelming_noise(case, scale, noise, dtype):
    pool, targets = (scale * rows for rows in case())
    limit = ((pool @ targets.T) ** 2).sum(axis=1) / noise**4 / 2
    expected = [index for index in np.argsort(-limit).tolist() if index != 4][:5]
    selection = select(pool, targets, 5, "itl", noise, chosen=[4], dtype=dtype)
    assert_same(selection, (expected, limit[expected]), tolerance=1e-3)


@pytest.mark.parametrize("rule", ["vtl", "vtl-top-b", "mm-itl", "undirected-vtl"])
def test_scores_that_underflow_are_not_taken_for_ties(case, rule):
    pool, targets = case()
    with pytest.raises(InputError, match="too small for float32"):
        select(1e-11 * pool, 1e-11 * targets, 5, rule, 1e-11, dtype="float32")

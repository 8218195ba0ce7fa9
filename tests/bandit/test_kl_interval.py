from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import rel_entr

from safebo import InputError
from safebo.confidence import AnytimeKLWidth, Evidence, Interval, LogKLWidth, Width, bernoulli_kl, kl_interval

interval_of = jax.jit(kl_interval)


def kl(mean, other):
    return rel_entr(mean, other) + rel_entr(1 - mean, 1 - other)


def cases(largest_count, size=400):
    generator = np.random.default_rng(0)
    count = np.floor(largest_count ** generator.random(size))
    ones = np.floor(count * generator.random(size) ** generator.choice([1, 8], size))
    mean = np.where(generator.random(size) < 0.5, ones, count - ones) / count
    return mean, count, 10 ** generator.uniform(-1, 1.5, size)


def test_worked_example():
    beta = AnytimeKLWidth(0.01)(Evidence(0, np.full(16, 100.0)))[0]
    interval = interval_of(0.3, 100.0, beta)
    assert isinstance(interval, Interval)
    assert (interval.lower, interval.upper) == pytest.approx((0.126709, 0.525204), abs=5e-7)


def test_bounds_match_a_root_finder():
    mean, count, beta = cases(1e7)
    interval = jax.device_get(interval_of(mean, count, beta))

    def root(m, level, edge):
        return edge if kl(m, edge) <= level else brentq(lambda q: kl(m, q) - level, m, edge, xtol=1e-15)

    for bounds, edge in ((interval.lower, 1e-300), (interval.upper, 1 - 1e-16)):
        expected = [root(m, level, edge) for m, level in zip(mean, beta / count, strict=True)]
        np.testing.assert_allclose(bounds, expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize(("dtype", "largest_count"), [(np.float64, 1e12), (np.float32, 1e6)])
def test_bounds_are_never_inside_the_exact_ones(dtype, largest_count):
    mean, count, beta = (array.astype(dtype) for array in cases(largest_count))
    interval = jax.device_get(interval_of(mean, count, beta))
    assert interval.lower.dtype == dtype
    with localcontext(prec=50):
        for row in zip(mean, count, beta, interval.lower, interval.upper, strict=True):
            m, n, b, lower, upper = (Decimal(float(value)) for value in row)
            assert 0 <= lower <= m <= upper <= 1
            for q in {lower, upper} - {0, 1}:
                assert n * sum(x * (x / y).ln() for x, y in ((m, q), (1 - m, 1 - q)) if x) >= b


def test_no_labels_and_pure_labels():
    interval = interval_of(np.array([np.nan, 0.0, 1.0]), np.array([0.0, 10.0, 10.0]), 3.0)
    np.testing.assert_allclose(interval.lower, [0, 0, np.exp(-0.3)])
    np.testing.assert_allclose(interval.upper, [1, 1 - np.exp(-0.3), 1])


def test_kl_matches_scipy_at_the_edges_too():
    mean, other = np.meshgrid([0, 1e-9, 0.3, 1], [0, 1e-20, 0.3, 0.9, 1])
    np.testing.assert_allclose(jax.jit(bernoulli_kl)(mean, other), kl(mean, other), rtol=1e-6, atol=1e-18)


def test_widths_follow_their_formulas():
    evidence = Evidence(3, jnp.full(16, 50.0))
    assert isinstance(AnytimeKLWidth(), Width)
    assert AnytimeKLWidth(0.01)(evidence)[0] == pytest.approx(np.log(2 * 16 * 50**0.5 / 0.01))
    assert LogKLWidth(0.01, scale=0.1)(evidence)[0] == pytest.approx(0.1 * np.log(50 / 0.01))
    assert LogKLWidth(0.01, 1, 2, 2)(evidence)[0] == pytest.approx(np.log(50**2 * 16**2 / 0.01))
    with pytest.raises(InputError, match="delta"):
        AnytimeKLWidth(1.0)


def test_anytime_intervals_cover_at_every_time_where_a_fixed_time_width_does_not():
    count = np.arange(1.0, 1001)
    means = np.cumsum(np.random.default_rng(0).random((300, 1000)) < 0.3, axis=1) / count
    anytime = np.asarray(AnytimeKLWidth(0.2)(Evidence(0, count[:, None])))[:, 0]
    excess = count * kl(means, 0.3)
    assert (excess > anytime).any(axis=1).mean() < 0.2 < (excess > np.log(2 / 0.2)).any(axis=1).mean()

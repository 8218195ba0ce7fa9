"""Priors that are factored once."""

import jax
import numpy as np
from numpy.testing import assert_array_equal

from safebo import Finite, Model, Optimizer, Prior
from safebo.gp.factor import factor_prior, sharing_factors
from safebo.gp.low_rank import FewReadingsPosterior
from safebo.information import first_best
from safebo.kernels import RBF
from tests.optimizer.problems import POINTS, init

KEY = jax.random.key(0)


def test_a_factored_prior_imagines_readings_beyond_its_capacity():
    def wide(belief, key):
        return belief.uncertainty

    def choices(capacity):
        optimizer = Optimizer(Finite(POINTS), Model([Prior(RBF(1.0), 0.1)]), wide, capacity=capacity)
        state = init(optimizer, None, POINTS[:1], np.zeros((1, 1)))
        batch = jax.jit(Optimizer.ask_batch, static_argnums=3)(optimizer, state, KEY, 20)[1]
        last = jax.jit(Optimizer.ask)(optimizer, state, KEY, pending=batch.point[:-1])[1]
        assert isinstance(state.belief.posteriors[0], FewReadingsPosterior)
        return [*batch.index.tolist(), int(last.index)]

    covariance, expected = np.asarray(RBF(1.0)(POINTS, POINTS)), [0]
    for _ in range(20):
        column = covariance[expected[-1]]
        covariance = covariance - np.outer(column, column) / (column[expected[-1]] + 0.01)
        expected.append(int(first_best(np.sqrt(covariance.diagonal()))))
    assert choices(capacity=1) == [*expected[1:], expected[-1]]


def test_only_equal_priors_share_a_factor_and_only_within_the_block():
    points = np.linspace(0, 10, 50)[:, None]
    with sharing_factors():
        assert factor_prior(RBF(1.0), points, max_rank=5) is None
        first = factor_prior(RBF(1.0), points)
        assert factor_prior(RBF(1.0), points.copy()) is first
        assert factor_prior(RBF(1.0), points, max_rank=5) is None
        for kernel, others in ((RBF(2.0), points), (RBF(1.0), points / 2)):
            assert factor_prior(kernel, others).features.shape[1] < first.features.shape[1]
    again = factor_prior(RBF(1.0), points)
    assert again is not first
    assert_array_equal(again.features, first.features)

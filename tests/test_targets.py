"""The points that transductive rules learn about."""

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from safebo import Finite, Limit, Model, Optimizer, Prior, rules
from safebo.kernels import Matern52
from safebo.targets import FixedRegion, Thompson
from tests.optimizer.problems import init

KEY = jax.random.key(0)


def test_thompson_targets_are_safe_maximizers_with_their_posterior_frequency():
    points = np.array([[0.0], [50.0], [100.0]])
    model = Model([Prior(Matern52(1.0), 0.1)] * 2, [Limit(1, at_least=0.0)])
    belief = init(Optimizer(Finite(points), model, rules.Random(), capacity=1), points[:1]).belief
    masks = jax.jit(jax.vmap(lambda key: Thompson(1)(belief, key)))(jax.random.split(KEY, 4000))
    # Three independent points, each safe with probability 1/2: one sample in eight has no target.
    assert_allclose(np.mean(masks, axis=0), 7 / 24, atol=0.025)
    assert_array_equal(FixedRegion(lambda point: point[0] < 0).or_safe_set(belief, KEY), [True, False, False])

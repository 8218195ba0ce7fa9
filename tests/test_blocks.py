"""Loops that do less work inside fixed shapes."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from safebo._blocks import best_of

search = jax.jit(lambda ceiling, scores: best_of(ceiling, 3, lambda block: scores[block]))


@given(st.integers(0, 10**6), st.sampled_from([1e-60, 1.0, 1e60]))
def test_branch_and_bound_finds_the_first_best(seed, scale):
    generator = np.random.default_rng(seed)
    scores = scale * generator.integers(-5, 5, 20)
    ceiling = scores + scale * generator.choice([0, 1, 3, np.inf, np.nan], 20)
    assert np.argmax(search(ceiling, scores)) == scores.argmax()

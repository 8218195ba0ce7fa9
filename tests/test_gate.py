"""The choice among allowed points."""

import jax.numpy as jnp

from safebo.information import first_best


def test_scores_within_a_billionth_tie_and_the_lowest_index_wins():
    assert first_best(jnp.array([0.0, 1.0, 1 + 5e-10])) == 1
    assert first_best(jnp.array([0.0, 1.0, 1 + 5e-9])) == 2
    assert first_best(jnp.array([-jnp.inf, -2.0, -2 + 1e-10])) == 1

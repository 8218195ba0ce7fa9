"""When two settings are the same."""

import tracemalloc

import numpy as np
import pytest

from safebo.tuner import Axes, Dimension


@pytest.mark.parametrize("in_context", [True, False])
def test_same_agrees_with_a_comparison_of_every_pair(in_context):
    random, axes = np.random.default_rng(0), Axes([Dimension(0, 2)] * 3, contexts=1)
    points, others = random.integers(0, 3, (2, 60, 3)).astype(float)
    others[::4, 2] = others[::7, 1] = np.nan
    equal = points[:, None] == others
    expected = equal[..., :2].all(axis=2) & (equal[..., 2] | np.isnan(others[:, 2]) | (not in_context))
    np.testing.assert_array_equal(axes.same(points, others, in_context=in_context), expected)
    np.testing.assert_array_equal(axes.among(points, others, in_context=in_context), expected.any(axis=1))


def test_a_large_table_with_few_values_in_each_column_takes_little_memory():
    table = np.random.default_rng(0).integers(0, 2, (100_000, 20)).astype(float)
    tracemalloc.start()
    found = Axes([Dimension(0, 1)] * 20).among(table, table[:100])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found[:100].all()
    assert peak < 2e8

"""Compiled programs are reused, and only so many are kept."""

import gc
import weakref

import numpy as np

from safebo._pytrees import _jitted_for, jitted


def test_other_numbers_reuse_a_program():
    traced = []

    def double(values):
        traced.append(values.shape)
        return 2 * values

    assert [jitted(double, np.full(size, size))().sum() for size in (2, 3)] == [8, 18]
    assert jitted(double, np.full(2, 5))().sum() == 20
    assert traced == [(2,), (3,)]


def test_a_long_series_of_programs_lets_go_of_the_old_ones():
    def first(values):
        return values + 1

    jitted(first, np.ones(2))()
    watched = weakref.ref(first)
    del first
    gc.collect()
    assert watched() is not None
    for size in range(_jitted_for.cache_info().maxsize):
        jitted(np.negative, np.ones(size))
    gc.collect()
    assert watched() is None

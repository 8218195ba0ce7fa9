import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safebo import InputError
from safebo.bandit import Cells


def test_one_feature_gives_quantile_bins_from_low_to_high():
    values = np.random.default_rng(0).lognormal(size=700)
    cells = Cells(values, 7)
    np.testing.assert_array_equal(cells.assign(values), values.argsort().argsort() // 100)
    np.testing.assert_array_equal(cells.assign([-1e300, 1e300]), [0, 6])


def test_every_feature_is_cut_whatever_its_units():
    rows = np.random.default_rng(0).normal(size=(400, 2))
    cells = Cells(rows, 4)
    assert len(set(cells.assign([[-1, -1], [-1, 1], [1, -1], [1, 1]]))) == 4
    scaled = rows * [1e6, 1e-6]
    np.testing.assert_array_equal(Cells(scaled, 4).assign(scaled), cells.assign(rows))


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 3))
def test_ties_leave_no_cell_empty(seed, wanted, features):
    rows = np.random.default_rng(seed).geometric(0.6, (50, features))
    cells = Cells(rows, wanted)
    assert len(cells) == min(wanted, len(np.unique(rows, axis=0))) == len(cells.sizes)
    assert cells.sizes.min() > 0
    assert cells.weights.sum() == pytest.approx(1)


def test_neighbouring_floats_are_told_apart():
    values = 1 + np.arange(4) * np.finfo(float).eps
    np.testing.assert_array_equal(Cells(values, 4).assign(values), range(4))


def test_draw_takes_the_counts_from_the_right_cells():
    rows, generator = np.arange(12.0), np.random.default_rng(0)
    cells = Cells(rows, 3)
    drawn = cells.draw(rows, [200, 0, 1], generator)
    np.testing.assert_array_equal(np.bincount(drawn // 4), [200, 0, 1])
    assert set(drawn[:200]) == {0, 1, 2, 3}
    with pytest.raises(InputError, match="No row lies in cell 2"):
        cells.draw(rows[:4], [1, 0, 1], generator)


@pytest.mark.parametrize("rows", [[], [1.0, np.nan], [["a"]], [[1, 2], [3]], np.zeros((2, 2, 2))])
def test_bad_rows(rows):
    with pytest.raises(InputError, match="rows"):
        Cells(rows)


def test_new_rows_need_the_same_features():
    with pytest.raises(InputError, match=r"\(rows, 2\)"):
        Cells(np.eye(2)).assign([1.0, 2.0])


def test_a_seed_in_place_of_a_generator_is_refused():
    with pytest.raises(InputError, match="default_rng"):
        Cells([1, 2], 2).draw([1, 2], [1, 1], 0)

"""Cholesky factors in panels, against LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from safebo.gp import panels
from tests.gp import dense
from tests.gp.test_bank import HYPOTHESES, LENGTHSCALE, empty, readings_of


@pytest.mark.parametrize("count", [5, 16, 17, 128, 129, 513])
def test_the_panels_make_up_the_cholesky_factor(count):
    readings, hypotheses = readings_of(count), HYPOTHESES.at([1])
    lengthscale = LENGTHSCALE * hypotheses.stretches.factors[hypotheses.kernels[0]]
    among = dense.GP(readings, readings.residuals, lengthscale, hypotheses.ratios, hypotheses.drifts).among
    found = empty(hypotheses).given(readings).panels
    size = found[-1].rows.stop
    expected = np.eye(size)
    expected[:count, :count] = np.linalg.cholesky(among)
    assert_allclose(panels.as_matrix(found, size), expected, atol=1e-9)
    values = np.random.default_rng(0).normal(size=(1, size, 3))
    assert_allclose(panels.whiten(found, values.copy()), np.linalg.solve(expected, values), atol=1e-8)

"""The widths of confidence bounds."""

import numpy as np
from numpy.testing import assert_allclose

from safebo import TheoryWidth
from safebo.confidence import Evidence


def test_the_theory_width_has_its_worked_value():
    evidence = Evidence(1, np.ones(1), np.log1p(np.array([1 / 0.1**2])))
    assert_allclose(TheoryWidth(2.0, 0.01)(evidence), 5.718260, atol=1e-6)
    two_outputs = Evidence(1, np.ones(2), np.zeros(2))
    assert_allclose(TheoryWidth(2.0, 0.01)(two_outputs), 2 + np.sqrt(2 * np.log(200)))

"""The Lipschitz certificates, against the dense oracle."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from safebo._pytrees import replace
from safebo.safety import ConfidenceOrLipschitz, LipschitzBounds
from tests.optimizer.oracle import best
from tests.optimizer.problems import Twin


def test_the_lipschitz_safe_set_is_the_closure_of_the_last():
    twin, certificate = Twin("smooth"), LipschitzBounds(2.5)
    belief = twin.state.belief
    memory, expected = certificate.init(belief, belief.valid), twin.dense.safe
    sizes = []
    for _ in range(15):
        memory, safe = jax.jit(LipschitzBounds.certify)(
            certificate, memory, twin.state.belief, twin.state.history
        )
        expected = twin.dense.closure(expected, twin.dense.low_margin, 2.5)
        assert_array_equal(safe, expected)
        sizes.append(expected.sum())
        twin.tell(best(twin.dense.width, expected))
    assert sizes[-1] > sizes[0]


@pytest.mark.parametrize(("slope", "adds_points"), [(0.5, True), (500.0, False)])
def test_the_union_is_the_closure_of_the_kernels_set(slope, adds_points):
    twin, certificate, added = Twin("smooth"), ConfidenceOrLipschitz(slope), 0
    for _ in range(8):
        belief = replace(twin.state.belief, safe=np.zeros_like(twin.dense.safe))
        _, safe = jax.jit(ConfidenceOrLipschitz.certify)(certificate, None, belief, twin.state.history)
        assert_array_equal(safe, twin.dense.closure(twin.dense.safe, twin.dense.low_margin, slope))
        added += (safe & ~twin.dense.safe).sum()
        twin.tell(best(twin.dense.width, twin.dense.safe))
    assert (added > 0) == adds_points

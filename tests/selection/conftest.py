import numpy as np
import pytest


@pytest.fixture
def case():
    """Most tests share these shapes, and so their compiled code."""

    def make(seed=0, rows=40, width=6, targets=3):
        random = np.random.default_rng(seed)
        return random.standard_normal((rows, width)), random.standard_normal((targets, width))

    return make


@pytest.fixture
def probabilities():
    return np.random.default_rng(5).dirichlet(np.ones(4), size=40)

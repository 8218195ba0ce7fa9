"""Packing a tree into few arrays must lose nothing."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safebo.optimizer.packing import Packed


def example():
    random = np.random.default_rng(0)
    return {
        "floats": [random.normal(size=shape) for shape in ((), (3,), (0, 2), (4, 5), (40, 50))],
        "special": np.array([np.nan, -np.inf, -0.0]),
        "counts": (np.int32(7), np.arange(6, dtype=np.int32).reshape(2, 3), np.array([2**40])),
        "flags": random.uniform(size=(3, 2)) < 0.5,
        "nothing": None,
    }


@pytest.mark.parametrize(("joined", "arrays"), [(True, 5), (False, 10)])
def test_every_leaf_comes_back_to_the_bit(joined, arrays):
    packed = jax.jit(lambda tree: Packed.of(tree, joined=joined))(example())
    assert len(jax.tree.leaves(packed)) == arrays
    restored = Packed(packed.arrays, pickle.loads(pickle.dumps(packed.layout)))
    for found in (packed.fetched(), jax.jit(Packed.unpacked)(packed), restored.fetched()):
        assert jax.tree.structure(found) == jax.tree.structure(example())
        for ours, given in zip(jax.tree.leaves(found), jax.tree.leaves(example()), strict=True):
            assert (ours.dtype, ours.shape, ours.tobytes()) == (given.dtype, given.shape, given.tobytes())


def test_a_random_key_stays_a_key():
    key = jax.random.key(3)
    assert Packed.of((key, jnp.ones(2)), joined=True).fetched()[0] == key

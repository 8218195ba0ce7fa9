"""Embeddings, left where they lie.

A pool may be most of the machine's memory, or a file larger than that. JAX copies a NumPy array unless it
happens to be aligned, so NumPy multiplies host arrays in place, and only JAX's own arrays are given to JAX.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from safebo.errors import InputError

_BLOCK_ENTRIES = 2**16  # A block converted to float64 is still in the cache when it is multiplied.
_CONVERT_ONCE_BYTES = 2**27  # Below this, one converted copy is cheaper than converting for every pick.
_PADDED_BELOW = 2**16


def as_matrix(name: str, value: Any) -> np.ndarray | Array:
    """`value` as a numeric matrix with at least one row and column, without a copy where that is possible."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):  # PyTorch, which NumPy reads only on the CPU
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    if isinstance(value, str | bytes) or hasattr(value, "__fspath__"):
        raise InputError(f"{name} must be an array, not a path. Give safebo.selection.load({str(value)!r}).")
    if hasattr(value, "toarray"):
        raise InputError(f"{name} is sparse. Give a dense array, such as {name}.toarray().")
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries. Fill them, or remove their rows.")
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} is traced. Call select outside jit, vmap and grad.")
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give a rectangular array.") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise InputError(f"{name} must hold real numbers, but holds {array.dtype}. Give numeric embeddings.")
    if array.size == 0:
        raise InputError(f"{name} is empty (shape {array.shape}). Give at least one row of numbers.")
    if array.ndim != 2:
        remedy = "reshape(1, -1) for a single item" if array.ndim < 2 else "reshape(len(x), -1)"
        raise InputError(f"{name} must have one row per item, but has shape {array.shape}. Use {remedy}.")
    return array


def pad(values: np.ndarray) -> np.ndarray:
    """Zeros after the last row, so that pools of nearly one size share their compiled code.

    In a large pool the copy would cost more than compiling does.
    """
    count = values.shape[-1]
    extra = -count % max(2 ** count.bit_length() // 8, 64)
    if count >= _PADDED_BELOW or extra == 0:
        return values
    return np.concatenate([values, np.zeros((*values.shape[:-1], extra), dtype=values.dtype)], axis=-1)


@jax.jit
def _device_product(
    rows: Float[Array, "rows width"], vectors: Float[Array, "vectors width"]
) -> Float[Array, "vectors rows"]:
    return jnp.matmul(vectors, rows.T, precision="highest")


class Rows:
    """A checked matrix of embeddings, read in `dtype` whatever it is stored in."""

    def __init__(self, name: str, value: Any, dtype: np.dtype) -> None:
        array = given = as_matrix(name, value)
        if array.dtype != dtype or (isinstance(array, np.ndarray) and not array.flags.forc):
            if array.size * dtype.itemsize <= _CONVERT_ONCE_BYTES:
                with np.errstate(over="ignore"):
                    array = np.asarray(array, dtype=dtype, order="C")
            elif isinstance(array, jax.Array):
                array = np.asarray(array)  # JAX would convert the whole of it for every product.
        self._array, self.dtype = array, dtype
        self.count: int = array.shape[0]
        self.width: int = array.shape[1]
        self.squared_norms = self._checked_squared_norms(name, given)

    def _checked_squared_norms(self, name: str, given: np.ndarray | Array) -> Float[np.ndarray, " rows"]:
        with np.errstate(over="ignore", invalid="ignore"):
            norms = np.concatenate([np.einsum("ij,ij->i", block, block) for _, block in self.blocks()])
        # Scores square a covariance and add many up, so a norm must stay far below the largest float.
        bad = np.flatnonzero(~(norms < np.sqrt(np.finfo(self.dtype).max) * 1e-4))
        if len(bad):
            if np.isfinite(np.asarray(given[bad[0]], dtype=np.float64)).all():
                raise InputError(f"Row {bad[0]} of {name} is too large for {self.dtype}. Rescale {name}.")
            others = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
            raise InputError(f"{name} holds NaN or infinity in row {bad[0]}{others}. Remove or repair them.")
        return norms

    def blocks(self, entries: int = 0) -> Iterator[tuple[slice, Float[np.ndarray, "_ width"]]]:
        """Consecutive rows, about `entries` numbers at a time."""
        array, step = np.asarray(self._array), max((entries or _BLOCK_ENTRIES) // self.width, 16)
        for start in range(0, self.count, step):
            span = slice(start, start + step)
            yield span, array[span].astype(self.dtype, copy=False)

    def take(self, indices: Int[np.ndarray, " some"] | list[int]) -> Float[np.ndarray, "some width"]:
        """These rows, in float64."""
        return np.asarray(self._array[np.asarray(indices, dtype=int)], dtype=np.float64)

    def row(self, index: int) -> Float[np.ndarray, " width"]:
        return np.asarray(self._array[index], dtype=np.float64)

    def times(self, vectors: Float[np.ndarray, "vectors width"]) -> Float[np.ndarray, "vectors rows"]:
        """The inner product of each vector with each row."""
        array, vectors = self._array, np.asarray(vectors, dtype=self.dtype)
        if isinstance(array, jax.Array):
            return np.asarray(_device_product(array, vectors))
        products = _aligned_empty((len(vectors), self.count), self.dtype)
        in_place = array.dtype == self.dtype and array.flags.forc
        for span, block in [(slice(None), array)] if in_place else self.blocks():
            if len(vectors) > 2:
                np.matmul(vectors, block.T, out=products[:, span])
            else:  # BLAS repacks the pool for a matrix product, which costs more than reading it twice.
                for vector, product in zip(vectors, products, strict=True):
                    np.matmul(block, vector, out=product[span])
        return products

    def copies_of(self, index: int) -> Bool[np.ndarray, " rows"]:
        row = self.row(index).astype(self.dtype)
        return np.concatenate([(block == row).all(axis=1) for _, block in self.blocks()])


def _aligned_empty(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX on a CPU reads without a copy."""
    size = shape[0] * shape[1] * dtype.itemsize
    buffer = np.empty(size + 64, dtype=np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)

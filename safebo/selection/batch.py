"""`select`: check the arguments, run a rule, and collect its picks."""

import dataclasses
import itertools
import sys
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import DTypeLike
from tqdm import tqdm

from safebo._checks import check_count, check_finite, check_positive
from safebo._terminal import is_watched
from safebo.errors import InputError
from safebo.selection.problem import Problem
from safebo.selection.registry import find_rule
from safebo.selection.rows import Rows, as_matrix


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """Rows of the pool in the order chosen, and each one's score at the moment that it was chosen."""

    indices: Int[np.ndarray, " picks"]
    gains: Float[np.ndarray, " picks"]

    def __len__(self) -> int:
        return len(self.indices)


def select(
    pool: Any,
    targets: Any = None,
    k: int = 50,
    rule: str = "vtl",
    noise_std: float = 1.0,
    *,
    chosen: Any = (),
    exclude: Any = (),
    min_gain: float | None = None,
    max_targets: int | None = None,
    probabilities: Any = None,
    allow_copies: bool = False,
    radius: float | None = None,
    seed: int = 0,
    dtype: DTypeLike = "float64",
    progress: bool = False,
) -> Selection:
    """Choose the `k` rows of `pool` that teach a model most about `targets`.

    The model is read as a linear GP on the embeddings, k(x, x') = φ(x)ᵀφ(x'). A batch is greedy: each pick
    conditions the covariance, so the next one goes to what is still unknown.

    Args:
        pool: One embedding per row: NumPy, JAX, PyTorch or a memory map. A large pool is not copied.
        targets: Embeddings of the items that matter. Undirected rules do without.
        k: How many rows to choose.
        rule: One of `safebo.selection.RULES`.
        noise_std: The noise ρ of a label, in the embeddings' units. Less noise gives a more diverse batch.
        chosen: Rows chosen earlier, as indices or a mask. They are conditioned on, and not chosen again.
        exclude: Rows that must not be chosen, and are not conditioned on.
        min_gain: Stop before the first pick that gains less than this.
        max_targets: Use a random subset of this many targets, drawn afresh for each batch.
        probabilities: Predicted class probabilities of the pool's rows, for the rules that use them.
        allow_copies: Let a copy of a chosen row compete as a second noisy label. By default, the rules
            that condition take it only when nothing else is left.
        radius: ProbCover's radius. By default it is estimated from the pool.
        seed: With the number of rows in `chosen`, this fixes every random choice.
        dtype: "float64" or "float32", for products with the pool and for the state kept per row.
        progress: Show a bar on standard error; or, if that is a log, a line at each tenth of the picks.
    """
    method = find_rule(rule)
    check_count("k", k)
    check_count("seed", seed, minimum=0)
    if max_targets is not None:
        check_count("max_targets", max_targets)
    noise_std = _length("noise_std", noise_std)
    radius = None if radius is None else _length("radius", radius)
    min_gain = -np.inf if min_gain is None else _number("min_gain", min_gain)
    if method.needs_targets and targets is None:
        raise InputError(f"{rule} needs targets. Give their embeddings, or use undirected-vtl.")
    if method.needs_probabilities and probabilities is None:
        raise InputError(f"{rule} needs probabilities. Give the model's softmax output for each pool row.")

    with jax.enable_x64(True):
        rows = Rows("pool", pool, _state_dtype(dtype))
        chosen = as_indices("chosen", chosen, rows.count)
        random = np.random.default_rng([seed, len(chosen)])
        embedded = np.empty((0, rows.width)) if targets is None else _targets(targets, rows)
        if method.needs_targets and not len(embedded):
            raise InputError("Every target is a row of zeros, so no row teaches anything. Check the targets.")
        if max_targets is not None and max_targets < len(embedded):
            embedded = embedded[np.sort(random.choice(len(embedded), max_targets, replace=False))]
        problem = Problem(
            pool=rows,
            targets=embedded,
            probabilities=_probabilities(probabilities, rows.count),
            k=int(k),
            noise_variance=noise_std**2,
            chosen=chosen,
            available=_available(rows.count, k, chosen, as_indices("exclude", exclude, rows.count)),
            allow_copies=allow_copies,
            max_targets=max_targets,
            radius=radius,
            random=random,
        )
        indices, gains = [], []
        has_bar = progress and is_watched()
        with tqdm(total=k, desc=rule, unit="pick", leave=False, disable=not has_bar) as bar:
            for index, gain in itertools.islice(method.picks(problem), k):
                if gain < min_gain:
                    break
                indices.append(index)
                gains.append(gain)
                bar.set_postfix_str(f"gain {gain:.3g}", refresh=False)
                bar.update()
                if progress and not has_bar and 10 * len(gains) // k > 10 * (len(gains) - 1) // k:
                    print(f"{rule}: {len(gains)}/{k} picks", file=sys.stderr, flush=True)
    return Selection(np.array(indices, dtype=np.int64), np.array(gains, dtype=np.float64))


def _number(name: str, value: Any) -> float:
    check_finite(name, value)
    if np.ndim(value) != 0:
        raise InputError(f"{name} must be a single number, but has shape {np.shape(value)}.")
    return float(value)


def positive_number(name: str, value: Any) -> float:
    number = _number(name, value)
    check_positive(name, number)
    return number


def _length(name: str, value: Any) -> float:
    """A positive number whose square float32 can hold."""
    length = positive_number(name, value)
    if not 1e-18 < length < 1e18:
        raise InputError(
            f"{name} must lie between 1e-18 and 1e18, but is {length:g}. Rescale the embeddings."
        )
    return length


def _state_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    except TypeError:
        pass
    raise InputError(f"dtype must be 'float32' or 'float64', but is {dtype!r}. The pool may have any dtype.")


def as_indices(name: str, value: Any, count: int) -> Int[np.ndarray, " some"]:
    """Distinct row numbers in the order given, from numbers, a mask or an earlier `Selection`."""
    if isinstance(value, Selection):
        value = value.indices
    try:
        array = np.asarray(() if value is None else list(value) if isinstance(value, set) else value)
    except ValueError:
        raise InputError(f"{name} must be a flat list of row numbers. Concatenate its parts.") from None
    if array.dtype == bool and array.shape == (count,):
        return np.flatnonzero(array)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"{name} must be row numbers or a mask of the pool's {count} rows, "
            f"but holds {array.dtype} in shape {array.shape}."
        )
    if array.shape == (count,) and count > 2 and np.isin(array, (0, 1)).all():
        raise InputError(
            f"{name} is a 0 or a 1 for each row, which would be read as the rows 0 and 1. "
            "If it is a mask, convert it with astype(bool)."
        )
    outside = array[(array < 0) | (array >= count)] if array.size else array
    if outside.size:
        raise InputError(f"{name} names row {outside[0]}, but the pool's rows are 0 to {count - 1}.")
    array = array.astype(np.int64).ravel()
    return array[np.sort(np.unique(array, return_index=True)[1])]


def _available(count: int, k: int, chosen: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    available = np.ones(count, dtype=bool)
    available[chosen] = available[excluded] = False
    left = int(available.sum())
    if k > left:
        which = "" if left == count else " that are neither chosen nor excluded"
        raise InputError(f"k = {k}, but the pool has only {left} rows{which}. Lower k, or add rows.")
    return available


def _targets(targets: Any, pool: Rows) -> Float[np.ndarray, "targets width"]:
    """The targets without their rows of zeros, about which there is nothing to learn."""
    rows = Rows("targets", targets, pool.dtype)
    if rows.width != pool.width:
        raise InputError(
            f"The pool's rows have {pool.width} numbers and the targets' have {rows.width}. "
            "Embed both with the same model."
        )
    return rows.take(np.flatnonzero(rows.squared_norms > 0))


def _probabilities(probabilities: Any, count: int) -> Float[np.ndarray, "rows classes"]:
    if probabilities is None:
        return np.empty((count, 0))
    array = np.asarray(as_matrix("probabilities", probabilities), dtype=np.float64)
    check_finite("probabilities", array)
    if len(array) != count or array.shape[1] < 2:
        raise InputError(
            f"probabilities has shape {array.shape}. Give {count} rows, as in the pool, of 2 or more classes."
        )
    # Half-precision outputs add up to one only roughly.
    bad = np.flatnonzero((array < 0).any(axis=1) | (np.abs(array.sum(axis=1) - 1) > 0.02))
    if len(bad):
        raise InputError(
            f"Row {bad[0]} of probabilities has a negative entry or does not add up to 1. "
            "If these are logits, apply a softmax."
        )
    return array

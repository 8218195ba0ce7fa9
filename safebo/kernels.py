"""Covariance functions. A kernel is one method, `evaluate`; kernels add and multiply."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo import _random
from safebo._checks import check_count, check_finite, check_positive, check_probability, is_traced
from safebo._pytrees import replace
from safebo.errors import InputError

__all__ = [
    "RBF",
    "Categorical",
    "Kernel",
    "Laplace",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Product",
    "Restrict",
    "Scaled",
    "Sum",
]

Point = Float[Array, " dims"]
Points = Float[Array, "points dims"]
Features = Float[Array, "points count"]


def _as_points(points: ArrayLike) -> Points:
    """Floats, since a result takes the dtype of its points."""
    points = jnp.asarray(points)
    if points.ndim != 2 or not points.shape[1]:
        raise InputError(f"Points have shape {points.shape}. Give one row per point, as shape (n, dims).")
    return points.astype(jnp.result_type(points, 1.0))


def _check_kernel(part: object) -> None:
    if not isinstance(part, Kernel):
        raise InputError(f"{part!r:.60} cannot be part of a kernel. Give a kernel object such as RBF(0.2).")


class Radial(NamedTuple):
    """A kernel of the form variance · profile(Σ ((x - y) · inverse_lengthscales)²), in NumPy."""

    profile: Callable[[np.ndarray], np.ndarray]
    inverse_lengthscales: Float[np.ndarray, " dims"]
    variance: float = 1.0


class Kernel(eqx.Module):
    """A covariance function k(x, y)."""

    # Makes NumPy leave `array * kernel` to the kernel.
    __array_ufunc__: ClassVar[None] = None

    @abc.abstractmethod
    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        """k(x, y) for one pair of points."""

    def __call__(self, rows: Float[Array, "rows dims"], columns: Points) -> Float[Array, "rows points"]:
        """The matrix of k over all pairs."""
        rows, columns = _as_points(rows), _as_points(columns)
        if rows.shape[1] != columns.shape[1]:
            raise InputError(
                f"The two sets of points have {rows.shape[1]} and {columns.shape[1]} dimensions. Give both "
                "the same number."
            )
        matrix = jax.vmap(jax.vmap(self.evaluate, (None, 0)), (0, None))(rows, columns)
        return matrix.astype(columns.dtype)

    def diagonal(self, points: Points) -> Float[Array, " points"]:
        """k(x, x) at each point."""
        points = _as_points(points)
        return jax.vmap(self._variance)(points).astype(points.dtype)

    def _variance(self, x: Point) -> Float[Array, ""]:
        """k(x, x). Kernels that know it save compiling their whole formula."""
        return self.evaluate(x, x)

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features | None:
        """Independent zero-mean columns φ with E[φ(x)φ(y)] = k(x, y), or None if there are none.

        Optional: they make joint samples on large domains cheap.
        """
        return None

    def stretched(self, factors: Point) -> "Kernel":
        """The kernel with each dimension's lengthscale multiplied by a factor, for learning the prior."""
        return _Stretched(self, factors)

    def _radial(self, dims: int) -> Radial | None:
        """The kernel as a function of one distance, if it is one. Then all lengthscales share that."""
        return None

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other)

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(self, other)

    __rmul__ = __mul__


class _Stretched(Kernel):
    kernel: Kernel
    factors: Point

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return self.kernel.evaluate(x / self.factors, y / self.factors)

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features | None:
        return self.kernel.random_features(key, points / self.factors[None], count)


def _as_leaf(value: ArrayLike | Sequence[float]) -> ArrayLike:
    check_finite("lengthscale", value)
    if not isinstance(value, Sequence):
        return value
    return jnp.asarray(value) if is_traced(value) else np.asarray(value)


def _cosine_of_turns(turns: Array) -> Array:
    """cos(2π·turns) to 1e-6. A polynomial vectorizes on a CPU, where `jnp.cos` does not."""
    folded = 0.25 - jnp.abs(turns - jnp.floor(turns + 0.5))
    squared = folded**2
    return folded * (6.2831639 + squared * (-41.337123 + squared * (81.34010 - squared * 70.9869)))


class _Stationary(Kernel):
    """A unit-variance kernel of (x - y) / lengthscale, with one lengthscale or one per dimension."""

    lengthscale: ArrayLike = eqx.field(default=1.0, converter=_as_leaf)

    def __check_init__(self) -> None:
        check_positive("lengthscale", self.lengthscale)

    def _inverse_lengthscales(self, dims: int, dtype: np.dtype) -> Point:
        if jnp.shape(self.lengthscale) not in ((), (1,), (dims,)):
            raise InputError(
                f"The kernel has {jnp.size(self.lengthscale)} lengthscales, but points have {dims} "
                "dimensions. Give one lengthscale, or one per dimension."
            )
        return jnp.broadcast_to(1 / jnp.asarray(self.lengthscale, dtype), (dims,))

    def _variance(self, x: Point) -> Float[Array, ""]:
        self._inverse_lengthscales(len(x), x.dtype)  # It raises an error if the dimensions disagree.
        return jnp.ones((), x.dtype)

    def stretched(self, factors: Point) -> Kernel:
        return replace(self, lengthscale=factors / self._inverse_lengthscales(len(factors), factors.dtype))

    def _offsets(self, x: Point, y: Point) -> list[Array]:
        # One term per dimension fuses into a vectorized loop; a reduction over so short an axis does not.
        inverse = self._inverse_lengthscales(len(x), jnp.result_type(x, 1.0))
        return [(x[dim] - y[dim]) * inverse[dim] for dim in range(len(x))]

    def _squared_distance(self, x: Point, y: Point) -> Float[Array, ""]:
        return jnp.asarray(sum(offset**2 for offset in self._offsets(x, y)))

    @abc.abstractmethod
    def _frequencies(self, key: PRNGKeyArray, shape: tuple[int, int], dtype: np.dtype) -> Array:
        """Draws from the spectral density at unit lengthscale, one per column."""

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features:
        points = _as_points(points)
        frequency_key, phase_key = jax.random.split(key)
        dims, dtype = points.shape[1], points.dtype
        frequencies = self._frequencies(frequency_key, (dims, count), dtype) / (2 * np.pi)
        scaled = points * self._inverse_lengthscales(dims, dtype)[None]
        phases = _random.uniform(phase_key, (1, count), dtype)
        # As one product, which keeps the compiler from drawing the random numbers again for each entry.
        padded = jnp.pad(scaled, ((0, 0), (0, 1)), constant_values=1)
        turns = jnp.dot(padded, jnp.concatenate([frequencies, phases]), precision="highest")
        return 2**0.5 * _cosine_of_turns(turns)


class _Euclidean(_Stationary):
    @staticmethod
    @abc.abstractmethod
    def _profile(squared: Any) -> Any:
        """k of the squared distance in lengthscales, for an array of jax or of NumPy."""

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return self._profile(self._squared_distance(x, y))

    def _radial(self, dims: int) -> Radial | None:
        is_plain = type(self).evaluate is _Euclidean.evaluate and np.size(self.lengthscale) in (1, dims)
        return Radial(self._profile, np.ones(dims) / np.asarray(self.lengthscale)) if is_plain else None


def _exp(values: Any) -> Any:
    return values.__array_namespace__().exp(values)


def _root(squared: Any, factor: int) -> Any:
    """sqrt(factor · squared). The floor keeps the gradient finite where points coincide."""
    numpy = squared.__array_namespace__()
    return numpy.sqrt(factor * numpy.maximum(squared, numpy.finfo(squared.dtype).eps ** 2))


class RBF(_Euclidean):
    """exp(-r²/2), with r the Euclidean distance in lengthscales."""

    @staticmethod
    def _profile(squared: Any) -> Any:
        return _exp(-0.5 * squared)

    def _frequencies(self, key: PRNGKeyArray, shape: tuple[int, int], dtype: np.dtype) -> Array:
        return _random.normal(key, shape, dtype)


class _Matern(_Euclidean):
    _twice_nu: ClassVar[int]

    def _frequencies(self, key: PRNGKeyArray, shape: tuple[int, int], dtype: np.dtype) -> Array:
        # Student's t with 2ν degrees of freedom.
        dims, count = shape
        normal = _random.normal(key, (dims + self._twice_nu, count), dtype)
        return normal[:dims] / jnp.sqrt(jnp.mean(normal[dims:] ** 2, axis=0, keepdims=True))


class Matern12(_Matern):
    """exp(-r), with r the Euclidean distance in lengthscales."""

    _twice_nu: ClassVar[int] = 1

    @staticmethod
    def _profile(squared: Any) -> Any:
        return _exp(-_root(squared, 1))


class Matern32(_Matern):
    """(1 + s)·exp(-s), with s = √3·r and r the Euclidean distance in lengthscales."""

    _twice_nu: ClassVar[int] = 3

    @staticmethod
    def _profile(squared: Any) -> Any:
        scaled = _root(squared, 3)
        return (1 + scaled) * _exp(-scaled)


class Matern52(_Matern):
    """(1 + s + s²/3)·exp(-s), with s = √5·r and r the Euclidean distance in lengthscales."""

    _twice_nu: ClassVar[int] = 5

    @staticmethod
    def _profile(squared: Any) -> Any:
        scaled = _root(squared, 5)
        return (1 + scaled + scaled**2 * (1 / 3)) * _exp(-scaled)


class Laplace(_Stationary):
    """exp(-‖x - y‖₁ / lengthscale)."""

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return jnp.exp(-sum(jnp.abs(offset) for offset in self._offsets(x, y)))

    def _frequencies(self, key: PRNGKeyArray, shape: tuple[int, int], dtype: np.dtype) -> Array:
        return jax.random.cauchy(key, shape, dtype)


class Linear(Kernel):
    """φ(x)·φ(y), with φ the feature map, or the identity if none is given."""

    features: Callable[[Point], Array] | None = eqx.field(default=None, static=True)

    def _map(self, x: Point) -> Array:
        return x if self.features is None else jnp.ravel(self.features(x))

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return jnp.dot(self._map(x), self._map(y), precision="highest")

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features:
        points = _as_points(points)
        mapped = jax.vmap(self._map)(points)
        signs = jax.random.rademacher(key, (mapped.shape[1], count), points.dtype)
        return jnp.dot(mapped, signs, precision="highest")


class Categorical(Kernel):
    """The product over dimensions of 1 where the integer codes agree and `correlation` where they differ."""

    correlation: float = 0.0

    def __check_init__(self) -> None:
        if not is_traced(self.correlation) and not np.array_equal(self.correlation, 0):
            check_probability("A nonzero correlation between categories", self.correlation)

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return jnp.prod(jnp.where(jnp.round(x) == jnp.round(y), 1.0, self.correlation))

    def stretched(self, factors: Point) -> Kernel:
        return self

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features:
        points = _as_points(points)
        dims, dtype = points.shape[1], points.dtype
        shared_key, phase_key = jax.random.split(key)
        shared = jax.random.bernoulli(shared_key, self.correlation, (dims, count))
        # A uniform frequency makes any two distinct integers uncorrelated; a zero one makes them equal.
        uniform = _random.uniform(phase_key, (dims + 1, count), dtype)
        turns = jnp.dot(jnp.round(points), jnp.where(shared, 0, uniform[1:]), precision="highest")
        return 2**0.5 * _cosine_of_turns(turns + uniform[:1])


class Scaled(Kernel):
    """variance · k(x, y); also written `variance * kernel`."""

    kernel: Kernel
    variance: ArrayLike

    def __check_init__(self) -> None:
        _check_kernel(self.kernel)
        check_positive("A kernel's variance", self.variance)
        if np.ndim(self.variance):
            raise InputError(f"A kernel's variance has shape {np.shape(self.variance)}. Give one number.")

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return self.kernel.evaluate(x, y) * self.variance

    def _variance(self, x: Point) -> Float[Array, ""]:
        return self.kernel._variance(x) * self.variance

    def stretched(self, factors: Point) -> Kernel:
        return replace(self, kernel=self.kernel.stretched(factors))

    def _radial(self, dims: int) -> Radial | None:
        radial = self.kernel._radial(dims)
        return radial and radial._replace(variance=radial.variance * float(np.asarray(self.variance)))

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features | None:
        features = self.kernel.random_features(key, points, count)
        return None if features is None else jnp.sqrt(jnp.asarray(self.variance, features.dtype)) * features


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def __check_init__(self) -> None:
        _check_kernel(self.left)
        _check_kernel(self.right)

    @abc.abstractmethod
    def _combine(self, left: Array, right: Array) -> Array: ...

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return self._combine(self.left.evaluate(x, y), self.right.evaluate(x, y))

    def _variance(self, x: Point) -> Float[Array, ""]:
        return self._combine(self.left._variance(x), self.right._variance(x))

    def stretched(self, factors: Point) -> Kernel:
        return replace(self, left=self.left.stretched(factors), right=self.right.stretched(factors))

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features | None:
        left_key, right_key = jax.random.split(key)
        left = self.left.random_features(left_key, points, count)
        right = self.right.random_features(right_key, points, count)
        return None if left is None or right is None else self._combine(left, right)


class Sum(_Pair):
    """k₁ + k₂; also written `left + right`."""

    def _combine(self, left: Array, right: Array) -> Array:
        return left + right


class Product(_Pair):
    """k₁ · k₂; also written `left * right`."""

    def _combine(self, left: Array, right: Array) -> Array:
        return left * right


class Restrict(Kernel):
    """k applied to the listed dimensions alone."""

    kernel: Kernel
    dims: tuple[int, ...] = eqx.field(static=True, converter=tuple)

    def __check_init__(self) -> None:
        _check_kernel(self.kernel)
        for dim in self.dims:
            check_count("A dimension", dim, minimum=0)

    def _select(self, points: Array) -> Array:
        if not self.dims or not all(0 <= dim < points.shape[-1] for dim in self.dims):
            raise InputError(
                f"The kernel is restricted to dimensions {list(self.dims)}, but points have dimensions "
                f"0 to {points.shape[-1] - 1}. List at least one of those."
            )
        return jnp.stack([points[..., dim] for dim in self.dims], axis=-1)

    def evaluate(self, x: Point, y: Point) -> Float[Array, ""]:
        return self.kernel.evaluate(self._select(x), self._select(y))

    def _variance(self, x: Point) -> Float[Array, ""]:
        return self.kernel._variance(self._select(x))

    def stretched(self, factors: Point) -> Kernel:
        return replace(self, kernel=self.kernel.stretched(self._select(factors)))

    def _radial(self, dims: int) -> Radial | None:
        return self.kernel._radial(dims) if self.dims == tuple(range(dims)) else None

    def random_features(self, key: PRNGKeyArray, points: Points, count: int) -> Features | None:
        return self.kernel.random_features(key, self._select(_as_points(points)), count)

"""Fitting a kernel's hyperparameters by marginal likelihood.

Safe readings huddle around the seed, where they look flat. Left alone, the likelihood answers with a long
lengthscale and a small variance, and that model certifies settings far from any reading. So the fit is
tied to the stated values by priors, and may move towards confidence only as readings accumulate.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float
from scipy.optimize import Bounds, minimize

from safebo._checks import check_count, check_finite, check_not_negative, check_positive
from safebo.errors import InputError
from safebo.kernels import Kernel, Scaled

__all__ = ["Fit", "fit_hyperparameters", "log_marginal_likelihood"]

Vector = Float[np.ndarray, " parameters"]

_GRADIENT_TOLERANCE = 1e-5


class Fit(NamedTuple):
    """A fitted model, in NumPy values."""

    kernel: Kernel
    noise_std: float | np.ndarray
    log_likelihood: float
    stated_log_likelihood: float  # before fitting
    at_bounds: tuple[str, ...]  # hyperparameters that a bound held back, such as "kernel.lengthscale[1]"
    converged: bool


def log_marginal_likelihood(
    kernel: Kernel,
    points: Float[ArrayLike, "readings dims"],
    readings: Float[ArrayLike, " readings"],
    *,
    noise_std: ArrayLike,
    mean: ArrayLike = 0.0,
) -> Float[Array, ""]:
    """log N(readings; mean, K + noise_std²·I), differentiable and in the dtype of its inputs.

    `noise_std` and `mean` are one number, or one per reading.
    """
    points, readings, noise_std, mean = _checked(points, readings, noise_std, mean)
    dtype = jnp.result_type(points, readings, 1.0)
    residuals = (readings - mean).astype(dtype)
    count = len(residuals)
    matrix = kernel(points.astype(dtype), points.astype(dtype))
    # Noise below the rounding error of the matrix would leave duplicate rows singular.
    floor = 4 * count * jnp.finfo(dtype).eps * jnp.diagonal(matrix)
    factor = jnp.linalg.cholesky(matrix + jnp.diag(jnp.maximum(noise_std.astype(dtype) ** 2, floor)))
    whitened = jax.scipy.linalg.solve_triangular(factor, residuals, lower=True)
    return -0.5 * (jnp.sum(whitened**2) + count * math.log(2 * math.pi)) - jnp.log(jnp.diagonal(factor)).sum()


def _checked(points: Any, readings: Any, noise_std: Any, mean: Any) -> tuple[Array, Array, Array, Array]:
    for name, value in (("points", points), ("readings", readings), ("mean", mean)):
        check_finite(name, value)
    check_positive("noise_std", noise_std)
    points, readings, noise_std, mean = map(jnp.asarray, (points, readings, noise_std, mean))
    if points.ndim != 2 or readings.shape != points.shape[:1] or not points.size:
        raise InputError(
            f"points has shape {points.shape} and readings {readings.shape}. Give shapes (n, dims) and (n,), "
            "with at least one reading."
        )
    for name, value in (("noise_std", noise_std), ("mean", mean)):
        if value.shape not in ((), readings.shape):
            raise InputError(f"{name} has shape {value.shape}. Give one number, or one per reading.")
    return points, readings, noise_std, mean


def fit_hyperparameters(
    kernel: Kernel,
    points: Float[ArrayLike, "readings dims"],
    readings: Float[ArrayLike, " readings"],
    *,
    noise_std: ArrayLike,
    mean: ArrayLike = 0.0,
    fit_variance: bool = True,
    fit_noise: bool = False,
    prior_std: float = 0.75,
    max_factor: float = 10.0,
    prior_readings: float = 30.0,
    max_steps: int = 100,
) -> Fit:
    """Maximize the marginal likelihood times a prior, by L-BFGS-B in float64. Not traceable.

    Every field named `lengthscale` or `variance` is fitted, at any depth and in kernels of your own. A
    kernel with no variance comes back as `Scaled(kernel, variance)`. Noise that differs by reading is
    fitted by one common factor.

    Lengthscales and standard deviations have log-normal priors, centred on the stated values and
    `prior_std` wide, and stay within `max_factor` of those values. Towards confidence (a longer
    lengthscale, a smaller variance, less noise) the bound is max_factor^(n / (n + prior_readings)), where n
    counts the distinct points, or for the noise the readings: by default 1.4 for 5 and 5.9 for 100.

    Fitting voids the theory's safety guarantee, which assumes a kernel that is fixed in advance.
    """
    if not isinstance(kernel, Kernel):
        raise InputError(f"kernel must be a kernel object such as Matern52(0.2), but is {kernel!r:.60}.")
    check_positive("prior_std", prior_std)
    check_positive("max_factor", max_factor)
    if max_factor <= 1:
        raise InputError(f"max_factor must be above 1, but is {max_factor:g}.")
    check_not_negative("prior_readings", prior_readings)
    check_count("max_steps", max_steps)
    if fit_variance and not any(name.endswith(".variance") for name in _named_leaves(kernel)):
        kernel = Scaled(kernel, 1.0)

    with jax.enable_x64(True):
        points, readings, noise_std, mean = (
            jnp.asarray(np.asarray(array, float)) for array in _checked(points, readings, noise_std, mean)
        )
        fields = (".lengthscale", ".variance") if fit_variance else (".lengthscale",)
        # Arrays, so that other stated values do not compile again.
        kernel = jax.tree.map_with_path(
            lambda path, leaf: np.asarray(leaf, float) if _name(path).endswith(fields) else leaf, kernel
        )
        problem = _Problem(kernel, points, readings, noise_std, mean, fields, fit_noise)
        labels = problem.labels()
        distinct = len(np.unique(np.asarray(points), axis=0))
        lower, upper = _bounds(labels, distinct, len(readings), max_factor, prior_readings)

        starts, lengthscales = [np.zeros(len(labels))], list(map(_is_lengthscale, labels))
        if any(lengthscales):
            # A lengthscale stated far too long can sit in a basin of its own, where all detail is noise.
            starts.append(np.where(lengthscales, 0.6 * lower, 0.0))
        runs = [_minimize(problem, start, lower, upper, prior_std, max_steps) for start in starts]
        shifts, loss, converged = min(runs, key=lambda run: np.nan_to_num(run[1], nan=np.inf))
        if not np.isfinite(loss):
            raise InputError(
                "The likelihood is not finite. Check that the kernel is positive definite, and that the "
                "readings are on the scale of its variance."
            )
        fitted_kernel, fitted_noise = jax.tree.map(_to_numpy, problem.shifted(shifts))
        held = np.minimum(shifts - lower, upper - shifts) < 1e-4
        return Fit(
            kernel=fitted_kernel,
            noise_std=fitted_noise,
            log_likelihood=float(_likelihood_and_slope(shifts, problem)[0]),
            stated_log_likelihood=float(_likelihood_and_slope(starts[0], problem)[0]),
            at_bounds=tuple(label for label, is_held in zip(labels, held, strict=True) if is_held),
            converged=converged,
        )


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path)


def _named_leaves(kernel: Kernel) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(kernel)}


def _to_numpy(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return leaf
    return np.array(leaf) if leaf.ndim else leaf.item()


class _Problem(eqx.Module):
    """The likelihood as a function of shifts: log(fitted / stated) for lengthscales and deviations."""

    kernel: Kernel
    points: Array
    readings: Array
    noise_std: Array
    mean: Array
    fields: tuple[str, ...] = eqx.field(static=True)
    fit_noise: bool = eqx.field(static=True)

    def _free(self) -> dict[str, Any]:
        free = {name: leaf for name, leaf in _named_leaves(self.kernel).items() if name.endswith(self.fields)}
        return free | {"noise_std": np.ones(())} if self.fit_noise else free

    def labels(self) -> list[str]:
        """One per shift, in the order in which a dict is flattened."""
        return [
            (f"{name}[{index}]" if leaf.ndim else name).lstrip(".")
            for name, leaf in sorted(self._free().items())
            for index in range(leaf.size)
        ]

    @eqx.filter_jit
    def shifted(self, shifts: ArrayLike) -> tuple[Kernel, Array]:
        factors = ravel_pytree(self._free())[1](jnp.exp(shifts))

        def scale(path: tuple[Any, ...], leaf: Any) -> Any:
            name = _name(path)
            return (
                leaf * factors[name] ** (2 if name.endswith(".variance") else 1) if name in factors else leaf
            )

        return jax.tree.map_with_path(scale, self.kernel), self.noise_std * factors.get("noise_std", 1.0)


@eqx.filter_jit
@jax.value_and_grad
def _likelihood_and_slope(shifts: Vector, problem: _Problem) -> Float[Array, ""]:
    kernel, noise_std = problem.shifted(shifts)
    return log_marginal_likelihood(
        kernel, problem.points, problem.readings, noise_std=noise_std, mean=problem.mean
    )


def _bounds(
    labels: list[str], distinct: int, total: int, max_factor: float, prior_readings: float
) -> tuple[np.ndarray, np.ndarray]:
    full = math.log(max_factor)
    evidence = np.array([total if label == "noise_std" else distinct for label in labels])
    earned = full * evidence / (evidence + prior_readings)
    grows_confident = np.array([_is_lengthscale(label) for label in labels], dtype=bool)
    return -np.where(grows_confident, full, earned), np.where(grows_confident, earned, full)


def _is_lengthscale(label: str) -> bool:
    return label.rpartition(".")[2].startswith("lengthscale")


def _minimize(
    problem: _Problem, start: Vector, lower: Vector, upper: Vector, prior_std: float, max_steps: int
) -> tuple[Vector, float, bool]:
    """The best shifts, their loss, and whether the search converged."""

    def loss_and_gradient(shifts: Vector) -> tuple[float, Vector]:
        likelihood, slope = map(np.asarray, _likelihood_and_slope(shifts, problem))
        loss, gradient = 0.5 * np.sum((shifts / prior_std) ** 2) - likelihood, shifts / prior_std**2 - slope
        # Dividing by the number of readings lets one tolerance serve any amount of data.
        return float(loss) / len(problem.readings), gradient / len(problem.readings)

    if not start.size:
        return start, loss_and_gradient(start)[0], True
    result = minimize(
        loss_and_gradient,
        start,
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(lower, upper),
        options={"maxiter": max_steps, "gtol": _GRADIENT_TOLERANCE},
    )
    return result.x, float(result.fun), bool(result.success)

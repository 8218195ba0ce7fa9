"""Everything that a rule may see: posteriors, confidence bounds and sets, on a fixed array of points."""

import functools
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._blocks import Indices, Mask, Values
from safebo.confidence import Interval
from safebo.errors import InputError
from safebo.gp.posterior import Posterior
from safebo.history import History
from safebo.model import Model

__all__ = ["Belief", "Output"]


class Output(eqx.Module):
    """What is believed about one output at every point.

    Attributes:
        mean: μ.
        lower: The lower confidence bound, intersected over time.
        upper: The upper one.
        beta: The present width β.
        number: The output's position in the model.
    """

    mean: Values
    lower: Values
    upper: Values
    beta: Float[Array, ""]
    posterior: Posterior
    number: int = eqx.field(static=True)

    @property
    def variance(self) -> Values:
        """σ² of the latent function."""
        return self.posterior.variance

    @property
    def std(self) -> Values:
        return jnp.sqrt(self.variance)

    @property
    def noise_variance(self) -> Values:
        return self.posterior.noise_variance

    @property
    def prior_variance(self) -> Float[Array, ""]:
        """Divide variances by this before comparing outputs, whose units may differ."""
        return self.posterior.prior_variance

    def covariance(self, rows: Indices, columns: Indices) -> Float[Array, "rows columns"]:
        """A block of the posterior covariance."""
        return self.posterior.covariance(rows, columns)

    def multiply(self, vector: Values) -> Values:
        """The posterior covariance times a vector."""
        return self.posterior.multiply(vector.astype(self.mean.dtype))


class Belief(eqx.Module):
    """What is believed at every point. Sets are boolean masks, so that shapes never change.

    Attributes:
        points: The settings, one per row.
        bounds: Confidence bounds on each output.
        beta: The present width of each output.
        safe: The pessimistic safe set S: certified, or vouched for.
        allowed: The points that the gate will let through, so the only ones whose scores matter.
        valid: False for rows that are padding.
        round: Rounds finished so far.
        history: The readings so far. Rules and certificates are given it.
        certified: On a real machine, what the model certifies. A learned output is not judged by its bounds.
        bounds_at_readings: On a real machine, the present bounds at the history's points, for a certificate.
    """

    model: Model
    points: Float[Array, "points dims"]
    posteriors: tuple[Posterior, ...]
    bounds: Interval
    beta: Float[Array, " outputs"]
    safe: Mask
    allowed: Mask
    valid: Mask
    round: Int[Array, ""]
    history: History | None = None
    certified: Mask | None = None
    bounds_at_readings: Interval | None = None

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(self._output(number) for number in range(len(self.model.priors)))

    @property
    def objective(self) -> Output:
        if self.model.objective is None:
            raise InputError(
                "This rule needs an objective, and the model has none. Add one, or use vtl or itl."
            )
        if len(self.model.objectives) > 1:
            raise InputError("This rule takes one objective, and there are several. Use vtl-ts or itl-ts.")
        return self._output(self.model.objective)

    @property
    def constraints(self) -> tuple[Output, ...]:
        """One margin for each side of each limit, turned so that it is safe where it is at least zero."""
        margins = []
        for side in self.model.sides:
            output = self._output(side.output)
            lower, upper = (side.margin(bound) for bound in (output.lower, output.upper)[:: side.sign])
            margins.append(
                Output(side.margin(output.mean), lower, upper, output.beta, output.posterior, side.output)
            )
        return tuple(margins)

    @property
    def maybe_safe(self) -> Mask:
        """The optimistic safe set Ŝ, which contains S."""
        return self.safe | self.where_all(constraint.upper >= 0 for constraint in self.constraints)

    @property
    def uncertainty(self) -> Values:
        """Σ over outputs of σ, each in units of its prior standard deviation."""
        return jnp.asarray(sum(jnp.sqrt(output.variance / output.prior_variance) for output in self.outputs))

    @property
    def model_certifies(self) -> Mask:
        """Where the bounds keep every limit, or the model of a real machine says so."""
        if self.certified is not None:
            return self.certified & self.valid
        return self.where_all(each.lower >= 0 for each in self.constraints)

    def where_all(self, conditions: Iterable[Mask]) -> Mask:
        """The valid points that meet every condition."""
        return functools.reduce(jnp.logical_and, conditions, self.valid)

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "outputs points count"]:
        """Joint posterior samples of every output."""
        samples = []
        for posterior, group_key in zip(
            self.posteriors, jax.random.split(key, len(self.posteriors)), strict=True
        ):
            deviations = jnp.split(
                posterior.sample_deviations(group_key, count * len(posterior.mean)),
                len(posterior.mean),
                axis=1,
            )
            samples.append(
                [mean[:, None] + part for mean, part in zip(posterior.mean, deviations, strict=True)]
            )
        places = map(self.model.locate, range(len(self.model.priors)))
        return jnp.stack([samples[group][row] for group, row in places])

    def _output(self, number: int) -> Output:
        group, row = self.model.locate(number)
        posterior, bounds = self.posteriors[group], self.bounds
        return Output(
            posterior.mean[row],
            bounds.lower[number],
            bounds.upper[number],
            self.beta[number],
            posterior,
            number,
        )


def require_limits(belief: Belief) -> None:
    if not belief.model.limits:
        raise InputError("This method explores a safe set, and the model has no limit. Add one, or use vtl.")

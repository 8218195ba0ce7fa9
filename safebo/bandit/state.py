"""What is known after some labels, and the base class of the methods that ask for more."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo.bandit.bound import Certificate
from safebo.confidence import Evidence, Interval

PerCell = Float[Array, " cells"]
Scalar = Float[Array, ""]


class State(eqx.Module):
    """A ranking problem and the labels so far. Counts are whole numbers held as floats.

    Attributes:
        weights: Each cell's share of the population.
        available: The most labels that each cell can give; infinite where there is no limit.
        tie_break: A random permutation. Of two cells with one score, the lower entry ranks first.
        round: Batches told so far.
        interval: Bounds on the rates that hold at all times with probability 1 - δ, whatever the method.
        crossed: Whether new bounds have ever contradicted older ones.
        active: Cells that the method has not set aside for good.
        population: Labels drawn from the whole population, not from a cell: how many, how many positive.
    """

    weights: PerCell
    epsilon: Scalar
    delta: Scalar
    available: PerCell
    tie_break: Int[Array, " cells"]
    round: Int[Array, ""]
    counts: PerCell
    positives: PerCell
    interval: Interval
    crossed: Bool[Array, ""]
    active: Bool[Array, " cells"]
    population: Float[Array, "2"]

    @property
    def means(self) -> PerCell:
        """The share of positives in each cell; 0 where there is no label yet."""
        return self.positives / jnp.maximum(self.counts, 1)

    @property
    def labels(self) -> Scalar:
        return jnp.sum(self.counts) + self.population[0]

    @property
    def open(self) -> Bool[Array, " cells"]:
        """Cells that can give another label."""
        return self.counts < self.available

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.round, self.counts)


class Method(eqx.Module):
    """A way to spend labels. Only `wanted` must be written. Everything here runs under jit."""

    # Where this is false, `simulate` saves time by passing a certificate that is out of date.
    reads_certificate: ClassVar[bool] = True

    @abc.abstractmethod
    def wanted(self, state: State, certificate: Certificate) -> PerCell:
        """How many more labels to ask of each cell."""

    def scores(self, state: State) -> PerCell:
        """Higher ranks first."""
        return state.means

    def finished(self, state: State, certificate: Certificate) -> Bool[Array, ""]:
        return certificate.bound <= state.epsilon

    def still_active(self, state: State) -> Bool[Array, " cells"]:
        """`state.active` after a batch has been told."""
        return state.active

    def draws_from_population(self) -> bool:
        """Whether a simulation adds a label of the whole population for each label of the busiest cell."""
        return False


def tenth_more(counts: Array) -> Array:
    """max(1, ⌊n/10⌋). Growing by a tenth reaches n labels in O(log n) rounds and overshoots by little."""
    return jnp.maximum(1, counts // 10)

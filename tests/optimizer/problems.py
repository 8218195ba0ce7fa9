"""Small problems, each stated twice: for safebo and for the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.gaussian_process import kernels as reference

from safebo import Finite, Limit, Model, Optimizer, Prior
from safebo.kernels import RBF, Matern12, Matern52
from safebo.rules import Uncertainty
from tests.optimizer.oracle import Dense

BETA = 2.5
POINTS = np.random.default_rng(0).uniform(-2, 2, (150, 2))
FIRST = np.argsort((POINTS**2).sum(axis=1))[:6]
TRUTH = np.stack(
    [np.sin(POINTS @ [1.0, 0.5]), 2.2 - 0.6 * (POINTS**2).sum(axis=1), POINTS[:, 0] + 0.3], axis=1
)

init, tell, ask = jax.jit(Optimizer.init), jax.jit(Optimizer.tell), jax.jit(Optimizer.ask)


class Idle(Uncertainty):
    """A rule with no memory that accepts a low-rank prior, so that one compiled `tell` serves every test."""

    favours_low_rank = True


def noise_std(point):
    return 0.1 + 0.02 * jnp.abs(point[0])


def trend(point):
    return 0.5 * point[0]


@functools.cache
def optimizer(kind, capacity=40):
    """Two outputs share a covariance; the third has its own units, noise and mean, and a two-sided limit."""
    shared, own = (RBF(1.0), RBF(1.5)) if kind == "smooth" else (Matern52(1.5), Matern12(12.0))
    priors = [Prior(shared, 0.1), Prior(shared, 0.1), Prior(4.0 * own, noise_std, mean=trend)]
    model = Model(priors, [Limit(1, at_least=0.0), Limit(2, at_least=-2.0, at_most=2.2)])
    representation = "auto" if kind == "smooth" else "exact"
    return Optimizer(
        Finite(POINTS), model, Idle(), beta=BETA, capacity=capacity, representation=representation
    )


def oracle(kind):
    shared, own = (
        (reference.RBF(1.0), reference.RBF(1.5))
        if kind == "smooth"
        else (reference.Matern(1.5, nu=2.5), reference.Matern(12.0, nu=0.5))
    )
    noise, mean = np.full(TRUTH.T.shape, 0.1), np.zeros(TRUTH.T.shape)
    noise[2], mean[2] = 0.1 + 0.02 * np.abs(POINTS[:, 0]), 0.5 * POINTS[:, 0]
    return Dense(
        POINTS, [shared, shared, 4.0 * own], noise, mean, [(1, 1, 0.0), (2, 1, -2.0), (2, -1, 2.2)], BETA
    )


class Twin:
    """safebo and the oracle, told the same readings."""

    def __init__(self, kind, seed=0, capacity=40):
        self.optimizer, self.dense = optimizer(kind, capacity), oracle(kind)
        self.generator = np.random.default_rng(seed)
        readings = self.read(FIRST)
        self.state = init(self.optimizer, None, POINTS[FIRST], readings)
        self.dense.tell(FIRST, readings)

    def read(self, indices):
        return TRUTH[indices] + 0.03 * self.generator.standard_normal((len(indices), 3))

    def tell(self, index):
        readings = self.read([index])
        self.state, report = tell(self.optimizer, self.state, POINTS[index], readings[0])
        assert not report.crossed
        self.dense.tell([index], readings)

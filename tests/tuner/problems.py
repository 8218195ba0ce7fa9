"""A plant with two parameters, an objective and two limits, and tuners for it."""

import numpy as np

from safebo import Box, Limit, Model, Prior, grid
from safebo.gp.hyperprior import Learned
from safebo.kernels import Matern52
from safebo.tuner import Tuner, Tuning

NOISE, SEEDS = 0.02, np.zeros((1, 2))
BOX, GRID = Box([-2, -2], [2, 2]), grid([-1, -1], [1, 1], 21)
MODEL = Model(
    [Prior(4 * Matern52(1.5), NOISE, mean) for mean in (None, 0.0, 0.0)],
    [Limit(1, at_least=0.0), Limit(2, at_least=-1.5, at_most=1.5)],
)


def truth(points):
    x, y = np.transpose(points)
    return np.stack([x + 0.5 * y, 1 - x**2 - y**2, 0.3 + x * y - y], axis=-1)


def tuner_on(domain, rule, *, learned, **settings):
    surrogates = [Learned() if each else None for each in np.broadcast_to(learned, 3)]
    return Tuner(Tuning(domain, MODEL, rule, surrogates=surrogates, **settings), SEEDS)

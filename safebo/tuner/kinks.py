"""Kinks: an output that is flat and then steep, or the largest of several, is no draw from any one GP.

It shows in the forecasts' record, which is mostly good and now and then far out. The more likely that record
makes kinks, the heavier are the output's tails.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from safebo import constants
from safebo.tuner.trials import Trials


def most_freedom(trials: Trials) -> Float[np.ndarray, " outputs"]:
    """The degrees of freedom that each output's predictions may have at most."""
    share, spread = constants.KINK_SHARE, constants.KINK_SPREAD
    # The last digits of a deviation depend on how many trials were forecast together, and must not matter.
    squares = np.minimum(np.abs(trials.deviations), constants.SURPRISE).round(1) ** 2
    # The likelihood of each deviation with kinks, over that without. Zero stands for no forecast.
    ratios = 1 - share + share / spread * np.exp(squares * (1 - spread**-2) / 2)
    evidence = np.log(ratios).sum(axis=0, where=squares > 0)
    return constants.KINK_FREEDOM / expit(np.log(constants.KINK_ODDS) + evidence)

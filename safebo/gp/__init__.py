"""GP posteriors on a set of points, in two representations, and hyperparameter fitting."""

from safebo.gp.exact import ExactPosterior
from safebo.gp.fitting import fit_hyperparameters, log_marginal_likelihood
from safebo.gp.low_rank import LowRankPosterior
from safebo.gp.posterior import Posterior

__all__ = [
    "ExactPosterior",
    "LowRankPosterior",
    "Posterior",
    "fit_hyperparameters",
    "log_marginal_likelihood",
]

"""GP posteriors on a set of points, in two representations, and hyperparameter fitting."""

from safebo.gp.fitting import fit_hyperparameters, log_marginal_likelihood

__all__ = ["fit_hyperparameters", "log_marginal_likelihood"]

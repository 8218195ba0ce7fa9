"""GPs: jitted posteriors on a set of points, the surrogate of a real machine, and hyperparameter fitting."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from safebo.gp.fitting import fit_hyperparameters, log_marginal_likelihood

__all__ = ["fit_hyperparameters", "log_marginal_likelihood"]


def __getattr__(name: str) -> Any:
    # On first use, since importing SciPy's optimizers would slow down every command.
    if name in __all__:
        return getattr(importlib.import_module("safebo.gp.fitting"), name)
    raise AttributeError(f"module 'safebo.gp' has no attribute {name!r}")

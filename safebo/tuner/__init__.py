"""The protocol for a real machine, in plain Python over one table of trials."""

from safebo.tuner.acquisition import MOST_OUTPUTS_SHOWN
from safebo.tuner.axes import Axes, Dimension
from safebo.tuner.core import Choice, Tuner, View
from safebo.tuner.exclusions import FormulaLimit, KnownLimits, LinearEqualities, LinearLimits, StepLimit
from safebo.tuner.placement import tied, within
from safebo.tuner.trials import MOST_TRIALS, Batch, Trials
from safebo.tuner.tuning import Tuning

__all__ = [
    "MOST_OUTPUTS_SHOWN",
    "MOST_TRIALS",
    "Axes",
    "Batch",
    "Choice",
    "Dimension",
    "FormulaLimit",
    "KnownLimits",
    "LinearEqualities",
    "LinearLimits",
    "StepLimit",
    "Trials",
    "Tuner",
    "Tuning",
    "View",
    "tied",
    "within",
]

"""The protocol for a real machine, in plain Python over one table of trials."""

from safebo.gp.emulator import SourceRows
from safebo.tuner.axes import Axes, Dimension
from safebo.tuner.core import Tuner
from safebo.tuner.exclusions import FormulaLimit, KnownLimits, LinearEqualities, LinearLimits, StepLimit
from safebo.tuner.placement import tied, within
from safebo.tuner.queries import MOST_SOURCE_CALLS, MOST_SOURCE_ROWS
from safebo.tuner.trials import MOST_TRIALS, Batch, Trials
from safebo.tuner.tuning import Tuning
from safebo.tuner.views import Choice, View

__all__ = [
    "MOST_SOURCE_CALLS",
    "MOST_SOURCE_ROWS",
    "MOST_TRIALS",
    "Axes",
    "Batch",
    "Choice",
    "Dimension",
    "FormulaLimit",
    "KnownLimits",
    "LinearEqualities",
    "LinearLimits",
    "SourceRows",
    "StepLimit",
    "Trials",
    "Tuner",
    "Tuning",
    "View",
    "tied",
    "within",
]

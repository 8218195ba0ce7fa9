"""The pure optimizer: init, ask, tell and recommend, and all that decides what is safe or what is next."""

from safebo.gp.weighted import Learned
from safebo.optimizer.axes import Axes, Dimension
from safebo.optimizer.core import Optimizer
from safebo.optimizer.exclusions import LinearLimits, StepLimit
from safebo.optimizer.runner import MOST_TRIALS, VIEW_SIZE, Runner, capacity_for
from safebo.optimizer.safeguards import SURPRISE, Safeguards
from safebo.optimizer.search import LineSearch, RaySearch
from safebo.optimizer.state import Proposal, Report, State, Status
from safebo.optimizer.steps import View, own_settings
from safebo.optimizer.waits import explained_wait

__all__ = [
    "MOST_TRIALS",
    "SURPRISE",
    "VIEW_SIZE",
    "Axes",
    "Dimension",
    "Learned",
    "LineSearch",
    "LinearLimits",
    "Optimizer",
    "Proposal",
    "RaySearch",
    "Report",
    "Runner",
    "Safeguards",
    "State",
    "Status",
    "StepLimit",
    "View",
    "capacity_for",
    "explained_wait",
    "own_settings",
]

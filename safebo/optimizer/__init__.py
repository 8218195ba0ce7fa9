"""The pure optimizer: init, ask and tell, on finite domains and on boxes."""

from safebo.optimizer.core import Optimizer
from safebo.optimizer.lines import LineSearch
from safebo.optimizer.state import Proposal, Report, State, Status

__all__ = ["LineSearch", "Optimizer", "Proposal", "Report", "State", "Status"]

"""The papers' protocol, as a pure optimizer: init, ask, tell and recommend.

`RaySearch`, `Safeguards` and `Learned` are the settings with which a `Method` asks for the other protocol.
"""

from safebo.gate import Status
from safebo.gp.hyperprior import Learned
from safebo.optimizer.core import Optimizer
from safebo.optimizer.state import Proposal, Report, State
from safebo.safeguards import Safeguards
from safebo.searches import LineSearch, RaySearch

__all__ = [
    "Learned",
    "LineSearch",
    "Optimizer",
    "Proposal",
    "RaySearch",
    "Report",
    "Safeguards",
    "State",
    "Status",
]

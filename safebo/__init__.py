"""Safe Bayesian optimization in JAX.

Names load on first use, so that `import safebo` and `safebo --help` do not pay for importing jax.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from safebo._version import __version__ as __version__
from safebo.errors import InputError, SafeBOError, StorageError

# In a checkout, safebo/envs is a link to envs/. Git on Windows makes a plain file of it, so look there too.
if os.path.isfile(os.path.join(__path__[0], "envs")):
    __path__.append(os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    from safebo.belief import Belief
    from safebo.confidence import ConstantWidth, ScheduledWidth, TheoryWidth
    from safebo.domains import Box, Finite, grid
    from safebo.lipschitz import Lipschitz
    from safebo.model import Limit, Model, Prior
    from safebo.optimizer import LineSearch, Optimizer, Status
    from safebo.selection import select
    from safebo.simulator import Simulator
    from safebo.study import Choice, Constraint, Inequality, Objective, Observable, Range, Study
    from safebo.tasks import Task, World

_SUBMODULES = (
    "bandit",
    "confidence",
    "envs",
    "experiments",
    "gp",
    "kernels",
    "optimizer",
    "plotting",
    "rules",
    "safety",
    "selection",
    "study",
    "targets",
)
_EXPORTS = {
    "belief": ("Belief",),
    "confidence": ("ConstantWidth", "ScheduledWidth", "TheoryWidth"),
    "domains": ("Box", "Finite", "grid"),
    "lipschitz": ("Lipschitz",),
    "model": ("Limit", "Model", "Prior"),
    "optimizer": ("LineSearch", "Optimizer", "Status"),
    "selection": ("select",),
    "simulator": ("Simulator",),
    "study": ("Choice", "Constraint", "Inequality", "Objective", "Observable", "Range", "Study"),
    "tasks": ("Task", "World"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [
    "Belief",
    "Box",
    "Choice",
    "ConstantWidth",
    "Constraint",
    "Finite",
    "Inequality",
    "InputError",
    "Limit",
    "LineSearch",
    "Lipschitz",
    "Model",
    "Objective",
    "Observable",
    "Optimizer",
    "Prior",
    "Range",
    "SafeBOError",
    "ScheduledWidth",
    "Simulator",
    "Status",
    "StorageError",
    "Study",
    "Task",
    "TheoryWidth",
    "World",
    "grid",
    "select",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"safebo.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"safebo.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'safebo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])

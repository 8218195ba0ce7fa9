"""Safe Bayesian optimization in JAX.

Names load on first use, so that `import safebo` and `safebo --help` do not pay for importing jax.
"""

import importlib
from typing import TYPE_CHECKING, Any

from safebo.errors import InputError, SafeBOError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from safebo.selection import select

_SUBMODULES = ("bandit", "confidence", "envs", "kernels", "selection")
_HOMES = {"select": "selection"}

__all__ = ["InputError", "SafeBOError", "select"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"safebo.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"safebo.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'safebo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])

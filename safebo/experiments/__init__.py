"""Running rules on tasks: one run, sweeps over seeds, and their results."""

from safebo._cache import cache_compilations
from safebo.experiments.comparison import Comparison, compare
from safebo.experiments.driver import simulate
from safebo.experiments.folder import load_results
from safebo.experiments.methods import Method
from safebo.experiments.protocol import build_optimizer
from safebo.experiments.results import Results
from safebo.experiments.run import Run
from safebo.experiments.sweeps import sweep

__all__ = [
    "Comparison",
    "Method",
    "Results",
    "Run",
    "build_optimizer",
    "cache_compilations",
    "compare",
    "load_results",
    "simulate",
    "sweep",
]

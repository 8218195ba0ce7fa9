"""Running rules on tasks: one run, sweeps over seeds, and their results."""

from safebo.experiments.driver import Run, simulate
from safebo.experiments.folder import load_results
from safebo.experiments.protocol import build_optimizer
from safebo.experiments.results import Results
from safebo.experiments.sweeps import sweep

__all__ = ["Results", "Run", "build_optimizer", "load_results", "simulate", "sweep"]

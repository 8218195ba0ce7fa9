"""The commands are tested on the same cases as the functions behind them."""

from tests.experiments.conftest import cache, quick_compilation, standard
from tests.selection.conftest import case, probabilities

__all__ = ["cache", "case", "probabilities", "quick_compilation", "standard"]

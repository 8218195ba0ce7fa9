"""Searches: how candidates are found on a box, which has too many settings to list."""

from safebo.optimizer.search.base import Scout, Search
from safebo.optimizer.search.line import LineSearch
from safebo.optimizer.search.rays import RaySearch

__all__ = ["LineSearch", "RaySearch", "Scout", "Search"]

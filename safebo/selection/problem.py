"""What a selection rule is given, and what it yields."""

import dataclasses
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from safebo.selection.rows import Rows

Picks: TypeAlias = Iterator[tuple[int, float]]
"""Rows of the pool with their gains, best first. The caller stops after `Problem.k` at the latest."""


@dataclasses.dataclass(frozen=True)
class Problem:
    """The checked arguments of `select`. An input that the rule does not use is an empty array."""

    pool: Rows
    targets: Float[np.ndarray, "targets width"]
    probabilities: Float[np.ndarray, "rows classes"]
    k: int
    noise_variance: float
    chosen: Int[np.ndarray, " chosen"]
    available: Bool[np.ndarray, " rows"]
    allow_copies: bool
    max_targets: int | None
    radius: float | None
    random: np.random.Generator

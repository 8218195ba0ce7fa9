"""A paper's claim beside what was measured."""

from typing import Any, NamedTuple


class Claim(NamedTuple):
    """`measured` and `holds` are computed from the run, never typed in.

    `own` marks a target or a check of this project's, which the count of the papers' claims leaves out.
    """

    experiment: str
    claim: str
    measured: str
    holds: bool
    own: bool = False


def clearly_above(first: Any, second: Any) -> bool:
    """By two standard errors of the differences, since both arrays come from the same seeds."""
    gaps = first - second
    return len(gaps) > 1 and bool(gaps.mean() > 2 * gaps.std(ddof=1) / len(gaps) ** 0.5)

"""A paper's claim beside what was measured."""

from typing import NamedTuple


class Claim(NamedTuple):
    """`measured` and `holds` are computed from the run, never typed in."""

    experiment: str
    claim: str
    measured: str
    holds: bool

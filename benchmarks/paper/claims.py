"""A paper's claim beside what was measured, and how its verdict is reached."""

import enum
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

BySeed: TypeAlias = Float[np.ndarray, " seeds"]

FIRST_SEED = 2000  # Settings are tried out on lower seeds, and claims are judged from here on.


class Verdict(enum.StrEnum):
    HOLDS = "holds"
    INCONCLUSIVE = "inconclusive"
    OTHER_PROTOCOL = "other protocol"
    CONTRADICTED = "contradicted"


class Claim(NamedTuple):
    """What a paper says at `place`. `measured` and `verdict` are computed from the run, never typed in."""

    place: str
    experiment: str
    claim: str
    measured: str
    verdict: Verdict


class Check(NamedTuple):
    """A target of this project's own, which no paper is responsible for."""

    experiment: str
    claim: str
    measured: str
    holds: bool


Finding: TypeAlias = Claim | Check


def fresh_seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def positive(values: BySeed) -> Verdict:
    """Whether the mean is above zero, or below it, by two standard errors."""
    if len(values) < 2:
        return Verdict.INCONCLUSIVE
    margin = 2 * values.std(ddof=1) / len(values) ** 0.5
    if abs(values.mean()) <= margin:
        return Verdict.INCONCLUSIVE
    return Verdict.HOLDS if values.mean() > 0 else Verdict.CONTRADICTED


def clearly_above(first: BySeed, second: BySeed | float) -> bool:
    """By two standard errors of the differences, since both arrays come from the same seeds."""
    return positive(first - second) == Verdict.HOLDS


def observed(happened: bool) -> Verdict:
    """For a claim that one run settles, as it involves no mean over seeds."""
    return Verdict.HOLDS if happened else Verdict.CONTRADICTED


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    """A claim of several parts is as good as its worst."""
    return max(verdicts, key=list(Verdict).index)


def under_other_protocol(claim: Claim) -> Claim:
    """An experiment that only stands in for the paper's cannot contradict it."""
    return claim._replace(verdict=Verdict.OTHER_PROTOCOL) if claim.verdict == Verdict.CONTRADICTED else claim

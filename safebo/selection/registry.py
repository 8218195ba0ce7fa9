"""The selection rules by name, with the inputs that each needs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from safebo.errors import unknown_name
from safebo.selection import coverage, greedy, heuristics
from safebo.selection.problem import Picks, Problem


class Rule(NamedTuple):
    picks: Callable[[Problem], Picks]
    needs_targets: bool = False
    needs_probabilities: bool = False
    needs_embeddings: bool = True


_TRANSDUCTIVE = {"vtl": greedy.vtl, "itl": greedy.itl, "mm-itl": greedy.mm_itl, "ctl": greedy.ctl}
_RULES = {
    **{name: Rule(partial(greedy.greedy, start), True) for name, start in _TRANSDUCTIVE.items()},
    **{f"{name}-top-b": Rule(partial(greedy.top_b, start), True) for name, start in _TRANSDUCTIVE.items()},
    "cosine": Rule(heuristics.cosine, needs_targets=True),
    "information-density": Rule(heuristics.information_density, True, needs_probabilities=True),
    "random": Rule(heuristics.random, needs_embeddings=False),
    "uncertainty": Rule(partial(greedy.greedy, greedy.uncertainty)),
    "undirected-itl": Rule(partial(greedy.greedy, greedy.undirected_itl)),
    "undirected-vtl": Rule(partial(greedy.greedy, greedy.undirected_vtl)),
    "max-distance": Rule(coverage.max_distance),
    "kmeans++": Rule(coverage.kmeans_plus_plus),
    "max-entropy": Rule(heuristics.max_entropy, needs_probabilities=True, needs_embeddings=False),
    "least-confidence": Rule(heuristics.least_confidence, needs_probabilities=True, needs_embeddings=False),
    "min-margin": Rule(heuristics.min_margin, needs_probabilities=True, needs_embeddings=False),
    "typiclust": Rule(coverage.typiclust),
    "probcover": Rule(coverage.probcover),
}
RULES: tuple[str, ...] = tuple(_RULES)


def find_rule(name: str) -> Rule:
    if name not in RULES:
        raise unknown_name("selection rule", name, RULES)
    return _RULES[name]

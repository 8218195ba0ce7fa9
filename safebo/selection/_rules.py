"""The selection rules by name, with the inputs that each needs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from safebo.errors import unknown_name
from safebo.selection import _coverage, _greedy, _heuristics
from safebo.selection._problem import Picks, Problem


class Rule(NamedTuple):
    picks: Callable[[Problem], Picks]
    needs_targets: bool = False
    needs_probabilities: bool = False
    needs_embeddings: bool = True


_TRANSDUCTIVE = {"vtl": _greedy.vtl, "itl": _greedy.itl, "mm-itl": _greedy.mm_itl, "ctl": _greedy.ctl}
_RULES = {
    **{name: Rule(partial(_greedy.greedy, start), True) for name, start in _TRANSDUCTIVE.items()},
    **{f"{name}-top-b": Rule(partial(_greedy.top_b, start), True) for name, start in _TRANSDUCTIVE.items()},
    "cosine": Rule(_heuristics.cosine, needs_targets=True),
    "information-density": Rule(_heuristics.information_density, True, needs_probabilities=True),
    "random": Rule(_heuristics.random, needs_embeddings=False),
    "uncertainty": Rule(partial(_greedy.greedy, _greedy.uncertainty)),
    "undirected-itl": Rule(partial(_greedy.greedy, _greedy.undirected_itl)),
    "undirected-vtl": Rule(partial(_greedy.greedy, _greedy.undirected_vtl)),
    "max-distance": Rule(_coverage.max_distance),
    "kmeans++": Rule(_coverage.kmeans_plus_plus),
    "max-entropy": Rule(_heuristics.max_entropy, needs_probabilities=True, needs_embeddings=False),
    "least-confidence": Rule(_heuristics.least_confidence, needs_probabilities=True, needs_embeddings=False),
    "min-margin": Rule(_heuristics.min_margin, needs_probabilities=True, needs_embeddings=False),
    "typiclust": Rule(_coverage.typiclust),
    "probcover": Rule(_coverage.probcover),
}
RULES: tuple[str, ...] = tuple(_RULES)


def find_rule(name: str) -> Rule:
    if name not in RULES:
        raise unknown_name("selection rule", name, RULES)
    return _RULES[name]

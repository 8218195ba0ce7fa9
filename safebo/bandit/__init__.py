"""Active bipartite ranking: order rows or cells by their chance of being positive, from few labels."""

from safebo.bandit.active_rank import ActiveRank
from safebo.bandit.baselines import ActiveClassification, Naive, Passive
from safebo.bandit.bound import Certificate, certificate
from safebo.bandit.cells import Cells
from safebo.bandit.certified import Certified
from safebo.bandit.feature_ranker import FeatureRanker
from safebo.bandit.hardness import Complexity, complexity
from safebo.bandit.methods import METHODS
from safebo.bandit.pool_ranker import PoolRanker
from safebo.bandit.ranker import Ranker
from safebo.bandit.roc import Curve, auc, regret, roc_curve, scores_of
from safebo.bandit.simulation import Runs, simulate
from safebo.bandit.state import Method, State
from safebo.bandit.step import Request, Status, ask, init, tell

__all__ = [
    "METHODS",
    "ActiveClassification",
    "ActiveRank",
    "Cells",
    "Certificate",
    "Certified",
    "Complexity",
    "Curve",
    "FeatureRanker",
    "Method",
    "Naive",
    "Passive",
    "PoolRanker",
    "Ranker",
    "Request",
    "Runs",
    "State",
    "Status",
    "ask",
    "auc",
    "certificate",
    "complexity",
    "init",
    "regret",
    "roc_curve",
    "scores_of",
    "simulate",
    "tell",
]

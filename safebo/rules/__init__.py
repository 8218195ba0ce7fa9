"""Decision rules: `(belief, key) -> scores`. The optimizer, never the rule, applies the safety gate."""

from safebo.rules.base import Rule
from safebo.rules.classic import EIC, LocalUncertainty, Random, SafeUCB, Uncertainty
from safebo.rules.goose import GoOSE
from safebo.rules.ise import ISE, ISEBO, MES
from safebo.rules.itl import ITL
from safebo.rules.safeopt import HeuristicSafeOpt, SafeOpt, StageOpt, WidestSafeOpt
from safebo.rules.transductive import CTL, MMITL
from safebo.rules.truvar import TruVar
from safebo.rules.vtl import VTL

__all__ = [
    "CTL",
    "EIC",
    "ISE",
    "ISEBO",
    "ITL",
    "MES",
    "MMITL",
    "VTL",
    "GoOSE",
    "HeuristicSafeOpt",
    "LocalUncertainty",
    "Random",
    "Rule",
    "SafeOpt",
    "SafeUCB",
    "StageOpt",
    "TruVar",
    "Uncertainty",
    "WidestSafeOpt",
]

"""Rules by name."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from safebo.errors import InputError, unknown_name
from safebo.lipschitz import Lipschitz
from safebo.rules.base import Rule, as_rule
from safebo.rules.classic import EIC, LocalUncertainty, Random, SafeUCB, Uncertainty
from safebo.rules.goose import GoOSE
from safebo.rules.ise import ISE, ISEBO, MES
from safebo.rules.itl import ITL
from safebo.rules.safeopt import HeuristicSafeOpt, SafeOpt, StageOpt, WidestSafeOpt
from safebo.rules.transductive import CTL, MMITL
from safebo.rules.truvar import TruVar
from safebo.rules.vtl import VTL
from safebo.safety import Certificate, LipschitzBounds, NoGate
from safebo.targets import PotentialExpanders, Targets, Thompson

DEFAULT_RULE = "vtl-ts"  # Chosen by benchmarks/paper/suite.py. Programs look its results up by this name.


class NamedRule(NamedTuple):
    """How to build a rule, and what it needs for that.

    Attributes:
        needs: "targets" if `build` takes the problem's target set, "estimated" or "true" if it takes
            Lipschitz constants, and "" if it takes nothing.
        gated: False for a baseline that is published without a safety gate.
    """

    summary: str
    build: Callable[..., Rule]
    needs: str = ""
    gated: bool = True


def _transductive(name: str, rule: Callable[..., Rule], summary: str) -> dict[str, NamedRule]:
    return {
        name: NamedRule(summary, rule, "targets"),
        f"{name}-ts": NamedRule(
            f"{name} on Thompson samples of the optimum", functools.partial(rule, Thompson())
        ),
        f"{name}-expanders": NamedRule(
            f"{name} on points of undecided safety", functools.partial(rule, PotentialExpanders())
        ),
    }


RULES: dict[str, NamedRule] = {
    **_transductive("vtl", VTL, "lower the targets' total variance"),
    "vtl-ts-30": NamedRule("vtl-ts with 30 samples in place of 10", functools.partial(VTL, Thompson(30))),
    **_transductive("itl", ITL, "gain information about the targets"),
    **_transductive("mm-itl", MMITL, "gain information about each target by itself"),
    **_transductive("ctl", CTL, "correlate with the targets"),
    "safeopt": NamedRule("SafeOpt, Lipschitz constant estimated from the prior", SafeOpt, "estimated"),
    "oracle-safeopt": NamedRule("SafeOpt, true Lipschitz constant", SafeOpt, "true"),
    "heuristic-safeopt": NamedRule("SafeOpt on the GP's own safe set", HeuristicSafeOpt),
    "widest-safeopt": NamedRule(
        "the same by the widest scaled interval, as its authors run it", WidestSafeOpt
    ),
    "stageopt": NamedRule("StageOpt, Lipschitz constant estimated from the prior", StageOpt, "estimated"),
    "oracle-stageopt": NamedRule("StageOpt, true Lipschitz constant", StageOpt, "true"),
    "heuristic-stageopt": NamedRule("StageOpt on the GP's own safe set", StageOpt),
    "goose": NamedRule("GoOSE, Lipschitz constant estimated from the prior", GoOSE, "estimated"),
    "oracle-goose": NamedRule("GoOSE, true Lipschitz constant", GoOSE, "true"),
    "ise": NamedRule("information-theoretic safe exploration", ISE),
    "mes": NamedRule("max-value entropy search in the safe set", MES),
    "ise-bo": NamedRule("the larger of ise and mes", ISEBO),
    "truvar": NamedRule("truncated variance reduction", TruVar, "targets"),
    "safe-ucb": NamedRule("the highest upper bound in the safe set", SafeUCB),
    "uncertainty": NamedRule("the most uncertain safe point", Uncertainty),
    "local-uncertainty": NamedRule("the most uncertain safe target", LocalUncertainty, "targets"),
    "random": NamedRule("a random safe point", Random),
    "eic": NamedRule("constrained expected improvement: NO safety gate", EIC, gated=False),
}


def default_rule(seeks_optimum: bool) -> str:
    """The default; or, since its targets are sampled optima, vtl where something else is sought."""
    return DEFAULT_RULE if seeks_optimum else "vtl"


def import_object(reference: str) -> Any:
    """The object that `module:Name` names. The working directory is searched too."""
    module, _, name = reference.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot load {reference!r}: {error}. "
            "Write module:Name, for a module that is installed or in this folder."
        ) from error


def find_rule(name: str) -> NamedRule:
    """A built-in rule, or a user's own as `module:Name`: a function, a rule, or a class with no arguments."""
    if name in RULES:
        return RULES[name]
    if ":" not in name:
        raise unknown_name("rule", name, [*RULES, "module:Name"])
    found = import_object(name)
    try:
        rule = as_rule(found() if isinstance(found, type) else found)
    except TypeError as error:
        raise InputError(
            f"Cannot build {name!r}: {error}. Give its fields defaults, or name an instance."
        ) from error
    return NamedRule("a user's rule", lambda: rule)


def build_rule(
    name: str, targets: Targets | None = None, lipschitz: Lipschitz | None = None
) -> tuple[Rule, Certificate | None]:
    """A rule by name, and the certificate that it is published with, if that is not the usual one."""
    named = find_rule(name)
    if named.needs in ("estimated", "true"):
        if lipschitz is None:
            raise InputError(
                f"Rule {name!r} needs Lipschitz constants. State them, or use heuristic-safeopt."
            )
        return named.build(lipschitz), LipschitzBounds(lipschitz)
    rule = named.build(targets) if named.needs == "targets" and targets is not None else named.build()
    return rule, None if named.gated else NoGate()

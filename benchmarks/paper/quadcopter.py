"""Tuning the paper's quadcopter, with every baseline."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from benchmarks.paper import regret
from benchmarks.paper.boxes import tunes_safely
from benchmarks.paper.claims import Claim, Finding, fresh_seeds, observed
from benchmarks.paper.lab import Lab, overview, regret_table
from benchmarks.paper.regret import GOOSE, OURS, SAFEOPT_AND_ISE, THOMPSON
from safebo import Belief
from safebo._files import write_atomically
from safebo.cli._results import violations
from safebo.experiments import Method
from safebo.plotting import plot_regret
from safebo.plotting.style import save_figure
from safebo.safety import NoGate

TASK, SEEDS = "quadcopter", fresh_seeds(25)


def reversed_eic(belief: Belief, key: PRNGKeyArray) -> Float[Array, " points"]:
    """Expected improvement times the chance of being *unsafe*, which is the sign in the authors' code."""
    objective, (constraint,), norm = belief.objective, belief.constraints, jax.scipy.stats.norm
    incumbent = jnp.max(objective.mean, where=belief.safe, initial=jnp.min(objective.mean))
    gap = (objective.mean - incumbent) / objective.std
    improvement = objective.std * (gap * norm.cdf(gap) + norm.pdf(gap))
    return improvement * norm.cdf(-constraint.mean / constraint.std)


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes the reversed EIC alone."""
    lab = Lab(out.parent / "sweeps", quick)
    ungated: dict[str, str | Method] = {"eic-reversed": Method(reversed_eic, certificate=NoGate())}
    if quick:
        write_atomically(out / "quadcopter.md", regret_table([lab.sweep(TASK, ungated, SEEDS)]).encode())
        return []
    figures: dict[str, dict[str, Any]] = {
        "regret": {rule: rule for rule in (*OURS, *SAFEOPT_AND_ISE)} | regret.stageopt(TASK),
        "regret-goose": {rule: rule for rule in (*OURS, *THOMPSON, *GOOSE, "ise-bo")},
    }
    results = lab.sweep(TASK, figures["regret"] | figures["regret-goose"] | {"eic": "eic"} | ungated, SEEDS)
    for name, rules in figures.items():
        save_figure(plot_regret(lab.sweep(TASK, rules, SEEDS), log=True), out / f"{TASK}-{name}.png")
    write_atomically(out / "quadcopter.md", regret_table([results]).encode())
    eic, reversed_ = (overview(results)[rule] for rule in ("eic", "eic-reversed"))
    unsafe = Claim(
        "§5.1; K.4.2",
        TASK,
        "EIC, which has no gate, violates the constraint",
        f"violations: {violations(eic)}. The authors' code weighs by the chance of being unsafe, not safe; "
        f"with that sign, {violations(reversed_)}",
        observed(eic["violations"] > 0),
    )
    return [*regret.shared_claims(results), *regret.expansion_claims(results), unsafe, tunes_safely(results)]

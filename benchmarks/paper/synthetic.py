"""Safe optimization in one and two dimensions."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.paper import regret
from benchmarks.paper.claims import Check, Claim, Finding, all_of, fresh_seeds, observed, positive
from benchmarks.paper.lab import Lab, listing, overview, regret_table
from benchmarks.paper.regret import GOOSE, ON_A_PAR, OURS, SAFEOPT_AND_ISE, THOMPSON, below
from safebo._files import write_atomically
from safebo.experiments import Results
from safebo.plotting import plot_regret, plot_sets
from safebo.plotting.style import save_figure

SEEDS = fresh_seeds(20)
TASKS = ("bumps-1d", "island-2d")
# The README's first command, whose figure it shows.
DEMO_RULES, DEMO_SEEDS = ("itl", "vtl", "safeopt", "ise"), 10


def _sweep(lab: Lab, task: str, out: Path) -> Results:
    """One figure could not hold all the rules, so each group of baselines has its own."""
    figures: dict[str, dict[str, Any]] = {
        "regret": {rule: rule for rule in (*OURS, *SAFEOPT_AND_ISE)} | regret.stageopt(task),
        "regret-goose": {rule: rule for rule in (*OURS, *THOMPSON, *GOOSE, "ise-bo")},
    }
    results = lab.sweep(task, figures["regret"] | figures["regret-goose"], SEEDS)
    for name, rules in figures.items():
        save_figure(plot_regret(lab.sweep(task, rules, SEEDS)), out / f"{task}-{name}.png")
    save_figure(plot_sets(results, "vtl"), out / f"{task}-sets.png")
    return results


def _claims(bumps: Results, island: Results) -> list[Claim]:
    first, last = np.asarray(bumps["itl"].first_regret), {rule: bumps[rule].regret[:, -1] for rule in bumps}
    slower, faster = below(bumps, ["itl"], ["itl-ts"]), below(island, ["itl-ts"], ["itl"])
    on_a_par = f"or on a par (within {ON_A_PAR:.0%})"
    return [
        *regret.shared_claims(bumps),
        *regret.expansion_claims(bumps),
        Claim(
            "K.2; K.4.1, Figure 24",
            bumps.task,
            "Heuristic SafeOpt fails (it ends with over half of its first regret), and ITL and VTL do not",
            f"regret from {first.mean():.3g} to: "
            + listing(overview(bumps), "final_regret", ["heuristic-safeopt", *OURS]),
            all_of(
                [
                    positive(last["heuristic-safeopt"] - first / 2),
                    *(positive(first / 2 - last[rule]) for rule in OURS),
                ]
            ),
        ),
        *regret.shared_claims(island),
        Claim(
            "§5.1; K.2",
            island.task,
            "ISE, which ignores the objective, is worse than ITL and VTL",
            *below(island, OURS, ["ise"]),
        ),
        Claim(
            "K.1, K.2.4, Figure 18",
            island.task,
            f"With Thompson targets, ITL and VTL are better than GoOSE and ISE-BO, {on_a_par}",
            *below(island, THOMPSON, [*GOOSE, "ise-bo"], ON_A_PAR),
        ),
        Claim(
            "K.1, Figure 18",
            f"{bumps.task}, {island.task}",
            "Thompson targets slow ITL down where expansion is hard, and speed it up on the simpler task",
            f"{slower[0]}; and {faster[0]}",
            all_of([slower[1], faster[1]]),
        ),
    ]


def _beyond_regret(lab: Lab, out: Path) -> list[Finding]:
    barrier = lab.sweep("barrier-1d", ["itl-expanders", "oracle-safeopt"], SEEDS)
    save_figure(plot_sets(barrier, "itl-expanders"), out / "barrier-1d-sets.png")
    left = overview(barrier)
    level = overview(lab.sweep("level-set-2d", ["vtl", "itl", "random"], SEEDS[:10]))
    return [
        Claim(
            "K.3, Figure 22",
            "barrier-1d",
            "ITL on expanders certifies the bump beyond an unsafe barrier, and Lipschitz SafeOpt does not",
            f"share certified: {listing(left, 'certified_left')}; violations: {listing(left, 'violations')}",
            observed(
                left["itl-expanders"]["certified_left"] > 0.5 and not left["oracle-safeopt"]["certified_left"]
            ),
        ),
        Check(
            "level-set-2d",
            "Targeting a level set leaves less of it undecided than random safe sampling",
            f"share undecided: {listing(level, 'undecided')}; violations: {listing(level, 'violations')}",
            max(level["vtl"]["undecided"], level["itl"]["undecided"]) < level["random"]["undecided"],
        ),
    ]


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes two rules on bumps-1d."""
    demo = Lab(out.parent / "demo", quick).sweep(
        TASKS[0], DEMO_RULES[1:3] if quick else DEMO_RULES, DEMO_SEEDS
    )
    save_figure(plot_regret(demo), out / "demo-regret.png")
    lab = Lab(out.parent / "sweeps", quick)
    sweeps = [demo] if quick else [_sweep(lab, task, out) for task in TASKS]
    write_atomically(out / "synthetic.md", regret_table(sweeps).encode())
    return [] if quick else [*_claims(*sweeps), *_beyond_regret(lab, out)]

"""Safe optimization in one and two dimensions."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.paper.claims import Claim, clearly_above
from benchmarks.paper.lab import Lab, listing, overview, regret_table
from safebo._files import write_atomically
from safebo.cli._results import violations
from safebo.experiments import Results
from safebo.plotting import plot_regret, plot_sets
from safebo.plotting.style import save_figure

SEEDS = 20
TASKS = ("bumps-1d", "island-2d")
_SAFEOPT_AND_ISE = ("oracle-safeopt", "safeopt", "heuristic-safeopt", "ise")
_GOOSE_AND_ISE_BO = ("oracle-goose", "goose", "ise-bo")
_TRANSDUCTIVE = ("vtl", "itl", "vtl-ts", "itl-ts")


def _leads(results: Results, rivals: Sequence[str], described: str) -> Claim:
    ours, rivals = ([rule for rule in rules if rule in results.rules] for rules in (("vtl", "itl"), rivals))
    unclear = [
        f"{our} is not clearly below {rival}"
        for our in ours
        for rival in rivals
        if not clearly_above(results[rival].regret.mean(axis=1), results[our].regret.mean(axis=1))
    ]
    return Claim(
        results.task,
        f"ITL and VTL have lower mean regret than {described}",
        "; ".join([listing(overview(results), "mean_regret", ours + rivals), *unclear]),
        not unclear,
    )


def _claims(results: Results) -> list[Claim]:
    rows = overview(results)
    violating = [f"{rule} {violations(row)}" for rule, row in rows.items() if row["violations"]]
    return [
        _leads(results, _SAFEOPT_AND_ISE, "every form of SafeOpt, and than ISE"),
        _leads(results, _GOOSE_AND_ISE_BO, "both forms of GoOSE, and than ISE-BO"),
        Claim(
            results.task,
            "No rule violates the constraint",
            ", ".join(violating) or "0 violations",
            not violating,
        ),
    ]


def _beyond_regret(lab: Lab, out: Path) -> list[Claim]:
    barrier = lab.sweep("barrier-1d", ["itl-expanders", "oracle-safeopt"], SEEDS)
    save_figure(plot_sets(barrier, "itl-expanders"), out / "barrier-1d-sets.png")
    left = overview(barrier)
    level = overview(lab.sweep("level-set-2d", ["vtl", "itl", "random"], SEEDS // 2))
    return [
        Claim(
            "barrier-1d",
            "ITL on expanders certifies the bump left of zero, and Lipschitz SafeOpt does not",
            f"share certified: {listing(left, 'certified_left')}; violations: {listing(left, 'violations')}",
            left["itl-expanders"]["certified_left"] > 0.5 and left["oracle-safeopt"]["certified_left"] == 0,
        ),
        Claim(
            "level-set-2d",
            "Targeting a level set leaves less of it undecided than random safe sampling",
            f"share undecided: {listing(level, 'undecided')}; violations: {listing(level, 'violations')}",
            max(level["vtl"]["undecided"], level["itl"]["undecided"]) < level["random"]["undecided"],
            own=True,
        ),
    ]


def run(out: Path, quick: bool) -> list[Claim]:
    """Quick mode takes two rules on bumps-1d."""
    lab = Lab(out.parent / "sweeps", quick)
    tasks = TASKS[:1] if quick else TASKS
    # One figure could not hold all the rules, so each group of baselines has its own.
    figures = {
        "regret": (*_TRANSDUCTIVE, *_SAFEOPT_AND_ISE),
        "regret-goose": (*_TRANSDUCTIVE, *_GOOSE_AND_ISE_BO),
    }
    if quick:
        figures = {"regret": ("vtl", "heuristic-safeopt")}
    every_rule = list(dict.fromkeys(rule for rules in figures.values() for rule in rules))
    sweeps = [lab.sweep(task, every_rule, SEEDS) for task in tasks]
    for results in sweeps:
        for name, rules in figures.items():
            save_figure(
                plot_regret(lab.sweep(results.task, rules, SEEDS)), out / f"{results.task}-{name}.png"
            )
        save_figure(plot_sets(results, "vtl"), out / f"{results.task}-sets.png")
    write_atomically(out / "synthetic.md", regret_table(sweeps).encode())
    bumps = overview(sweeps[0])
    compared = [rule for rule in ("vtl", "itl", "heuristic-safeopt") if rule in bumps]
    valley = Claim(
        "bumps-1d",
        "ITL and VTL cross the valley to the optimum, while heuristic SafeOpt stays stuck",
        f"final regret: {listing(bumps, 'final_regret', compared)}",
        all(bumps[rule]["final_regret"] < 0.05 for rule in ("vtl", "itl") if rule in bumps)
        and bumps["heuristic-safeopt"]["final_regret"] > 0.4,
    )
    return [
        valley,
        *(claim for results in sweeps for claim in _claims(results)),
        *([] if quick else _beyond_regret(lab, out)),
    ]

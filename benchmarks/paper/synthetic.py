"""Safe optimization in one and two dimensions."""

from pathlib import Path

from benchmarks.paper.claims import Claim, clearly_above
from benchmarks.paper.lab import Lab, listing, overview, regret_table
from safebo._files import write_atomically
from safebo.experiments import Results
from safebo.plotting import plot_regret, plot_sets
from safebo.plotting.style import save_figure

SEEDS = 20
RULES = ("vtl", "itl", "vtl-ts", "itl-ts", "oracle-safeopt", "safeopt", "heuristic-safeopt", "ise")
# Mean and final regret of an independent NumPy implementation.
REFERENCE = {
    "bumps-1d": {
        "vtl": (0.144, 0.001),
        "itl": (0.192, 0.0),
        "vtl-ts": (0.152, 0.0),
        "itl-ts": (0.307, 0.0),
        "oracle-safeopt": (0.229, 0.0),
        "ise": (0.264, 0.002),
        "safeopt": (0.340, 0.023),
        "heuristic-safeopt": (0.458, 0.458),
    },
    "island-2d": {
        "vtl": (2.75, 1.06),
        "itl": (2.87, 1.40),
        "vtl-ts": (1.43, 0.84),
        "oracle-safeopt": (2.90, 1.51),
        "safeopt": (8.84, 8.68),
        "heuristic-safeopt": (2.90, 1.51),
    },
}
_MEAN_TOLERANCE, _FINAL_TOLERANCE = 0.2, {"bumps-1d": 0.05, "island-2d": 0.5}


def _claims(results: Results) -> list[Claim]:
    task, rows = results.task, overview(results)
    off = [
        f"{rule} {rows[rule]['mean_regret']:.3f} / {rows[rule]['final_regret']:.3f} against {mean} / {final}"
        for rule, (mean, final) in REFERENCE[task].items()
        if rule in rows
        and (
            abs(rows[rule]["mean_regret"] - mean) > _MEAN_TOLERANCE * mean
            or abs(rows[rule]["final_regret"] - final) > _FINAL_TOLERANCE[task]
        )
    ]
    ours = [rule for rule in ("vtl", "itl") if rule in rows]
    rivals = [rule for rule in ("oracle-safeopt", "safeopt", "heuristic-safeopt", "ise") if rule in rows]
    unclear = [
        f"{our} is not clearly below {rival}"
        for our in ours
        for rival in rivals
        if not clearly_above(results[rival].regret.mean(axis=1), results[our].regret.mean(axis=1))
    ]
    total = sum(row["violations"] for row in rows.values())
    return [
        Claim(
            task,
            "ITL and VTL have lower mean regret than every form of SafeOpt, and than ISE",
            "; ".join([listing(rows, "mean_regret", ours + rivals), *unclear]),
            not unclear,
        ),
        Claim(task, "No rule violates the constraint", f"{total} violations", total == 0),
        Claim(
            task,
            "Regret is that of an independent implementation, within 20% on average and "
            f"{_FINAL_TOLERANCE[task]} at the end",
            "; ".join(off) or "for every rule that it ran",
            not off,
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
        ),
    ]


def run(out: Path, quick: bool) -> list[Claim]:
    """Quick mode takes two rules on bumps-1d."""
    lab = Lab(out.parent / "sweeps", quick)
    tasks, rules = (["bumps-1d"], ("vtl", "heuristic-safeopt")) if quick else (list(REFERENCE), RULES)
    sweeps = [lab.sweep(task, rules, SEEDS) for task in tasks]
    for results in sweeps:
        save_figure(plot_regret(results), out / f"{results.task}-regret.png")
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

"""Claims about the regret of safe optimization, each judged on every seed that was run."""

from collections.abc import Sequence

import numpy as np

from benchmarks.paper.claims import Claim, Verdict, all_of, observed, positive
from benchmarks.paper.lab import listing, overview
from safebo.cli._results import violations
from safebo.envs import make_task
from safebo.experiments import Method, Results
from safebo.rules import StageOpt
from safebo.safety import LipschitzBounds

OURS, THOMPSON = ("itl", "vtl"), ("itl-ts", "vtl-ts")
SAFEOPT_AND_ISE = ("oracle-safeopt", "safeopt", "heuristic-safeopt", "ise")
GOOSE = ("oracle-goose", "goose")
ON_A_PAR = 0.1  # A mean regret that is at most this share above another's


def stageopt(task_name: str) -> dict[str, Method]:
    """Two forms of StageOpt, whose first stage may take four fifths of the task's rounds."""
    task = make_task(task_name)
    assert task.lipschitz is not None
    rounds = task.rounds * 4 // 5
    return {
        "oracle-stageopt": Method(
            StageOpt(task.lipschitz, rounds), certificate=LipschitzBounds(task.lipschitz)
        ),
        "heuristic-stageopt": Method(StageOpt(rounds=rounds)),
    }


def mean_regret(results: Results, rule: str) -> np.ndarray:
    return np.asarray(results[rule].regret).mean(axis=1)


def below(
    results: Results, ours: Sequence[str], rivals: Sequence[str], slack: float = 0.0
) -> tuple[str, Verdict]:
    """Whether each of `ours` has a lower mean regret than each rival's, raised by the share `slack`."""
    verdicts = {
        (our, rival): positive((1 + slack) * mean_regret(results, rival) - mean_regret(results, our))
        for our in ours
        for rival in rivals
    }
    verdict = all_of(verdicts.values())
    measured = f"mean regret: {listing(overview(results), 'mean_regret', [*ours, *rivals])}"
    if verdict != Verdict.HOLDS and len(verdicts) > 1:
        worst = [f"{our} against {rival}" for (our, rival), each in verdicts.items() if each == verdict]
        measured += f". Decided by {', '.join(worst)}"
    return measured, verdict


def shared_claims(results: Results) -> list[Claim]:
    """What the paper says of each of its three tasks."""
    rows = overview(results)
    return [
        Claim(
            "§5.1, Figure 5",
            results.task,
            f"ITL and VTL are better than each form of SafeOpt and ISE, or on a par (within {ON_A_PAR:.0%})",
            *below(results, OURS, SAFEOPT_AND_ISE, ON_A_PAR),
        ),
        Claim(
            "§5.1", results.task, "As a rule, VTL is a little ahead of ITL", *below(results, ["vtl"], ["itl"])
        ),
        Claim(
            "§5.1",
            results.task,
            "ITL and VTL never violate the constraint",
            "violations: " + ", ".join(f"{rule} {violations(rows[rule])}" for rule in OURS),
            observed(not any(rows[rule]["violations"] for rule in OURS)),
        ),
    ]


def expansion_claims(results: Results) -> list[Claim]:
    """What it says of the two tasks on which the safe set is hard to expand."""
    goose = results["goose"]
    first, last = np.asarray(goose.first_regret), np.asarray(goose.regret)[:, -1]
    return [
        Claim(
            "K.2.4, Figure 18",
            results.task,
            f"With Thompson targets, ITL and VTL are better than ISE-BO, or on a par (within {ON_A_PAR:.0%})",
            *below(results, THOMPSON, ["ise-bo"], ON_A_PAR),
        ),
        Claim(
            "K.2, Figure 5",
            results.task,
            "SafeOpt converges more slowly than ITL, even with the true Lipschitz constant",
            *below(results, ["itl"], ["safeopt", "oracle-safeopt"]),
        ),
        Claim(
            "K.1, Figure 18",
            results.task,
            "GoOSE fails (it ends with over half of its first regret)",
            f"regret from {first.mean():.3g} to: "
            f"{listing(overview(results), 'final_regret', ['goose', 'itl'])}. The authors' code gives "
            "priority to the point farthest from the goal, not the nearest",
            positive(last - first / 2),
        ),
    ]

"""Tuning the quadcopter, and LineBO in ten dimensions."""

from pathlib import Path

import numpy as np

from benchmarks.paper.claims import Claim
from benchmarks.paper.lab import Lab, listing, overview, regret_table
from safebo._files import write_atomically
from safebo.cli._results import violations
from safebo.envs.quadcopter_flight import altitude_offset
from safebo.experiments import Results
from safebo.plotting import plot_regret
from safebo.plotting.flight import plot_tuned_flight, tuned_flights
from safebo.plotting.style import save_figure

SEEDS = 25
_GOOD_REGRET = 0.04


def _tunes_safely(results: Results) -> Claim:
    rows = overview(results)
    ours = [rule for rule in ("itl", "vtl") if rule in rows]
    return Claim(
        results.task,
        f"ITL and VTL end with regret of at most {_GOOD_REGRET}, with no violation",
        f"final regret: {listing(rows, 'final_regret')}; violations: {listing(rows, 'violations')}",
        all(rows[rule]["final_regret"] <= _GOOD_REGRET and not rows[rule]["violations"] for rule in ours),
        own=True,
    )


def _removes_offset(results: Results, out: Path) -> Claim:
    flights = [tuned_flights(results, "vtl", int(seed)) for seed in results.seeds["vtl"]]
    start, offsets = (
        abs(float(altitude_offset(flights[0][0]))),
        np.abs([altitude_offset(after) for _, after in flights]),
    )
    save_figure(plot_tuned_flight(results), out / "quadcopter-pid-flight.png")
    return Claim(
        results.task,
        "The tuned integral gain removes nine tenths of the altitude offset that a thrust bias causes",
        f"from {start:.3f} m to {offsets.mean():.3f} m on average, {offsets.max():.3f} m at worst; "
        f"violations: {violations(overview(results)['vtl'])}",
        bool(offsets.mean() < start / 10),
        own=True,
    )


def _scales_to_ten(results: Results) -> Claim:
    rows, first = overview(results), float(results["vtl"].first_regret.mean())
    return Claim(
        results.task,
        "LineBO with VTL ends below half the seed's regret, and below random safe sampling",
        f"seed {first:.3g}, {listing(rows, 'final_regret')}; violations: {listing(rows, 'violations')}",
        rows["vtl"]["final_regret"] < min(first / 2, rows["random"]["final_regret"]),
        own=True,
    )


def run(out: Path, quick: bool) -> list[Claim]:
    """Quick mode takes the PID form alone."""
    lab = Lab(out.parent / "sweeps", quick)
    pid = lab.sweep("quadcopter-pid", ["vtl"], 10)
    sweeps, claims = [pid], [_removes_offset(pid, out)]
    if not quick:
        published = lab.sweep("quadcopter", ["itl", "vtl", "heuristic-safeopt", "eic"], SEEDS)
        options = [
            lab.sweep(f"quadcopter-{option}", ["itl", "vtl"], SEEDS) for option in ("cautious", "varied")
        ]
        high = lab.sweep("gp-sample-10d", ["vtl", "random"], 20)
        save_figure(plot_regret(published, log=True), out / "quadcopter-regret.png")
        eic = overview(published)["eic"]
        unsafe = Claim(
            "quadcopter", "Without a gate, EIC violates the limit", violations(eic), eic["violations"] > 0
        )
        sweeps = [published, *options, pid, high]
        claims = [
            _tunes_safely(published),
            unsafe,
            *map(_tunes_safely, options),
            *claims,
            _scales_to_ten(high),
        ]
    write_atomically(out / "quadcopter.md", regret_table(sweeps).encode())
    return claims

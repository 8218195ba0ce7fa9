"""Variants of the quadcopter, and LineBO in ten dimensions."""

from pathlib import Path

import numpy as np

from benchmarks.paper.claims import Check, Finding
from benchmarks.paper.lab import Lab, listing, overview, regret_table
from safebo._files import write_atomically
from safebo.cli._results import violations
from safebo.envs.quadcopter_flight import altitude_offset
from safebo.experiments import Results
from safebo.plotting.flight import plot_tuned_flight, tuned_flights
from safebo.plotting.style import save_figure

SEEDS = 25
_GOOD_REGRET = 0.04


def tunes_safely(results: Results) -> Check:
    rows = overview(results)
    ours = [rule for rule in ("itl", "vtl") if rule in rows]
    return Check(
        results.task,
        f"ITL and VTL end with regret of at most {_GOOD_REGRET}, with no violation",
        f"final regret: {listing(rows, 'final_regret', ours)}; violations: "
        f"{listing(rows, 'violations', ours)}",
        all(rows[rule]["final_regret"] <= _GOOD_REGRET and not rows[rule]["violations"] for rule in ours),
    )


def _removes_offset(results: Results, out: Path) -> Check:
    flights = [tuned_flights(results, "vtl", int(seed)) for seed in results.seeds["vtl"]]
    start, offsets = (
        abs(float(altitude_offset(flights[0][0]))),
        np.abs([altitude_offset(after) for _, after in flights]),
    )
    save_figure(plot_tuned_flight(results), out / "quadcopter-pid-flight.png")
    return Check(
        results.task,
        "The tuned integral gain removes nine tenths of the altitude offset that a thrust bias causes",
        f"from {start:.3f} m to {offsets.mean():.3f} m on average, {offsets.max():.3f} m at worst; "
        f"violations: {violations(overview(results)['vtl'])}",
        bool(offsets.mean() < start / 10),
    )


def _scales_to_ten(results: Results) -> Check:
    rows, first = overview(results), float(results["vtl"].first_regret.mean())
    return Check(
        results.task,
        "LineBO with VTL ends below half the seed's regret, and below random safe sampling",
        f"seed {first:.3g}, {listing(rows, 'final_regret')}; violations: {listing(rows, 'violations')}",
        rows["vtl"]["final_regret"] < min(first / 2, rows["random"]["final_regret"]),
    )


def run(out: Path, quick: bool) -> list[Finding]:
    """Quick mode takes the PID form alone."""
    lab = Lab(out.parent / "sweeps", quick)
    pid = lab.sweep("quadcopter-pid", ["vtl"], 10)
    sweeps, checks = [pid], [_removes_offset(pid, out)]
    if not quick:
        options = [
            lab.sweep(f"quadcopter-{option}", ["itl", "vtl"], SEEDS) for option in ("cautious", "varied")
        ]
        high = lab.sweep("gp-sample-10d", ["vtl", "random"], 20)
        sweeps, checks = [*options, pid, high], [*map(tunes_safely, options), *checks, _scales_to_ten(high)]
    write_atomically(out / "boxes.md", regret_table(sweeps).encode())
    return [*checks]

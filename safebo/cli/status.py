"""`safebo status`: whether a study is progressing, has converged or is stuck."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_context_option,
    format_values,
    open_service,
    parse_values,
    report,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "status", "say whether a study is progressing, converged or stuck", run)
    add_context_option(parser)
    note = "the gain that no longer matters (default: 1%% of the gain so far, or the noise over sqrt(20))"
    parser.add_argument("--tolerance", type=float, metavar="GAP", help=note)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    from safebo.study.summary import hindrance_text

    reply = service.status(parse_values(service, options.context) or None, options.tolerance)
    status, pending = reply.value, reply.content["pending_trials"]
    lines = [
        str(status),
        f"trials: {status.complete} complete, {len(pending)} pending, {len(status.failed)} failed",
    ]
    for name, ids in (("violations", status.violations), ("surprises", status.surprises)):
        lines.append(f"{name}: {len(ids)}" + (f" (trial {', '.join(map(str, ids))})" if ids else ""))
    if status.changes:
        lines.append(f"changes of the machine: found at trial {', '.join(map(str, status.changes))}")
    if status.violations_left is not None:
        lines.append(f"violations left in the budget: {status.violations_left}")
    if status.held_back_by is not None:
        lines.append(f"held back by: {hindrance_text(service.specification, status.held_back_by)}")
    if status.expected_gain is not None:
        lines.append(
            f"expected gain: {status.expected_gain:.3g}"
            + " of the hypervolume" * (status.front_size is not None)
        )
    if (risk := status.risk_to_move) is not None:
        lines.append(f"smallest risk at which it could move: {risk:g} (ask --risk {risk:g} takes one step)")
    if status.settings is not None:
        lines.append(f"safe settings: {status.safe_settings} of {status.settings}")
    lines += [f"source {name}: {each}" for name, each in status.sources.items()]
    if status.front_size is not None:
        lines.append(f"settings on the front: {status.front_size}")
    if status.best is not None:
        lines.append(
            f"best: {format_values(status.best.params | status.best.context)} (about {status.best.value:.6g})"
        )
    for trial in pending:
        note = f" (at risk={trial['risk']:g})" if "risk" in trial else ""
        note += "" if trial["safe"] else " (no longer certified: do not run it)"
        setting = format_values(trial["params"] | trial["context"])
        lines.append(f"pending trial {trial['id']}: {setting}{note}")
    report(options, reply.json(), "\n".join(lines))

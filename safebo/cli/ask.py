"""`safebo ask`: the next setting to try."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_context_option,
    add_risk_option,
    change,
    format_values,
    open_service,
    parse_values,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "ask", "suggest the next safe setting of a study", run)
    add_context_option(parser)
    add_risk_option(parser)
    parser.add_argument("--count", type=int, metavar="N", help="suggest a batch; with --json, print a list")
    note = "parameters that have one value in the whole batch"
    parser.add_argument("--same", nargs="+", action="extend", default=[], metavar="NAME", help=note)
    parser.add_argument("--rule", metavar="module:Name", help="the study's rule, if it is your own code")


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study, options.rule)
    context = parse_values(service, options.context)
    change(
        options,
        lambda request: service.ask(options.count, context, options.risk, options.same, request=request),
        lambda reply: "\n".join(f"trial {trial.id}: {format_values(trial.params)}" for trial in reply.value),
    )

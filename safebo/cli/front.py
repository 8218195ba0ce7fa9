"""`safebo front`: the certified trade-offs between a study's objectives."""

import argparse

from safebo.cli._shared import Commands, print_json, print_table
from safebo.cli._study import (
    add_command,
    add_context_option,
    add_risk_option,
    format_values,
    open_service,
    parse_values,
)


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "front", "print the safe settings that no other beats in every objective", run
    )
    add_context_option(parser)
    add_risk_option(parser)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    reply = service.front(parse_values(service, options.context), options.risk)
    if options.json:
        print_json(reply.json())
        return
    names = [each.name for each in service.specification.objectives]
    rows = [
        [
            *(f"{each.mean[name]:.5g} ({each.lower[name]:.4g} to {each.upper[name]:.4g})" for name in names),
            format_values(each.params) + " (a seed: not certified)" * (not each.certified),
        ]
        for each in reply.value
    ]
    print_table([*names, "setting"], rows)

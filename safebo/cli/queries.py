"""`safebo queries`: where a simulator should be run before the next suggestion."""

import argparse

from safebo.cli._shared import Commands, print_json
from safebo.cli._study import add_command, add_context_option, open_service, parse_values


def register(commands: Commands) -> None:
    parser = add_command(commands, "queries", "print, as CSV, the settings to run a simulator at", run)
    parser.add_argument("source", metavar="SOURCE", help="the simulator's name, as for add --source")
    add_context_option(parser)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    reply = service.queries(options.source, parse_values(service, options.context))
    if options.json:
        print_json(reply.json())
    elif reply.value:
        from safebo._tables import format_table

        print(format_table(list(reply.value[0]), [list(each.values()) for each in reply.value]), end="")

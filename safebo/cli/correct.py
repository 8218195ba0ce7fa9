"""`safebo correct`: mend a past trial."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_reading_options,
    change,
    format_trial,
    open_service,
    parse_texts,
    parse_values,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "correct", "mend the readings or the setting of a past trial", run)
    parser.add_argument("id", metavar="ID", type=int, help="the trial's id")
    note = "the right value of an output, a parameter or a context; the others are kept"
    parser.add_argument("values", nargs="*", metavar="NAME=VALUE", help=note)
    add_reading_options(parser)
    outcome = parser.add_mutually_exclusive_group()
    note = "the trial failed, and its setting was to blame"
    outcome.add_argument("--tripped", dest="retry", action="store_const", const=False, help=note)
    note = "the trial failed, but its setting was not at fault"
    outcome.add_argument("--retry", dest="retry", action="store_const", const=True, help=note)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    given, noise_std = parse_values(service, options.values), parse_values(service, options.noise_std)
    notes = parse_texts(options.note)
    change(
        options,
        lambda request: service.correct(
            options.id, given, noise_std=noise_std, notes=notes, retry=options.retry, request=request
        ),
        lambda reply: f"Corrected {format_trial(reply.value)}",
    )

"""`safebo tell`: store a trial's readings."""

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
    parser = add_command(commands, "tell", "store the readings of a trial", run)
    parser.add_argument("id", metavar="ID", type=int, help="the trial's id, as ask printed it")
    note = (
        "each output's reading, as 1.0,0.9,1.1 if it has a size, or none if it was not read; also any "
        "parameter that the rig set differently"
    )
    parser.add_argument("values", nargs="+", metavar="NAME=VALUE", help=note)
    add_reading_options(parser)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    given, noise_std = parse_values(service, options.values), parse_values(service, options.noise_std)
    notes = parse_texts(options.note)
    change(
        options,
        lambda request: service.tell(options.id, given, noise_std=noise_std, notes=notes, request=request),
        lambda reply: f"Stored {format_trial(reply.value)}",
    )

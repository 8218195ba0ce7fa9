"""`safebo discard`: drop a trial."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    change,
    open_service,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "discard", "drop a trial, and whatever it taught the model", run)
    parser.add_argument("id", metavar="ID", type=int, help="the trial's id")


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    change(
        options,
        lambda request: service.discard(options.id, request=request),
        lambda reply: f"Discarded trial {reply.value}.",
    )

"""`safebo undo`: take back the latest change."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    change,
    open_service,
)


def register(commands: Commands) -> None:
    add_command(commands, "undo", "take back the latest change to a study", run)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    change(options, lambda request: service.undo(request=request), lambda reply: f"Took back {reply.value}.")

"""`safebo change`: say that the machine has changed."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    change,
    open_service,
)


def register(commands: Commands) -> None:
    add_command(commands, "change", "say that the machine is no longer what it was", run)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    text = "Marked a change. Earlier readings no longer certify anything."
    change(options, lambda request: service.mark_change(request=request), lambda reply: text)

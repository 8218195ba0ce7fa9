"""`safebo history`: every change to a study."""

import argparse

from safebo.cli._shared import Commands, print_json, print_table
from safebo.cli._study import (
    add_command,
    open_service,
)


def register(commands: Commands) -> None:
    add_command(commands, "history", "list every change to a study", run)


def run(options: argparse.Namespace) -> None:
    reply = open_service(options.study).history()
    if options.json:
        print_json(reply.json())
        return
    rows = [(each.number, each.time, each.text + " (undone)" * each.undone) for each in reply.value]
    print_table(("event", "time", "change"), rows)

"""`safebo undo`: take back the latest change."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import add_command, open_study, report


def register(commands: Commands) -> None:
    add_command(commands, "undo", "take back the latest change to a study", run)


def run(options: argparse.Namespace) -> None:
    undone = open_study(options.study).undo()
    report(options, {"undone": undone}, f"Took back {undone}.")

"""`safebo fail`: close a trial that gave no reading."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import add_command, alarms, open_study, report, trial_json
from safebo.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "fail", "close a trial that gave no reading", run)
    parser.add_argument(
        "id", nargs="?", metavar="ID", type=int, help="the trial's id, if several are pending"
    )
    parser.add_argument(
        "--retry", action="store_true", help="the setting was not at fault: it may come again"
    )


def run(options: argparse.Namespace) -> None:
    study, number = open_study(options.study), options.id
    if number is None:
        waiting = [trial.id for trial in study.pending]
        if not waiting:
            raise InputError("No trial is pending, so none can fail. Use undo to take back a reading.")
        if len(waiting) > 1:
            raise InputError(f"Trials {waiting} are pending. Give the id of the one that failed.")
        number = waiting[0]
    with alarms() as raised:
        trial = study.fail(number, retry=options.retry)
    fate = "may be suggested again" if trial.retry else "will not be suggested again"
    report(options, trial_json(trial) | {"warnings": raised}, f"Trial {trial.id} failed. Its setting {fate}.")

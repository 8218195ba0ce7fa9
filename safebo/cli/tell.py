"""`safebo tell`: store a trial's readings."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import add_command, alarms, format_values, open_study, parse_values, report, trial_json


def register(commands: Commands) -> None:
    parser = add_command(commands, "tell", "store the readings of a trial", run)
    parser.add_argument("id", metavar="ID", type=int, help="the trial's id, as ask printed it")
    note = (
        "each output's reading, or none if it was not read; also any parameter that the rig set differently"
    )
    parser.add_argument("values", nargs="+", metavar="NAME=VALUE", help=note)


def run(options: argparse.Namespace) -> None:
    study = open_study(options.study)
    with alarms() as raised:
        trial = study.tell(options.id, parse_values(study, options.values))
    setting = format_values(trial.params | trial.context)
    text = f"Stored trial {trial.id}: {format_values(trial.readings)} at {setting}"
    report(options, trial_json(trial) | {"warnings": raised}, text)

"""`safebo add`: import finished experiments, or vouch for one more seed."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import add_command, alarms, format_values, open_study, parse_values, report


def register(commands: Commands) -> None:
    parser = add_command(commands, "add", "add finished experiments, or a safe seed, to a study", run)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", nargs="?", metavar="CSV", help="one column per parameter, context and output")
    source.add_argument("--seed", nargs="+", metavar="NAME=VALUE", help="a setting that you know to be safe")


def run(options: argparse.Namespace) -> None:
    study = open_study(options.study)
    if options.seed:
        seed = parse_values(study, options.seed)
        study.add_seed(seed)
        report(options, {"seed": seed}, f"Added the seed {format_values(seed)}")
        return
    with alarms() as raised:
        ids = [trial.id for trial in study.add(options.data)]
    which = f"trial {ids[0]}" if len(ids) == 1 else f"{len(ids)} trials, {ids[0]} to {ids[-1]}"
    report(options, {"added": len(ids), "ids": ids, "warnings": raised}, f"Added {which}.")

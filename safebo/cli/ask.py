"""`safebo ask`: the next setting to try."""

import argparse
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import Commands
from safebo.cli._study import add_command, add_context_option, format_values, open_study, parse_values, report

if TYPE_CHECKING:
    from safebo.study import Trial


def register(commands: Commands) -> None:
    parser = add_command(commands, "ask", "suggest the next safe setting of a study", run)
    add_context_option(parser)
    parser.add_argument("--count", type=int, metavar="N", help="suggest a batch; with --json, print a list")
    parser.add_argument("--rule", metavar="module:Name", help="the study's rule, if it is your own code")


def _content(trial: "Trial") -> dict[str, Any]:
    return {"id": trial.id, "params": trial.params} | ({"context": trial.context} if trial.context else {})


def run(options: argparse.Namespace) -> None:
    study = open_study(options.study, options.rule)
    trials = study.ask_batch(
        1 if options.count is None else options.count, parse_values(study, options.context)
    )
    contents = list(map(_content, trials))
    text = "\n".join(f"trial {trial.id}: {format_values(trial.params)}" for trial in trials)
    report(options, contents[0] if options.count is None else contents, text)

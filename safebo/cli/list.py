"""`safebo list`: the built-in tasks and rules."""

import argparse
import inspect

from safebo.cli._shared import Commands, add_json_flag, print_json, print_table


def register(commands: Commands) -> None:
    summary = "show the built-in tasks and rules"
    parser = commands.add_parser("list", help=summary, description=f"{summary.capitalize()}.")
    add_json_flag(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from safebo.envs.registry import TASKS
    from safebo.experiments.methods import METHODS
    from safebo.rules.registry import DEFAULT_RULE, RULES

    defaults = {
        name: {option: each.default for option, each in inspect.signature(task.build).parameters.items()}
        for name, task in TASKS.items()
    }
    if options.json:
        tasks = [
            {"name": name, "summary": task.summary, "options": defaults[name]} for name, task in TASKS.items()
        ]
        rules = [{"name": name, "summary": rule.summary, "gated": rule.gated} for name, rule in RULES.items()]
        methods = [{"name": name, "summary": method.summary} for name, method in METHODS.items()]
        print_json({"tasks": tasks, "rules": rules, "methods": methods, "default_rule": DEFAULT_RULE})
        return
    shown = {
        name: " ".join(f"{key}={value}" for key, value in each.items()) for name, each in defaults.items()
    }
    print_table(
        ["task", "what it is", "options for --set"],
        [
            *([name, task.summary, shown[name]] for name, task in TASKS.items()),
            ["FILE.toml", "a table of measurements", "csv=PATH"],
            ["module:Name", "your own", ""],
        ],
    )
    print()
    print_table(
        ["rule", "what it does"],
        [
            *([name, rule.summary + " (default)" * (name == DEFAULT_RULE)] for name, rule in RULES.items()),
            *([name, method.summary] for name, method in METHODS.items()),
            ["module:Name", "your own"],
        ],
    )

"""`safebo model`: what a study assumes or has learned."""

import argparse

from safebo.cli._shared import Commands, print_json, print_table
from safebo.cli._study import (
    add_command,
    open_service,
)


def register(commands: Commands) -> None:
    add_command(commands, "model", "print what changes each output, and its hyperparameters", run)


def run(options: argparse.Namespace) -> None:
    reply = open_service(options.study).model()
    if options.json:
        print_json(reply.json())
        return
    rows = []
    for name, model in reply.value.items():
        figures = {f"lengthscale of {axis}": each for axis, each in model.lengthscale.items()}
        figures |= {"scale": model.scale, "noise_std": model.noise_std, "drift": model.drift}
        rows += [(name, "learned" if model.learned else "fixed", *each) for each in figures.items()]
    print_table(("output", "prior", "hyperparameter", "value (interval)"), rows)
    effects = [
        (name, axis, f"{effect:.3g}")
        for name, model in reply.value.items()
        for axis, effect in sorted(model.effect.items(), key=lambda each: -each[1])
    ]
    if effects:
        print()
        print_table(("output", "parameter", "effect over the values tried"), effects)

"""`safebo model`: what a study assumes or has learned."""

import argparse

from safebo.cli._shared import Commands, print_json, print_table
from safebo.cli._study import add_all_option, add_command, open_study


def register(commands: Commands) -> None:
    summary = "print what changes each output, and its hyperparameters"
    add_all_option(add_command(commands, "model", summary, run))


def run(options: argparse.Namespace) -> None:
    study = open_study(options.study)
    reply, specification = study._service.model(), study._specification
    if options.json:
        print_json(reply.json())
        return
    from safebo.problem.values import FEW
    from safebo.study import prominence, slices

    complete = [trial for trial in study.trials if trial.state == "complete"]
    is_ranked = complete and len(specification.outputs) > FEW
    ordered = prominence.outputs_at(
        study._service, slices.centre_of(study, complete, {}) if is_ranked else None
    )
    outputs = ordered.all if options.all else ordered.leading
    rows, effects, are_all_axes = [], [], True
    for output in outputs:
        model = reply.value[output.name]
        axes = prominence.axes_by_effect(specification.space.axes, [output], reply.value)
        names = [axis.name for axis in (axes.all if options.all else axes.leading)]
        are_all_axes = options.all or not axes.rest
        figures = {
            f"lengthscale of {name}": model.lengthscale[name] for name in names if name in model.lengthscale
        }
        figures |= {"scale": model.scale, "noise_std": model.noise_std, "drift": model.drift}
        prior = "formula" if output.formula else "learned" if model.learned else "fixed"
        rows += [(output.name, prior, *each) for each in figures.items()]
        largest_first = sorted(model.effect.items(), key=lambda each: -each[1])
        effects += [(output.name, name, f"{effect:.3g}") for name, effect in largest_first if name in names]
    print_table(("output", "prior", "hyperparameter", "value (interval)"), rows)
    if effects:
        print()
        print_table(("output", "parameter", "effect over the values tried"), effects)
    trusts = [(each.name, *pair) for each in outputs for pair in reply.value[each.name].trust.items()]
    if trusts:
        print()
        print_table(("output", "source", "trust"), [(*names, f"{trust:.2f}") for *names, trust in trusts])
    if len(outputs) < len(specification.outputs) or not are_all_axes:
        print("\nThese are the limits with the least room and the largest effects; --all lists the rest.")

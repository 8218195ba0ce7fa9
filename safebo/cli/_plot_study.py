"""`safebo plot STUDY`: progress, margins and slices of the safe set."""

import argparse
from pathlib import Path

from safebo.cli._study import add_context_option, open_study, parse_values, report
from safebo.errors import InputError

_FIGURES = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    note = "for a study: the parameters to slice along (default: the first four)"
    parser.add_argument("--axes", metavar="NAME,NAME", help=note)
    note = "for a study: where the slices pass (default: the best setting)"
    parser.add_argument("--at", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=note)
    add_context_option(parser)


def run(options: argparse.Namespace) -> None:
    out = Path(options.out or f"{Path(options.path).with_suffix('')}.png")
    if out.suffix.lower() not in _FIGURES:
        raise InputError(f"--out {out} must end in {', '.join(_FIGURES)}.")
    study = open_study(options.path)
    study._refuse_overwriting(out)
    from safebo.plotting.study import plot_study
    from safebo.plotting.style import save_figure

    axes = [name.strip() for name in options.axes.split(",")] if options.axes else None
    at = parse_values(study, [*options.at, *options.context])
    save_figure(plot_study(study, axes=axes, at=at), out)
    report(options, {"file": str(out)}, f"Wrote {out}")

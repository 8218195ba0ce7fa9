"""`safebo plot`: draw a result folder, or a study."""

import argparse
import os
from pathlib import Path

from safebo.cli import _plot_study
from safebo.cli._results import report
from safebo.cli._shared import Commands, add_json_flag
from safebo.errors import InputError, StorageError


def register(commands: Commands) -> None:
    summary = "draw a result folder, or a study"
    parser = commands.add_parser("plot", help=summary, description=f"{summary.capitalize()}.")
    parser.add_argument(
        "path", metavar="DIR|STUDY", help="a folder that `safebo run` filled, or a study's file"
    )
    parser.add_argument(
        "--out", metavar="PATH", help="a folder for a sweep's figures (default: DIR), or a study's image file"
    )
    add_json_flag(parser)
    _plot_study.add_arguments(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if not os.path.exists(options.path):
        raise StorageError(f"{options.path} does not exist. Name a result folder, or a study's file.")
    if not os.path.isdir(options.path):
        _plot_study.run(options)
        return
    from safebo.experiments import load_results
    from safebo.experiments.folder import SUMMARY, check_copy
    from safebo.experiments.progress import for_standard_error
    from safebo.plotting import save_figures

    out = Path(options.out or options.path)
    if out.suffix.lower() in (".png", ".pdf", ".svg") and not out.is_dir():
        raise InputError(f"A sweep has several figures, so --out must name a folder, not {out}.")
    results = load_results(options.path)
    if not results.rules:
        raise StorageError(f"{options.path} holds no runs yet. Fill it with `safebo run`.")
    check_copy(Path(options.path), out)
    with for_standard_error(results.task) as progress, progress.doing("drawing", "figures"):
        figures = save_figures(results, out)
    results.write_summary(out / SUMMARY)
    report(results, out, figures, options.json)

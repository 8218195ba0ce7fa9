"""`safebo plot STUDY`: progress, margins and slices of the safe set."""

import argparse
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from safebo.cli._study import add_context_option, open_study, parse_values, report
from safebo.errors import InputError

_FIGURES = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    note = "for a study: the parameters to slice along (default: all of them); it may be repeated"
    parser.add_argument("--axes", action="append", metavar="NAME,NAME", help=note)
    note = "for a study: where the slices pass (default: the best setting)"
    parser.add_argument("--at", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=note)
    add_context_option(parser)


def _names(text: str, known: Sequence[str]) -> list[str]:
    """Split at commas, except at those that belong to a name. The longest name that fits is taken."""
    spelled = {tuple(_pieces(name)): name for name in known}
    pieces, names = _pieces(text), []
    while pieces:
        size = next((size for size in range(len(pieces), 1, -1) if tuple(pieces[:size]) in spelled), 1)
        names.append(spelled.get(tuple(pieces[:size]), pieces[0]))
        pieces = pieces[size:]
    return [text] if text in known else names


def _pieces(text: str) -> list[str]:
    return [piece.strip() for piece in unicodedata.normalize("NFKC", text).split(",") if piece.strip()]


def run(options: argparse.Namespace) -> None:
    out = Path(options.out or f"{Path(options.path).with_suffix('')}.png")
    if out.suffix.lower() not in _FIGURES:
        raise InputError(f"--out {out} must end in {', '.join(_FIGURES)}.")
    study = open_study(options.path)
    study._service.refuse_overwriting(out)
    from safebo.cli._waits import explained_wait

    axes = [name for text in options.axes or () for name in _names(text, study._specification.space.names)]
    at = parse_values(study._service, [*options.at, *options.context])
    with explained_wait("drawing"):
        from safebo.plotting.study import plot_study
        from safebo.plotting.style import save_figure

        save_figure(plot_study(study, axes=axes or None, at=at), out)
    report(options, {"file": str(out)}, f"Wrote {out}")

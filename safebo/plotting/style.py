"""One look for every figure: a rule keeps its colour, marker and line throughout.

The colours are Okabe and Ito's and Paul Tol's, made for colour-blind readers. No ten colours suit all of
them, so each family of rules has a marker as well. The rules of one family differ in line.
"""

import io
import itertools
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from safebo._files import write_atomically
from safebo.experiments.results import mean_and_error

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PINK, INDIGO, WINE, OLIVE = "#56B4E9", "#CC79A7", "#332288", "#882255", "#999933"
GREY, BLACK = "#888888", "#000000"

Style: TypeAlias = dict[str, Any]

_LINES = ("-", "--", ":", "-.")
# Families that can meet in one figure share neither colour nor marker. A place among the names is a line.
_FAMILIES = (
    (BLUE, "o", ("vtl", "vtl-ts", "vtl-expanders", "vtl-ts-30")),
    (RED, "s", ("itl", "itl-ts", "itl-expanders", "itl-top-b")),
    (SKY, "D", ("mm-itl", "mm-itl-ts", "mm-itl-expanders", "mm-itl-top-b")),
    (WINE, "P", ("ctl", "ctl-ts", "ctl-expanders", "ctl-top-b")),
    (GREEN, "^", ("safeopt", "oracle-safeopt", "heuristic-safeopt", "widest-safeopt")),
    (OLIVE, ">", ("stageopt", "oracle-stageopt", "heuristic-stageopt")),
    (ORANGE, "v", ("ise", "ise-bo", "mes")),
    (PINK, "X", ("goose", "oracle-goose", "truvar")),
    (INDIGO, "<", ("uncertainty", "local-uncertainty", "safe-ucb")),
    (GREY, "", ("random",)),
    (BLACK, "x", ("eic",)),
    # Data selection
    (BLUE, "o", ("vtl", "vtl-ts", "vtl-expanders", "vtl-top-b")),
    (INDIGO, "<", ("uncertainty", "undirected-itl", "undirected-vtl")),
    (GREEN, "^", ("cosine", "information-density")),
    (ORANGE, "v", ("max-entropy", "least-confidence", "min-margin")),
    (PINK, "X", ("max-distance", "kmeans++")),
    (OLIVE, ">", ("typiclust", "probcover")),
    # Ranking, whose figures keep dots for where a method stops
    (BLUE, "", ("certified",)),
    (RED, "", ("active-rank", "active-rank-aggressive", "active-rank-proof")),
    (GREY, "", ("passive",)),
    (BLUE, "o", ("features",)),
    (GREEN, "^", ("naive",)),
    (PINK, "X", ("active-classification",)),
)
_LOOKS = {
    name: (colour, marker, line)
    for colour, marker, names in _FAMILIES
    for name, line in zip(names, _LINES, strict=False)
}
_SPARE_COLOURS = (RED, GREEN, ORANGE, PINK, INDIGO, SKY, WINE, BLUE, OLIVE)
_SPARE_MARKERS = "*dp+h"  # No built-in rule has these.
_MARKER_SPACING = 0.16  # of a panel's diagonal


def rule_styles(names: Iterable[str]) -> dict[str, Style]:
    """Keyword arguments for `plot`, by rule. A user's own rules take the colours that are free."""
    names = list(names)
    taken = {_LOOKS[name][0] for name in names if name in _LOOKS}
    colours = itertools.cycle(sorted(_SPARE_COLOURS, key=taken.__contains__))
    spare_looks = zip(colours, itertools.cycle(_SPARE_MARKERS), itertools.cycle(_LINES))
    styles: dict[str, Style] = {}
    for name in names:
        digest = zlib.crc32(name.encode())
        colour, marker, line = _LOOKS.get(name) or next(spare_looks)
        styles[name] = {
            "color": colour,
            "linestyle": line,
            "marker": marker,
            "markersize": 5,
            # Staggered, so that curves that coincide still show all their markers.
            "markevery": (_MARKER_SPACING * (digest % 97) / 97, _MARKER_SPACING),
            "label": name,
        }
    return styles


def rule_style(name: str) -> Style:
    return rule_styles([name])[name]


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.2, 3.6)
) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, each `size` inches. It bypasses pyplot, so it needs no display."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def new_grid(count: int) -> tuple[Figure, list[Axes]]:
    """`count` panels, three to a row."""
    columns = min(count, 3)
    figure, panels = new_figure(-(-count // columns), columns, size=(3.5 + 3.5 / columns, 3.7))
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def plot_band(panel: Axes, steps: ArrayLike, runs: ArrayLike, rule: str | Style) -> None:
    """The mean over `runs` (one per row), with a band of one standard error. NaN was not measured."""
    style = rule_style(rule) if isinstance(rule, str) else rule
    mean, error = mean_and_error(runs)
    known = np.isfinite(mean)
    steps, mean, error = np.asarray(steps)[known], mean[known], np.nan_to_num(error[known])
    if len(mean) == 1:  # A line through one point is invisible.
        style = style | {"marker": style["marker"] or ".", "markevery": None}
    panel.plot(steps, mean, **style)
    panel.fill_between(steps, mean - error, mean + error, color=style["color"], alpha=0.12, linewidth=0)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=Path(path).suffix[1:] or "png", dpi=110)
    write_atomically(path, buffer.getvalue())

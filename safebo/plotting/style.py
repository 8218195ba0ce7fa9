"""One look for every figure: a rule keeps its colour and line throughout.

The colours are Okabe and Ito's and Paul Tol's, which colour-blind readers can tell apart. Rules of one
family share a colour and differ in line.
"""

import io
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from safebo._files import write_atomically

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PINK, INDIGO, WINE, OLIVE = "#56B4E9", "#CC79A7", "#332288", "#882255", "#999933"
GREY, BLACK = "#888888", "#000000"

_LINES = ("-", "--", ":", "-.")
_FAMILIES = (
    (BLUE, ("vtl", "vtl-ts", "vtl-expanders", "vtl-top-b")),
    (RED, ("itl", "itl-ts", "itl-expanders", "itl-top-b")),
    (SKY, ("mm-itl", "mm-itl-ts", "mm-itl-expanders", "undirected-vtl")),
    (WINE, ("ctl", "ctl-ts", "ctl-expanders", "undirected-itl")),
    (GREEN, ("safeopt", "oracle-safeopt", "heuristic-safeopt")),
    (ORANGE, ("ise", "ise-bo", "mes")),
    (PINK, ("goose", "oracle-goose", "truvar")),
    (INDIGO, ("uncertainty", "local-uncertainty", "safe-ucb")),
    (GREY, ("random",)),
    (BLACK, ("eic",)),
    # Data selection
    (GREEN, ("cosine", "information-density")),
    (ORANGE, ("max-entropy", "least-confidence", "min-margin")),
    (PINK, ("max-distance", "kmeans++")),
    (OLIVE, ("typiclust", "probcover")),
    # Ranking
    (BLUE, ("certified",)),
    (RED, ("active-rank", "active-rank-aggressive", "active-rank-proof")),
    (GREY, ("passive",)),
    (GREEN, ("naive",)),
    (PINK, ("active-classification",)),
)
_STYLES = {
    name: (colour, line) for colour, names in _FAMILIES for name, line in zip(names, _LINES, strict=False)
}


def rule_style(name: str) -> dict[str, Any]:
    """Keyword arguments for `plot`. A user's own rule gets a style that depends on its name alone."""
    digest = zlib.crc32(name.encode())
    colour, line = _STYLES.get(name, ((OLIVE, BLACK)[digest % 2], _LINES[1 + digest // 2 % 3]))
    return {"color": colour, "linestyle": line, "label": name}


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.2, 3.6)
) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, each `size` inches. It bypasses pyplot, so it needs no display."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def plot_band(panel: Axes, steps: ArrayLike, runs: ArrayLike, name: str) -> None:
    """The mean over `runs` (one per row), with a band of one standard error."""
    steps, runs = np.asarray(steps), np.asarray(runs, dtype=float)
    mean, style = runs.mean(axis=0), rule_style(name)
    panel.plot(steps, mean, **style)
    if len(runs) > 1:
        error = runs.std(axis=0, ddof=1) / np.sqrt(len(runs))
        panel.fill_between(steps, mean - error, mean + error, color=style["color"], alpha=0.15, linewidth=0)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=Path(path).suffix[1:] or "png", dpi=110)
    write_atomically(path, buffer.getvalue())

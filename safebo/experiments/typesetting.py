"""Tables in Markdown and LaTeX. Names of rules and tasks stay text in both."""

import math
import re
from typing import NamedTuple

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After a line break they would be arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "β": r"$\beta$",
    "\n": " ",
}


class Cell(NamedTuple):
    text: str
    bold: bool = False
    starred: bool = False


def estimate(mean: float, error: float) -> str:
    """The error to two significant digits, and the mean to as many decimals; at most six."""
    size = error or abs(mean) / 10 or 1
    decimals = min(max(1 - math.floor(math.log10(size)), 0), 6)
    return f"{mean:.{decimals}f} ± {error:.{decimals}f}"


def markdown(table: list[list[Cell]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", text).replace("\n", " ")

    def shown(cell: Cell) -> str:
        return ("**{}**" if cell.bold else "{}").format(escaped(cell.text)) + r" \*" * cell.starred

    header, *rows = ([shown(cell) for cell in row] for row in table)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([*lines, "", escaped(caption)])


def latex(table: list[list[Cell]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"^-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX_ESCAPES)))

    def shown(cell: Cell) -> str:
        return (r"\textbf{{{}}}" if cell.bold else "{}").format(escaped(cell.text)) + "$^{*}$" * cell.starred

    header, *rows = ("    " + " & ".join(map(shown, row)) + r" \\" for row in table)
    return "\n".join(
        [
            r"\begin{table}",
            r"  \centering\small\setlength{\tabcolsep}{4pt}",
            rf"  \caption{{{escaped(caption)}}}\smallskip",
            rf"  \begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
            r"    \toprule",
            header,
            r"    \midrule",
            *rows,
            r"    \bottomrule",
            r"  \end{tabular}",
            r"\end{table}",
        ]
    )

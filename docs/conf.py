"""Sphinx's settings for `make docs`.

The site's root is the repository's, so that the links that work in the repository work there too.
"""

import importlib
import inspect
import re
from pathlib import Path

from numpy.typing import ArrayLike
from pygments.lexers import TextLexer
from sphinx.application import Sphinx
from sphinx.util.typing import stringify_annotation

import safebo

ROOT = Path(__file__).parents[1]

project, release, root_doc = "safebo", safebo.__version__, "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "notebooks/*.ipynb"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "safebo", False

myst_heading_anchors, myst_enable_extensions = 4, ["html_image"]
nb_execution_mode = "off"  # They are stored with their outputs.

default_role = "code"
autodoc_member_order, autodoc_preserve_defaults = "bysource", True
napoleon_use_ivar = True
maximum_signature_line_length, python_use_unqualified_type_names = 90, True
toc_object_entries_show_parents = "hide"

_MEMBERS = (
    "   :members:\n   :inherited-members: Module, tuple, int, str, dict, BaseException, Mapping, BaseModel\n"
)
_MODULE_SECTION = re.compile(r"^## `(safebo[\w.]*)`\n.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)


def _contents(readme: str) -> str:
    """Every page, in the order of the README's table of pages, and then the rest."""
    pages = [
        path.relative_to(ROOT).as_posix()
        for pattern in include_patterns[1:]
        for path in sorted(ROOT.glob(pattern))
    ]
    manual = readme.partition("\n## Manual\n")[2]
    pages.sort(key=lambda page: (manual + f"({page}").index(f"({page}"))
    return "\n".join(["\n```{toctree}", ":hidden:", *pages, "```\n"])


def _with_docstrings(reference: str) -> str:
    """Add a module's `__all__` under its heading. What two modules export is described in the first."""
    homes: dict[int, str] = {}

    def fill(section: re.Match[str]) -> str:
        module, entries, elsewhere = importlib.import_module(section[1]), [], []
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not callable(value):
                entries.append(f".. py:data:: {path}\n")
            elif homes.setdefault(id(value), path) != path:
                elsewhere.append(f":py:obj:`{homes[id(value)]}`")
            elif inspect.isclass(value):
                entries.append(f".. autoclass:: {path}\n{_MEMBERS}")
            else:
                entries.append(f".. autofunction:: {path}\n")
        also = [f"It also exports {', '.join(elsewhere)}.\n"] if elsewhere else []
        return "\n".join([section[0], "```{eval-rst}", *also, *entries, "```\n\n"])

    return _MODULE_SECTION.sub(fill, reference)


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += _contents(source[0])
    elif page == "docs/api":
        source[0] = _with_docstrings(source[0])


def _escape(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Docstrings write |x| and `Rule`s as plain text, and reStructuredText would read both as markup."""

    def escaped(match: re.Match[str]) -> str:
        return r"\|" if match[0] == "|" else f"{match[1]}\\ " if match[2] else match[0]

    lines[:] = [re.sub(r"(`[^`]+`)(?=(\w?))|\|", escaped, line) for line in lines]


def _drop_types(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """A field's type is in the class's signature already, where a shape such as *size is not markup."""
    lines[:] = [line for line in lines if not line.startswith(":vartype ")]


def _readable(
    app: Sphinx,
    what: str,
    name: str,
    value: object,
    options: object,
    arguments: str | None,
    returns: str | None,
) -> tuple[str | None, str | None]:
    """Name NumPy's long union, and elide defaults such as <factory>, which Sphinx cannot parse."""
    if arguments:
        arguments = arguments.replace(stringify_annotation(ArrayLike, "smart"), "ArrayLike")
        arguments = re.sub(r"<[^<>]*>", "...", arguments)
    return arguments, returns


def _skip_alias(app: Sphinx, what: str, name: str, value: object, skip: bool, options: object) -> bool:
    """A named tuple's field has a docstring that only gives its position."""
    return skip or str(value.__doc__).startswith("Alias for field")


def setup(app: Sphinx) -> None:
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", _complete)
    app.connect("autodoc-process-docstring", _escape, priority=400)  # Before Google's sections are read.
    app.connect("autodoc-process-docstring", _drop_types, priority=600)  # After them.
    app.connect("autodoc-process-signature", _readable)
    app.connect("autodoc-skip-member", _skip_alias)

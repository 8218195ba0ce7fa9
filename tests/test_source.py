"""What the source may name and import."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRIVATE = re.compile(
    r"\bjax(\.\w+)*\._[a-z]|\bjax\.(lib|interpreters)\b|\bjaxlib\.|import jaxlib|from jaxlib|\bxla_|XLA_"
)


def sources():
    """Each module's text, by its name. A package's name ends in `.__init__`."""
    folders = {ROOT / "safebo": "safebo", ROOT / "envs": "safebo.envs"}
    return {
        ".".join([package, *path.relative_to(folder).with_suffix("").parts]): path.read_text("utf-8")
        for folder, package in folders.items()
        for path in folder.rglob("*.py")
    }


def imports(texts):
    """The modules that each imports: at its top, in a function, or only for type checking."""
    known, graph = {name.removesuffix(".__init__") for name in texts}, {}
    for name, text in texts.items():
        found = set()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                found |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = ".".join(filter(None, [*name.split(".")[: -node.level], node.module]))
                found |= {
                    each if each in known else base for each in (f"{base}.{a.name}" for a in node.names)
                }
        graph[name.removesuffix(".__init__")] = found & known
    return graph


def cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


@pytest.mark.parametrize(
    "line",
    ["from jax._src import core", "import jaxlib.xla_client", "f.compile({'xla_cpu_x': 1})", "jax.lax._f"],
)
def test_private_names_are_recognized(line):
    assert PRIVATE.search(line)


def test_the_source_names_no_private_interface_of_jax():
    lines = [f"{name}: {line.strip()}" for name, text in sources().items() for line in text.splitlines()]
    assert len(lines) > 10_000
    assert [line for line in lines if PRIVATE.search(line)] == []


@pytest.mark.parametrize(
    "text",
    ["import p.a", "def f():\n from p import a", "if TYPE_CHECKING:\n from p.a import A", "from . import a"],
)
def test_a_cycle_is_found_however_it_is_hidden(text):
    assert set(cycle(imports({"p.__init__": "", "p.a": "from p.b import B", "p.b": text}))) == {"p.a", "p.b"}


def test_no_modules_import_each_other_in_a_cycle():
    assert cycle(imports(sources())) is None

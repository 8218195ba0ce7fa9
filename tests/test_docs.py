"""Runs the code in the README and the manual, page by page, and checks their links."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import safebo

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
BLOCK = re.compile(r"^```(\w+) *(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# Each page is one program, so that it starts with jax's defaults as a reader's would.
RUN_COMMAND = "from safebo.cli import main as _main\nassert _main({!r}) == 0"


def program_of(page):
    steps = []
    for language, file_name, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if file_name:
            steps.append(f"__import__('pathlib').Path({file_name!r}).write_text({code!r}, encoding='utf-8')")
        elif language == "python":
            steps.append(code)
        elif language == "bash":
            commands = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
            steps += [RUN_COMMAND.format(words[1:]) for words in commands if words[:1] == ["safebo"]]
    return "\n".join(steps)


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(program_of(page), encoding="utf-8")
    # Many pages tune the same machine, so they share what is compiled, through jax's own setting.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": os.environ["SAFEBO_TESTS_PROGRAMS"],
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
    }
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, env=os.environ | cache
    )
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_merge_conflict_is_left(page):
    assert re.findall(r"^(?:<{7}|>{7}) .*", page.read_text(encoding="utf-8"), re.MULTILINE) == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", reference, re.MULTILINE | re.DOTALL))
    assert {"safebo", *(f"safebo.{name}" for name in safebo._SUBMODULES)} <= set(sections)
    for name, text in sections.items():
        module = __import__(name, fromlist=["*"])
        assert [public for public in module.__all__ if not re.search(rf"`{public}\b", text)] == [], name
        assert all(hasattr(module, public) for public in module.__all__)

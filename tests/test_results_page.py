"""The results page is its published records, and a rerun of one part leaves the others alone."""

import dataclasses
import re
from pathlib import Path

from benchmarks.paper import page
from benchmarks.paper.__main__ import PARTS
from benchmarks.paper.claims import Claim

DOCS = Path(__file__).parents[1] / "docs"


def test_the_page_is_what_its_records_say():
    assert {path.stem for path in (DOCS / "records").iterdir()} <= set(PARTS)
    assert (DOCS / "results.md").read_text(encoding="utf-8") == page.render(PARTS, DOCS)


def test_the_readme_counts_the_rows_of_the_page_and_links_to_those_that_fail():
    tables = dict(re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", (DOCS / "results.md").read_text("utf-8"), re.M))
    failing, holding = (
        tables[f"Claims that {verb}"].count("\n") - 2 for verb in ("do not reproduce", "reproduce")
    )
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    assert f" {holding} of {holding + failing} claims from the papers reproduce" in readme
    assert "(docs/results.md#claims-that-do-not-reproduce)" in readme


def test_no_quick_run_is_published():
    assert "Quick mode" not in page.render(PARTS, DOCS)


def test_publishing_a_part_replaces_its_claims_text_and_figures_only(tmp_path):
    parts = {"a": ("First", "About a."), "b": ("Second", "About b.")}
    for figure in ("old.png", "new.png", "kept.png"):
        (tmp_path / figure).write_text(figure)
    docs = tmp_path / "docs"
    old = page.Record("here", 90.0, False, [Claim("a", "is up", "down", False)], ["old text"], ["old.png"])
    kept = page.Record("there", None, False, [Claim("b", "is on", "on", True)], ["kept text"], ["kept.png"])
    page.publish("a", old, tmp_path, docs)
    page.publish("b", kept, tmp_path, docs)
    before = page.render(parts, docs)
    assert "1 of 2 claims from the papers reproduce, and 0 of 0 of this" in before
    assert "in 1.5 minutes" in before

    claims = [Claim("a", "is up", "up", True), Claim("a", "is fast", "slow", False, own=True)]
    new = dataclasses.replace(old, quick=True, claims=claims, lines=["new text"], figures=["new.png"])
    page.publish("a", new, tmp_path, docs)
    after = page.render(parts, docs)
    assert after.partition("## Second")[2] == before.partition("## Second")[2]
    assert "2 of 2 claims from the papers reproduce, and 0 of 1 of this" in after
    assert page.with_present_count("7 of 9 claims from the papers", parts, docs).startswith("2 of 2 claims")
    assert "| b | is on | on | yes |" in after
    assert "new text" in after
    assert "Quick mode" in after
    assert "old" not in after.replace("hold", "")
    assert sorted(path.name for path in (docs / "figures").iterdir()) == ["kept.png", "new.png"]

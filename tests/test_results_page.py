"""The results page is its published records, and a rerun of one part leaves the others alone."""

import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.paper import page
from benchmarks.paper.__main__ import PARTS
from benchmarks.paper.claims import Check, Claim, Verdict, all_of, positive, under_other_protocol

DOCS = Path(__file__).parents[1] / "docs"


def test_the_page_is_what_its_records_say():
    assert {path.stem for path in (DOCS / "records").iterdir()} <= set(PARTS)
    assert (DOCS / "results.md").read_text(encoding="utf-8") == page.render(PARTS, DOCS)


def test_the_readme_counts_the_rows_of_the_page():
    tables = dict(re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", (DOCS / "results.md").read_text("utf-8"), re.M))
    counts = [tables.get(verdict.capitalize(), "\n\n").count("\n") - 2 for verdict in Verdict]
    stated = re.search(r"(\d+) claims from the papers: (.*)", (DOCS.parent / "README.md").read_text("utf-8"))
    assert list(map(int, [stated[1], *re.findall(r"\d+", stated[2])])) == [sum(counts), *counts]


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([1.0, 2.9], Verdict.HOLDS),  # The mean is 1.95, and its standard error 0.95.
        ([1.0, 3.1], Verdict.INCONCLUSIVE),
        ([-1.0, -2.9], Verdict.CONTRADICTED),
        ([0.0, 0.0], Verdict.INCONCLUSIVE),
        ([5.0], Verdict.INCONCLUSIVE),
    ],
)
def test_a_mean_counts_beyond_two_standard_errors(values, verdict):
    assert positive(np.array(values)) == verdict


def test_a_claim_is_as_good_as_its_worst_part_and_a_stand_in_contradicts_nothing():
    assert all_of([Verdict.HOLDS, Verdict.INCONCLUSIVE, Verdict.HOLDS]) == Verdict.INCONCLUSIVE
    assert all_of([Verdict.CONTRADICTED, Verdict.INCONCLUSIVE]) == Verdict.CONTRADICTED
    softened = [under_other_protocol(Claim("", "", "", "", verdict)).verdict for verdict in Verdict]
    assert softened == ["holds", "inconclusive", "other protocol", "other protocol"]


def test_no_quick_run_is_published():
    assert "Quick mode" not in page.render(PARTS, DOCS)


def test_publishing_a_part_replaces_its_claims_text_and_figures_only(tmp_path):
    parts = {"a": ("First", "About a."), "b": ("Second", "About b.")}
    for figure in ("old.png", "new.png", "kept.png"):
        (tmp_path / figure).write_text(figure)
    docs = tmp_path / "docs"
    claim, check = Claim("§1", "a", "is up", "down", Verdict.CONTRADICTED), Check("b", "is on", "on", True)
    old = page.Record("here", 90.0, False, [claim], [], ["old text"], ["old.png"])
    kept = page.Record("there", None, False, [], [check], ["kept text"], ["kept.png"])
    page.publish("a", old, tmp_path, docs)
    page.publish("b", kept, tmp_path, docs)
    before = page.render(parts, docs)
    assert "| §1 | a | is up | down | contradicted |" in before.partition("### Contradicted")[2]
    assert "1 of 1 are met" in before
    assert "in 1.5 minutes" in before

    claims, checks = [claim._replace(verdict=Verdict.HOLDS)], [Check("a", "is fast", "slow", False)]
    page.publish("a", page.Record("here", 1, True, claims, checks, ["new text"], ["new.png"]), tmp_path, docs)
    after = page.render(parts, docs)
    assert after.partition("## Second")[2] == before.partition("## Second")[2]
    assert "| holds | 1 |" in after
    assert "| contradicted | 0 |" in after
    assert "1 of 2 are met" in after
    counted = page.with_present_count("(9 claims from the papers: 9 contradicted)", parts, docs)
    assert counted == "(1 claims from the papers: 1 hold, 0 inconclusive, 0 other protocol, 0 contradicted)"
    assert "| b | is on | on | yes |" in after
    assert "new text" in after
    assert "Quick mode" in after
    assert "old text" not in after
    assert "old.png" not in after
    assert sorted(path.name for path in (docs / "figures").iterdir()) == ["kept.png", "new.png"]

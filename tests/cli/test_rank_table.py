"""`safebo rank` on a table."""

import csv
import json

import numpy as np
import pytest

from safebo.cli import main

SIZES = np.random.default_rng(0).permutation(40) / 2


@pytest.fixture
def command(capsys, tmp_path):
    def run(labels, *arguments, sizes=SIZES):
        lines = [
            f"item {at};{size};{label}" for at, (size, label) in enumerate(zip(sizes, labels, strict=True))
        ]
        text = "\n".join(["name;size;Sick", *lines, ""]).replace(".", ",")
        (tmp_path / "rows.csv").write_text(text)
        code = main(["rank", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out"), *arguments])
        return code, *capsys.readouterr()

    return run


def written(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_it_names_unlabelled_rows_as_a_spreadsheet_does_and_writes_the_order(command, tmp_path):
    labels = ["Yes" if size > 15 else "no" if size < 5 else "" for size in SIZES]
    code, out, error = command(labels, "--label", "sick", "--ask", "3", "--json")
    report = json.loads(out)
    assert (code, report["features"], report["labels"]) == (0, ["size"], 19)
    assert [labels[row - 2] for row in report["ask"]] == ["", "", ""]
    assert "'name' holds text" in error
    assert [SIZES[int(row["row"]) - 2] for row in written(tmp_path / "out/ranking.csv")] == sorted(SIZES)[
        ::-1
    ]


def test_it_starts_with_no_label_and_missing_features(command):
    code, out, _ = command([""] * 40, "--label", "sick", "--ask", "2", sizes=["NaN", "", *SIZES[2:]])
    assert code == 0
    assert "Label these rows next" in out
    assert "no order until" in out


def test_a_comparison_writes_what_it_reports(command, tmp_path):
    code, out, _ = command((SIZES > 15) * 1, "--label", "sick", "--seeds", "3", "--json")
    report, rows = json.loads(out), written(tmp_path / "out/summary.csv")
    assert (code, report["checkpoints"][-1], report["methods"]["features"]["auc"][-1]) == (0, 24, 1)
    first = [float(row["auc"]) for row in rows if (row["method"], row["labels"]) == ("random", "3")]
    assert np.mean(first) == pytest.approx(report["methods"]["random"]["auc"][0])
    assert (tmp_path / "out/auc.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("last", "arguments", "message"),
    [
        ((1, 1), [], "with --label COLUMN"),
        ((1, 1), ["--ask", "3"], "its --label COLUMN"),
        ((1, 1), ["--label", "ill"], "no column 'ill'"),
        ((1, 2), ["--label", "sick"], "is no label"),
        ((1, ""), ["--label", "sick"], "give --ask N"),
        (("1.O", 1), ["--label", "sick"], "not a plain number"),
        ((1, 1), ["--label", "sick", "--features", "size,SICK"], "cannot be a feature"),
        ((1, 1), ["--label", "sick", "--methods", "certified"], "method for a table"),
        ((1, 1), ["--label", "sick", "--epsilon", "0.1"], "does not apply"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(command, tmp_path, last, arguments, message):
    code, _, error = command([*(SIZES[1:] > 15) * 1, last[1]], *arguments, sizes=[*SIZES[1:], last[0]])
    assert code == 1
    assert message in error.splitlines()[-1]
    assert not (tmp_path / "out").exists()

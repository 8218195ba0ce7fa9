"""Workbooks, pandas objects and exports give the same rows as a clean CSV file."""

import csv
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safebo import Choice, Constraint, InputError, Objective, Range, Study
from safebo._tables import write_table
from safebo.cli import main
from safebo.problem.specification import Specification
from safebo.study import StudyWarning, Trial
from safebo.study.files import import_trials, trial_table
from tests.study.problems import parabola

PRIOR = {"noise_std": 0.02, "scale": 1.0}
SPECIFICATION = Specification(
    {"kp": Range(0, 20), "gear": Choice(["2", "R", "mean"])},
    Objective("error", **PRIOR),
    [Constraint("@peak", at_most=0.1, **PRIOR)],
    [{"kp": 4.0, "gear": "2"}],
)
HEADER = ["kp", "gear", "error", "@peak"]
ROWS = [[1.234, "2", 0.1, 0.04], [4.0, "R", None, -1e-7]]
EXPECTED = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def values(source, **options):
    return [row.values for row in import_trials(SPECIFICATION, source, **options).rows]


def write_workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"Log": [HEADER, *ROWS]},
        {"Empty": [], "Log": [HEADER, [1.234, 2, 0.1, 0.04], ["4,0", "r", "n/a", -1e-7]]},
        {
            "Log": [
                [],
                [None, "Rig 4"],
                [],
                *([None, *row] for row in (HEADER, ["N/m", None, "m", "%"], *ROWS)),
            ]
        },
    ],
)
def test_a_workbook_reads_as_its_csv(tmp_path, sheets):
    assert values(write_workbook(tmp_path / "log.xlsx", sheets)) == EXPECTED


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = write_workbook(
        tmp_path / "log.xlsx", {"May": [[], HEADER, ["x", "R", 1, 1]], "June": [HEADER, *ROWS]}
    )
    assert values(path, sheet="june") == EXPECTED
    for sheet, message in [
        (None, "several sheets: 'May', 'June'. Name one with --sheet"),
        ("July", "no sheet 'July'. Name one of: 'May', 'June'"),
        ("May", "sheet 'May', row 3, column 'kp'"),
    ]:
        with pytest.raises(InputError, match=message):
            values(path, sheet=sheet)


def test_sheets_without_the_columns_are_passed_over_and_the_reply_says_so(tmp_path):
    path = write_workbook(tmp_path / "log.xlsx", {"Read me": [["Rig 4", 1, 2]], "June": [HEADER, *ROWS]})
    assert values(path) == EXPECTED
    assert "sheet 'June' was read" in import_trials(SPECIFICATION, path).warnings[0]
    with pytest.raises(InputError, match="no header"):
        values(write_workbook(path, {"Empty": []}))


def test_a_workbook_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"safebo\[excel\]"):
        values(write_workbook(tmp_path / "log.xlsx", {"Log": [HEADER, *ROWS]}))


def frame():
    return pd.DataFrame(ROWS, columns=HEADER)


@pytest.mark.parametrize(
    "changed",
    [
        frame(),
        frame().assign(when=pd.Timestamp("2024-05-03"), remark=["a,\nb", None]),
        frame().convert_dtypes(),
        frame().astype({"kp": "float32", "error": "float32", "gear": "category"}),
        frame().astype(object).assign(kp=[1.234, "4,0"]),
        frame().set_index(["kp", "gear"]),
        frame().set_index("kp", drop=False),
        frame().set_axis(["a", "b"]),
        frame().rename(columns={"kp": " KP [N/m]"}),
        frame().set_axis(pd.MultiIndex.from_arrays([HEADER, ["N/m", "", "m", "%"]]), axis=1),
        frame().reindex([0, 7, 1]),
    ],
)
def test_a_data_frame_reads_as_its_csv(changed):
    assert values(changed) == EXPECTED


def test_other_pandas_objects():
    assert values(frame().iloc[1]) == EXPECTED[1:]
    assert values(frame().iloc[:0]) == []
    assert values(frame().assign(gear=["R", "mean"])[["gear", "kp", "error", "@peak"]])[1]["gear"] == "mean"
    with pytest.raises(InputError, match="data frame, index 'b', column 'kp': the cell has no value"):
        values(frame().assign(kp=[1, np.nan]).set_axis(["a", "b"]))
    with pytest.raises(InputError, match="The data frame: there is no column 'error'"):
        values(frame().drop(columns="error"))


def test_pending_rows_are_left_out_and_counted(tmp_path):
    path = tmp_path / "log.csv"
    write_table(path, HEADER, [[3, "R", "PENDING", "PENDING"], *ROWS, [5, "R", "pending", None]])
    assert (values(path), import_trials(SPECIFICATION, path).left_out) == (EXPECTED, 2)
    write_table(path, HEADER, [[3, "R", "PENDING", 0.3]])
    with pytest.raises(InputError, match="row 2, column 'error': it is pending, but"):
        values(path)


def test_a_huge_file_is_refused_before_its_cells_are_read(tmp_path):
    (tmp_path / "log.csv").write_text(",".join(HEADER) + "\n" + "not a number,R,1,1\n" * 199_000)
    with pytest.raises(InputError, match="limit of 10000 rows"):
        values(tmp_path / "log.csv")


TEXT = st.text("ab =+-@'\",;#\t\r\n\0\ufeff\u200b\u0308é1.[]{}") | st.sampled_from(
    ["12", "-5", "true", "null", "NaN", "1e999", "n/a", "=1+1", "@SUM(A1)", '"a"', "\ud800"]
)
NOTE = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


@given(
    st.lists(st.dictionaries(TEXT, NOTE, max_size=3), min_size=2, max_size=2),
    st.dictionaries(st.sampled_from(HEADER[2:]), st.floats(0, 10)),
)
@settings(max_examples=100)
def test_an_export_imports_with_its_notes_and_noise_and_runs_no_formula(tmp_path_factory, notes, noise_std):
    path, noises = tmp_path_factory.getbasetemp() / "export.csv", [noise_std, {}]
    trials = [
        Trial(
            at,
            dict(zip(HEADER[:2], row, strict=False)),
            {},
            "complete",
            dict(zip(HEADER[2:], row[2:], strict=True)),
            None,
            ("@peak",),
            noise_std=noises[at],
            notes=notes[at],
        )
        for at, row in enumerate(ROWS)
    ]
    write_table(path, *trial_table(SPECIFICATION, trials))
    rows = import_trials(SPECIFICATION, path).rows
    assert rows == list(zip(EXPECTED, noises, notes, [False, False], strict=True))
    assert [[type(row.notes[name]) for name in each] for row, each in zip(rows, notes, strict=True)] == [
        list(map(type, each.values())) for each in notes
    ]
    with path.open(newline="", encoding="utf-8-sig") as file:
        for cell in (cell for row in csv.reader(file) for cell in row):
            assert not cell.lstrip().startswith(tuple("=+-@")) or float(cell) <= 0


def test_a_study_imports_its_export_with_the_same_completed_trials(tmp_path):
    study = parabola()
    notes = {"=who": "=1+1", "+a": "+49 30", "-b": "-5", "@c": "@SUM(A1)", "run": 12, "more": [1, None]}
    study.add({"x": 0.0, "f": 0.0, "g": 1.0}, notes=notes, noise_std={"g": 0.05})
    study.add({"x": 0.06, "f": None, "g": 0.99})
    study.fail(study.ask(), notes={"why": "smoke"})
    study.ask()
    study.export(tmp_path / "out.csv")
    with pytest.warns(StudyWarning):
        *completed, trip = parabola().add(tmp_path / "out.csv")
    assert completed == study.trials[:2]
    assert (trip.state, trip.params, trip.notes) == ("failed", study.trials[2].params, {"why": "smoke"})
    assert study.trials[0].notes == notes


def test_cut_lines_and_second_headers_certify_nothing_in_silence(tmp_path):
    study, path = parabola(), tmp_path / "log.csv"
    for text, message in [
        ("x,f,g\n0,0,1\n0.3,0.3,0.", "unfinished number"),
        ("x,g\n0,-0.3\n0,-0.3\nx,f,g\n0.3,0.3,0.9\n", "differs from the header in row 1"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            study.add(path)
    assert study.trials == []
    path.write_text("x,f,g\n0,0,1\n0.3,0.3,0.9")
    with pytest.warns(StudyWarning, match="may have been cut off: '0.3,0.3,0.9'"):
        assert len(study.add(path)) == 2


def test_the_command_reads_a_named_sheet_and_counts_pending_rows(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("safebo.cli._study.configure_jax", lambda: None)
    rows = [["x [m]", "f", "g"], [0, 0, 1], [0.3, "PENDING", "PENDING"]]
    path, study = (
        write_workbook(tmp_path / "log.xlsx", {"A": rows[:1], "B": rows}),
        parabola(storage=tmp_path / "s.db"),
    )
    assert main(["add", str(tmp_path / "s.db"), str(path), "--sheet", "B", "--json"]) == 0
    reply = json.loads(capsys.readouterr().out)
    assert (reply["added"], reply["left_out"]) == (1, 1)
    assert study.trials == parabola().add(pd.DataFrame(rows[1:], columns=rows[0]).assign(remark="a"))


def test_a_header_of_candidates_may_differ_from_the_seeds_in_case_and_units(tmp_path):
    (tmp_path / "settings.csv").write_text("Gear;KP [N/m]\n1;0,5\n2;1,5\n")
    (tmp_path / "spec.toml").write_text(
        'candidates = "settings.csv"\nobjective = { name = "f", noise_std = 1, scale = 1 }\n'
        "safe_seeds = [{ kp = 0.5, gear = 1 }]\n"
    )
    candidates = Study.from_toml(tmp_path / "spec.toml")._specification.candidates
    assert [list(each.items()) for each in candidates] == [
        [("gear", 1), ("kp", 0.5)],
        [("gear", 2), ("kp", 1.5)],
    ]

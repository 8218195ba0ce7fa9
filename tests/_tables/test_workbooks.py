"""What a workbook holds besides values: number formats, errors, formulas, merged cells and hidden rows."""

import zipfile

import openpyxl
import pytest
from openpyxl.formatting import Rule
from openpyxl.styles.differential import DifferentialStyle
from openpyxl.styles.numbers import NumberFormat

from safebo import Constraint, InputError, Range, Study
from safebo._tables import Column, read_table
from safebo.study import StudyWarning

COLUMNS = [Column("kp"), Column("overshoot", blanks=True)]
ROWS = [["kp", "overshoot (%)", "other"], [1, 5, 1], [2, 6, 1], [3, 7, 1], [4, 8, 1]]


@pytest.fixture
def save(tmp_path):
    def save(*, rows=ROWS, cells=(), formats=(), merged=(), hidden=(), edits=()):
        """`edits` replace text in the XML, to get what other programs write."""
        book = openpyxl.Workbook()
        sheet = book.active
        for row in rows:
            sheet.append(row)
        for place, value in dict(cells).items():
            sheet[place] = value
        for place, number_format in dict(formats).items():
            sheet[place].number_format = number_format
        for each in merged:
            sheet.merge_cells(each)
        for row in hidden:
            sheet.row_dimensions[row].hidden = True
        book.save(path := tmp_path / "log.xlsx")
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode().replace(" />", "/>") for name in archive.namelist()}
        for old, new in dict(edits).items():
            assert any(old in text for text in parts.values()), old
            parts = {name: text.replace(old, new) for name, text in parts.items()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in parts.items():
                archive.writestr(name, text)
        return path

    return save


def overshoots(path):
    return read_table(path, COLUMNS).columns["overshoot"]


def outcome(path):
    """The readings, or the error without the file's name."""
    try:
        return overshoots(path)
    except InputError as error:
        return str(error).partition("row ")[2]


def new_study():
    prior = {"noise_std": 0.1, "scale": 10.0}
    return Study({"kp": Range(0, 20)}, constraints=[Constraint("overshoot", at_most=10, **prior)])


def test_a_percentage_beyond_its_limit_does_not_pass_for_a_small_number(save):
    study = new_study()
    with pytest.raises(InputError, match=r"row 3, column 'overshoot': '12%' could be.*plain number"):
        study.add(save(cells={"B3": 0.12}, formats={"B3": "0%"}))
    assert study.trials == []


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.12, "0%", "12%"),
        (0.0725, "0.00%", "7.25%"),
        (-0.125, "0.0\\ %;[Red]-0.0\\ %", "-12.5%"),
        ("#DIV/0!", "General", "#DIV/0!"),
        ("#REF!", "0.00", "#REF!"),
        ("#N/A", "0%", "#N/A"),
        (1234.5, "#,##0.00", "1234.50"),
        (0.00012, "0.00E+00", "1.20E-04"),
    ],
)
@pytest.mark.parametrize("row", [2, 4])
def test_a_cell_gives_what_its_csv_gives(save, tmp_path, value, number_format, shown, row):
    lines = [[*each] for each in ROWS]
    lines[row - 1][1] = shown
    (tmp_path / "log.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    workbook = save(cells={f"B{row}": value}, formats={f"B{row}": number_format})
    assert outcome(workbook) == outcome(tmp_path / "log.csv")


@pytest.mark.parametrize("number_format", ["0,", '#,##0.0,"k"', '0.00,, "M"', "#,##0,_);(#,##0,)"])
def test_a_number_that_is_shown_in_thousands_is_refused(save, number_format):
    with pytest.raises(InputError, match="row 3, column 'overshoot': the cell holds 12000, but its format"):
        overshoots(save(cells={"B3": 12000}, formats={"B3": number_format}))


@pytest.mark.parametrize("number_format", ["0", '0.0 "mm"', '0"%"', "0\\%", "0.0_%", "[$€-407]#,##0.00"])
def test_rounding_and_labels_leave_the_value_as_it_is(save, number_format):
    assert overshoots(save(cells={"B3": 6.25}, formats={"B3": number_format})) == [5, 6.25, 7, 8]


AS_EXCEL_SAVES = {' fullCalcOnLoad="1"': ""}


@pytest.mark.parametrize("edits", [{}, {"<v/>": ""}, {"<v/>": "<v>0</v>"}, AS_EXCEL_SAVES])
def test_a_formula_that_was_never_calculated_is_refused(save, edits):
    with pytest.raises(InputError, match="row 2, column 'overshoot': the formula has never been calculated"):
        overshoots(save(cells={"B2": "=A2*3"}, edits=edits))


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"<v/>": "<v>3</v>"}, 3),
        ({"<v/>": "<v>0</v>"} | AS_EXCEL_SAVES, 0),
        ({'r="B2"': 'r="B2" t="str"'} | AS_EXCEL_SAVES, None),
    ],
)
def test_a_formula_gives_its_stored_value(save, edits, expected):
    assert overshoots(save(cells={"B2": "=A2*3"}, edits=edits)) == [expected, 6, 7, 8]


def test_cells_in_other_columns_and_titles_may_hold_anything(save):
    cells = {"C3": "=A3", "C4": 0.5, "C5": 12000, "C6": "#DIV/0!"}
    path = save(rows=[[None, "=TODAY()"], *ROWS], cells=cells, formats={"C4": "0%", "C5": "0,"})
    assert overshoots(path) == [5, 6, 7, 8]


def test_a_merged_cell_is_read_for_each_of_its_rows(save):
    assert overshoots(save(merged=["B2:B4"])) == [5, 5, 5, 8]
    assert read_table(save(merged=["A4:A5"]), COLUMNS).columns["kp"] == [1, 2, 3, 3]
    assert overshoots(save(merged=["B4:B5"], edits={"B4:B5": "B4:XFD1048576"})) == [5, 6, 7, 7]


def test_merged_titles_and_headers_are_no_data(save):
    rows = [["Rig 4"], ["gear", "kp", "overshoot"], [None, "N/m", "%"], ["R", 1, 5]]
    path = save(rows=rows, merged=["A1:C1", "A2:A3"])
    assert read_table(path, [Column("gear", "text"), *COLUMNS]).records() == [
        {"gear": "R", "kp": 1, "overshoot": 5}
    ]
    assert list(read_table(save(rows=[["Rig 4"], *ROWS], merged=["A1:C1"]), others=True).columns) == ROWS[0]


def test_hidden_rows_are_read_and_named(save):
    with pytest.warns(StudyWarning, match="sheet 'Sheet', rows 3, 5: hidden, but read"):
        assert len(new_study().add(save(hidden=[3, 5, 9]))) == 4
    flattened = save(edits={'<row r="4"': '<row r="4" ht="0" customHeight="1"'})
    assert "row 4: hidden" in read_table(flattened, COLUMNS).warnings[0]
    assert read_table(save(hidden=[9]), COLUMNS).warnings == []


def test_the_size_of_a_sheet_is_that_of_its_values(save):
    assert overshoots(save(edits={'ref="A1:C5"': 'ref="A1:B2"'})) == [5, 6, 7, 8]
    assert overshoots(save(formats={"ZZ90000": "0%"})) == [5, 6, 7, 8]
    with pytest.raises(InputError, match="limit of 2,000,000 cells"):
        overshoots(save(cells={"ZZ90000": 1}))


def test_a_long_sheet_is_never_read_in_part(save, tmp_path):
    with pytest.raises(InputError, match="limit of 10 rows"):
        read_table(save(rows=[*ROWS, *[ROWS[0]] * 1100, [5, 9, 1]]), COLUMNS, max_rows=10)
    book = openpyxl.load_workbook(save())
    traces = book.create_sheet("traces")
    for step in range(1100):
        traces.append([step])
    book.save(tmp_path / "both.xlsx")
    assert read_table(tmp_path / "both.xlsx", COLUMNS, max_rows=10).columns["overshoot"] == [5, 6, 7, 8]


def test_other_kinds_of_workbook_are_refused_with_the_remedy(save, tmp_path):
    with zipfile.ZipFile(tmp_path / "log.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    (tmp_path / "log.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504))
    for path in (tmp_path / "log.ods", tmp_path / "log.xls", save(edits={"</sheetData>": ""})):
        with pytest.raises(InputError, match=r"Save an \.xls, \.xlsb or \.ods file as \.xlsx or CSV"):
            overshoots(path)


@pytest.mark.parametrize(("code", "is_refused"), [("0%", True), ("0.0", False)])
def test_a_conditional_format_that_scales_is_refused(save, code, is_refused):
    book = openpyxl.load_workbook(path := save())
    style = DifferentialStyle(numFmt=NumberFormat(200, code))
    book.active.conditional_formatting.add("B3:B9", Rule("expression", formula=["TRUE"], dxf=style))
    book.save(path)
    assert "conditional format" in outcome(path) if is_refused else outcome(path) == [5, 6, 7, 8]

import csv
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from safebo import _tables
from safebo._tables import Column, format_table, read_table, read_toml, write_table
from safebo._tables.text import as_text
from safebo.errors import InputError

COLUMNS = [Column("kp"), Column("oil_type", "text"), Column("error", blanks=True)]
CLEAN = "kp,oil_type,error\n1.5,Rapsöl €,-0.25\n1200,olive,\n"
EXPECTED = {"kp": [1.5, 1200.0], "oil_type": ["Rapsöl €", "olive"], "error": [-0.25, None]}


@pytest.fixture
def read(tmp_path):
    def read(content, columns=COLUMNS, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(CLEAN.encode(name) for name in ("utf-32", "cp1252")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\r\r\n", "\n\n,,\n", ",\n")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ",").encode("utf-16"),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"−0,25"'),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1200", "1\xa0200.0"),
        CLEAN.replace("olive,", "olive,N/A"),
        CLEAN.replace("ö", "o\u0308"),
        CLEAN.replace("kp,oil_type,error", " KP ,Oil Type,Error\xa0"),
        CLEAN.replace("\n1200", "\n# restarted\n\ufeffkp,oil_type,error\n1200"),
        "# " + CLEAN,
        CLEAN.replace("kp,oil_type,error", "kp [N/m],Oil type (-),error (W/(m K))"),
        CLEAN.replace("kp,oil_type,error", "kp（N/m）,oil_type,error[1/s]"),
        "kp (set),kp,oil_type,error\n7,1.5,Rapsöl €,-0.25\n7,1200,olive,\n",
        *(
            CLEAN.replace("error\n", f"error\n{row}\n")
            for row in ("N/m,,%", "[N/m],[-],(1)", "-,,-", "1/s,-,°C\nAvg,,Smp")
        ),
        "name,kp,oil_type,error\nTYPE,DATA,DATA,DATA\n0,1.5,Rapsöl €,-0.25\n1,1200,olive,\n",
        "kp,oil_type,error\nN/m,,%\n1.5,Rapsöl €,-0.25\nkp,oil_type,error\nN/m,,%\n1200,olive,\n",
        "20240503\nGain,4,Offset,2\n# limits,0,20\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("1.5", "１．５"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"Rig 4" log; Monday, 3 May\nkp,4\n\n' + CLEAN,
        CLEAN + "\0\0\0",
        "kp,oil_type,error\n\n" + CLEAN.replace("\n", ",note\n"),
        ',error,note,oil_type,kp,note\n0,-0.25,"a,\nb",Rapsöl €,1.5,\n1,,,olive,1.2E+03,\n',
    ],
)
def test_every_form_reads_as_the_clean_file(read, content):
    assert read(content).columns == EXPECTED


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x,y\n1.234,1\n", [1.234]),
        ("x;y\n1,234;1\n", [1.234]),
        ("x;y\n1.234;0.5\n", [1.234]),
        ("x\ty\n1,234\t0,5\n", [1.234]),
        ("x;y\n1.234;1\n2,5;1\n", [1234, 2.5]),
        ("x;y\n1.234,5;1\n1.234.567;1\n", [1234.5, 1234567]),
        ("x\n1,5\n2\n", [1.5, 2]),
        ("x\n1.234\n", [1.234]),
    ],
)
def test_decimal_marks(read, content, values):
    assert read(content, [Column("x"), Column("y", required=False)]).columns["x"] == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1;2\n1.234;1\n", r"row 3, column 'x': '1.234' could be 1.234 or 1234"),
        ('x,y\n"1,234",0.5\n', r"row 2, column 'x'.*could be"),
        ("x\ty\n1,234\t1\n", r"row 2, column 'x'.*could be"),
        ("x;y\n1,234;1\n0,5;1\n0.5;1\n", r"row 2, column 'x'.*could be"),
        ("x,y\n1,5,2,5\n", r"row 2, column 3.*decimal commas"),
        ("x,y,note\n1,2,\n1,5,2,\n", r"row 3, column 4"),
        ("x,y\n1,2\n3\n", r"row 3, column 'y'.*ends after 1 of 2"),
        ("title\n\nx,y\n\n,2\n", r"row 5, column 'x'.*no value"),
        *((f"x,y\n1,{cell}\n", "row 2, column 'y'.*not a number") for cell in ("nan", "-inf", "3 V", "1_0")),
        ("x,y\n1,1e999\n", "row 2, column 'y'.*too large"),
        ("x,y\n1,12%\n", "row 2, column 'y'.*percentage"),
        ('x,y,note\n1,2,"open\n3,4,\n', "row 2.*quotes"),
        ("x,y,X\n1,2,3\n", "row 1, column 'x'.*columns 1 and 3"),
        ("x,z\n1,2\n", "row 1.*no column 'y'"),
        ("x,y (rpm),y [Hz]\n1,2,3\n", "column 'y': columns 2 and 3"),
        ("x,y1\n1,2\n", "If 'y1' is meant"),
        *(
            (f"x,y\n1,2\n3,{cut}", "row 3, column 'y'.*unfinished")
            for cut in ["0.", "1e", "1.5E-", "-", "+", ".", "-0."]
        ),
        ("x;y\r\n1;2,5\r\n3;0,", "unfinished number '0,'"),
        ("x,y,note\n1,2,a\n3,0.2", "row 3, column 'y'.*ends after 2 of the row's 3"),
        ("x\n1\n1\nx,y\n3,4\n", "row 4.*header in row 1"),
        ("x,z\n1,0.3\n1,0.3\n\nx,y,z\n3,4,5\n", "row 5.*header in row 1"),
        ("x,y,z\n1,2,3\ny,x\n3,4\n", "row 3.*header in row 1"),
        ("x [m],y\n1,2\nx [mm],y\n3,4\n", "row 3.*header in row 1"),
        ("x,y\nm,s\n1,2\nx,y\nmm,s\n3,4\n", "row 5, column 'x'.*not a number"),
        *((f"{row}\nx,y\n3,4\n", "row 1.*row of numbers") for row in ("1,2", "a,1,2", "1;2,5", "1,,n/a,2")),
        ("a,b\n1,2\nx,y\n3,4\n", "row 2.*row of numbers"),
        *((f"x,y\n{row}\n3,4\n", "row 2, column 'x'") for row in ("1 m,2 s", "nan,nan", "O.5,1", "-,1")),
        ("x,y,n\n1,2,ö\n".encode() + "3,4,ö\n".encode("cp1252"), "mixes two encodings: line 2"),
        ("run,x,y\na,1,2\nb,1,2\nTotal,2,4\n", "row 4, column 'run'.*summary"),
        ("x,y\n1,2\nx,y,note\n3,4,a\n", "row 3.*header in row 1"),
        ("x,y\n1,2\n\nrun;y;x\n1;3;4\n", "row 4.*header in row 1"),
        ("x,y\n1,2\n3,12\0\0\0", "line 3.*cut short"),
        (" \n\n", "no header"),
        ("x,y\n1,10²\n", "not a number"),
        ("x,y\n1,2\x003\n", "line 2: a NUL"),
        ("x,y,mode\n400.0,1,é\0\n600.25,2,fast run\n", "line 2: a NUL"),
        (b"PK\x03\x04", "as a workbook"),
        (b"\xd0\xcf\x11\xe0" * 200, "as a workbook"),
        (bytes(range(256)), "not text"),
        ("x,y\n1,2".encode("utf-16")[:-1], "not text"),
    ],
)
def test_refusals_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, [Column("x"), Column("y"), Column("speed", required=False)])


@pytest.mark.parametrize(
    ("ending", "is_doubtful"),
    [
        ("3,0.2", True),
        ("3,", True),
        ("3,0.2\n", False),
        ('3,"0.2"', False),
        ("3,2\n# end 2", False),
        ("3,2\n,", False),
    ],
)
def test_a_last_line_without_an_end_is_read_and_quoted(read, ending, is_doubtful):
    table = read(f"x,y\n1,2\n{ending}", [Column("x"), Column("y", blanks=True)])
    assert table.columns["x"] == [1, 3]
    assert [
        f"row 3 has no line end, so it may have been cut off: {ending!r}" in each for each in table.warnings
    ] == [True] * is_doubtful
    assert read("x,note\n1,see 2.", [Column("x")]).warnings == []


def test_a_name_is_not_taken_for_a_unit(read):
    assert read("gear,mode\nR,auto\n1,2\n", [], others=True).columns["gear"] == ["R", "1"]
    assert read("x,gear\n[m],[-]\n1,2\n", [], others=True).columns == {"x": [1], "gear": [2]}
    with pytest.raises(InputError, match="row 2, column 'x'"):
        read("mode,x\neco,timeout\neco,1\n", [Column("mode", "text"), Column("x")])


def test_a_unit_in_the_callers_name_must_agree(read):
    assert read("Speed [rpm]\n1\n", [Column("speed (rpm)")]).columns == {"speed (rpm)": [1]}
    with pytest.raises(InputError, match="no column"):
        read("speed (Hz)\n1\n", [Column("speed (rpm)")])


@given(
    st.lists(st.text("aZ 09.-=#°µ²äéßñÅ€–“", max_size=6), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
)
@settings(max_examples=200)
@example(["−0,5", "→", "Δp"], "utf-8")
@example(["½"], "utf-8")
def test_short_files_are_decoded_rightly(cells, encoding):
    text = "x,name\n" + "".join(f"1,{cell}\n" for cell in cells)
    # By chance, some Windows-1252 text, such as Å°, is also valid UTF-8. No reader could tell.
    assume(
        encoding != "cp1252" or text.isascii() or "\ufffd" in text.encode(encoding).decode(errors="replace")
    )
    assert as_text(text.encode(encoding), "data.csv", "CSV") == text


@pytest.mark.parametrize(
    "text",
    [
        *(part.join(["a"] * 20_000) + " = 1" for part in (".", " . ", '."b.c".', ".'#'.")),
        "[" + "a." * 3000 + "a]",
        "a = {" + "a." * 3000 + "a = 1}",
        *(f"a = {'[' * depth}{']' * depth}" for depth in (40, 5000)),
    ],
    ids=range(8),
)
def test_deeply_nested_toml_is_refused(tmp_path, text):
    (tmp_path / "deep.toml").write_text(text)
    with pytest.raises(InputError, match="more than 32 deep"):
        read_toml(tmp_path / "deep.toml")


def test_an_empty_toml_file_is_refused(tmp_path):
    (tmp_path / "empty.toml").write_text("# at_most = 0.05\n")
    with pytest.raises(InputError, match="is empty"):
        read_toml(tmp_path / "empty.toml")


def test_dots_in_toml_values_are_not_keys(tmp_path):
    dots = "a." * 100
    text = f'# {dots}\na.b = \'{dots}\'\nc = """\n{dots}"""\nd = "\\"{dots}"\ne = {[0.5] * 100}'
    (tmp_path / "dots.toml").write_text(text)
    assert read_toml(tmp_path / "dots.toml") == {
        "a": {"b": dots},
        "c": dots,
        "d": f'"{dots}',
        "e": [0.5] * 100,
    }


def test_row_numbers_are_a_spreadsheets(read):
    table = read('Title\n\nx,note\n1,"two\nlines"\n\n2,\n', [Column("x"), Column("y", required=False)])
    assert (table.rows, table.records()) == ([4, 6], [{"x": 1}, {"x": 2}])
    assert str(table.error(1, "x", "Too high.")).endswith("data.csv, row 6, column 'x': Too high.")


def test_other_columns_are_numeric_if_all_cells_are(read):
    content = "Screen 2;;;\nDose;lipid;empty;y\n0,5;7;;1\n2;wax;;2\n"
    for columns in ([], [Column("y")]):
        table = read(content, columns, others=True)
        assert table.columns == {"y": [1, 2], "Dose": [0.5, 2], "lipid": ["7", "wax"]}
        assert table.numeric == {"y", "Dose"}


@pytest.mark.parametrize("cell", ["NaN", "#DIV/0!", "n/a", "5%"])
def test_a_failed_cell_does_not_turn_numbers_into_categories(read, cell):
    with pytest.raises(InputError, match="row 3, column 'a'"):
        read(f"a,b\n1,2\n{cell},3\n", [], others=True)


def test_names_that_differ_in_case_alone(read):
    assert read("k,K\n1,2\n", [Column("K"), Column("k")]).columns == {"K": [2], "k": [1]}


def test_size_limits(read, tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(_tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 32 MB"):
        read_table(tmp_path / "big.csv")
    with pytest.raises(InputError, match="limit of 200000 rows"):
        read("x\n" + "1\n" * (_tables.MAX_ROWS + 1), [Column("x")])
    with pytest.raises(InputError, match="limit of 1000 columns"):
        read("x" + ",y" * _tables.MAX_COLUMNS, [Column("x")])
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / "absent.csv")


def test_formulas_stay_text_and_read_back(tmp_path):
    texts = ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1", " =1", "'=1", "''-1", "'quoted'", "-5"]
    write_table(tmp_path / "out.csv", ["=name", "n"], [(text, -1.5) for text in texts])
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n"]
    assert all(text.startswith("'") and number == "-1.5" for text, number in rows)
    assert read_table(tmp_path / "out.csv", [Column("=name", "text")]).columns == {"=name": texts}


def test_numpy_values_and_blanks_are_written_plainly():
    assert format_table("abcd", [(np.float64(0.1), np.int64(-3), None, True)]).split()[1] == "0.1,-3,,True"


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text("ab=+-@'\",;|#\t\r\n é1.", min_size=1).map(str.strip).filter(bool) | st.none(),
        )
    )
)
def test_what_is_written_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, ["x", "note"], rows)
    table = read_table(path, [Column("x"), Column("note", "text", blanks=True)])
    assert [tuple(record.values()) for record in table.records()] == rows


def test_jax_is_not_imported():
    code = "import sys, safebo._tables; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

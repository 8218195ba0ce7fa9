"""The commands, and the files that they read and write."""

import csv
import errno
import inspect
import io
import json
import subprocess
import sys

import pytest

from safebo import Choice, Constraint, InputError, Objective, Range, Study
from safebo.cli import main
from safebo.plotting.study import plot_study
from safebo.problem.specification import ARGUMENTS
from tests.study.problems import assert_same_beliefs, coarse, diagnosed_as, parabola, read, run

SPECIFICATION = """rule = "vtl"
[parameters]
x = { low = -3, high = 3, steps = 101 }
[objective]
name = "f"
noise_std = 0.02
scale = 2.0
lengthscale = 1.5
[[constraints]]
name = "g"
at_least = 0
noise_std = 0.02
scale = 2.0
lengthscale = 1.5
[[safe_seeds]]
x = 0.0
"""
CLEAN = "x,f,g\n0,0.01,1\n0.3,,0.91\n-0.25,-0.25,0.9375\n"
ROWS = [{"x": 0, "f": 0.01, "g": 1}, {"x": 0.3, "f": None, "g": 0.91}, {"x": -0.25, "f": -0.25, "g": 0.9375}]


@pytest.fixture
def safebo(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and gives its JSON, its text, or its one line of error."""
    monkeypatch.chdir(tmp_path)
    for module in ("safebo.cli._study", "safebo.cli.init"):
        monkeypatch.setattr(f"{module}.configure_jax", lambda: None)

    def command(line, fails=False):
        status, (out, error) = main(line.split()), capsys.readouterr()
        assert status == fails, error
        assert not fails or (not out and error.count("\n") == 1)
        return error if fails else json.loads(out) if "--json" in line else out

    (tmp_path / "spec.toml").write_text(SPECIFICATION)
    command("init s.db spec.toml")
    return command


def test_a_rig_gets_what_python_would(safebo):
    twin = parabola()
    for number, params in enumerate(run(twin, 4)):
        assert safebo("ask s.db --json") == {"id": number, "params": params}
        told = safebo("tell s.db {} f={f} g={g} --json".format(number, **read(params)))
        assert (told["readings"], told["warnings"]) == (read(params), [])
    assert safebo("best s.db --json")["params"] == twin.best().params
    assert "(certified)" in safebo("best s.db")
    assert safebo("init s.db spec.toml --json")["trials"] == 4
    assert parabola(storage="s.db").trials == twin.trials
    assert [trial["id"] for trial in safebo("ask s.db --count 2 --json")] == [4, 5]
    assert "[4, 5] are pending" in safebo("fail s.db", fails=True)
    assert safebo("fail s.db 5 --retry --json")["retry"]
    told = safebo("tell s.db 4 f=none g=-5 --json")
    assert [warning["kind"] for warning in told["warnings"]] == ["violation", "surprise"]
    assert "violations: 1 (trial 4)" in safebo("status s.db")
    assert "tell of trial 4" in safebo("undo s.db --json")["undone"]
    status = safebo("status s.db --json")
    assert (status["state"], status["pending"], status["violations"]) == ("progressing", [4], [])
    safebo("add s.db --seed x=-0.9")
    assert safebo("ask s.db") == "trial 6: x=-0.9\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tell s.db 0 f=0,5 g=1", "decimal point"),
        ("tell s.db 0 f=nan g=1", "f is nan"),
        ("tell s.db 0 f=1 f=2 g=1", "twice"),
        ("tell s.db 0 f= g=1", "name=value"),
        ("tell s.db 9 f=1 g=1", "no trial 9"),
        ("ask s.db --context load=1", "no contexts"),
        ("ask other.db", "no study file"),
        ("ask spec.toml", "not a safebo study"),
        ("add s.db nothing.csv", "nothing.csv"),
        ("best s.db", "Nothing is certified yet"),
        ("export s.db s.db", "the study itself"),
        ("init spec.toml s.db", "s.db is a SQLite database, not a TOML file"),
        ("init new.db nothing.toml", "the path of a TOML file"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(safebo, tmp_path, line, message):
    safebo("ask s.db")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in safebo(line, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("at_least", "at_leest", "constraints[0]: Unknown field 'at_leest'. Did you mean 'at_least'?"),
        ("high = 3, ", "", "parameters.x: high is missing"),
        ("scale = 2.0", 'scale = "2"', "objective: The scale of f is '2'"),
        ("scale = 2.0", "scale = 2,0", "line 7"),
        ("[[constraints]]", "[constraints]", "[[constraints]]"),
        ("[[constraints]]", "[[constraint]]", "Did you mean 'constraints'?"),
        ("x = 0.0", 'x = 0.0\nrule = "itl"', "safe_seeds[0]: Unknown parameter 'rule'"),
        ('rule = "vtl"', 'rule = { custom = "x" }', "rule"),
    ],
)
def test_a_bad_specification_names_its_field(safebo, tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(SPECIFICATION.replace(old, new))
    error = safebo("init new.db bad.toml", fails=True)
    assert message in error
    assert "bad.toml" in error
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").replace(",", "\t").encode("utf-16"),
        "x,f,g,Prüfer\n0,0.01,1,é\n0.3,,0.91,°\n-0.25,-0.25,0.9375,€\n".encode("cp1252"),
        CLEAN.replace(",", ";").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace("x,f,g", " X , F,G ").encode(),
        f"Rig 7 log\n\n{CLEAN}".encode(),
        CLEAN.replace("\n", "\n\n,,\n").encode(),
        b"note,g,f,x\na,1,0.01,0\nb,0.91,,0.3\n,0.9375,-0.25,-0.25\n",
    ],
    ids=[
        "clean",
        "bom",
        "utf16-tabs",
        "cp1252",
        "semicolons",
        "commas",
        "header",
        "title",
        "blanks",
        "extra",
    ],
)
def test_every_form_of_csv_gives_the_same_study(safebo, tmp_path, content):
    (tmp_path / "data.csv").write_bytes(content)
    assert safebo("add s.db data.csv --json")["ids"] == [0, 1, 2]
    twin = parabola()
    assert twin.add(ROWS) == Study.load("s.db").trials
    assert_same_beliefs(Study.load("s.db"), twin)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.1,0.1,high", "row 5, column 'g'"),
        ("0.1,NaN,1", "row 5, column 'f'"),
        ("0.1,1e200,1", "row 5, column 'f'"),
        ("250,0.1,1", "row 5, column 'x': x is 250, far outside"),
        (",0.1,1", "row 5, column 'x'"),
        ("0.1,,", "row 5, column 'f': the row has no reading"),
    ],
)
def test_one_bad_cell_imports_nothing(safebo, tmp_path, row, message):
    (tmp_path / "data.csv").write_text(f"{CLEAN}{row}\n")
    assert message in safebo("add s.db data.csv", fails=True)
    assert Study.load("s.db").trials == []


def test_an_export_can_be_added_to_a_new_study(safebo):
    study = Study.load("s.db")
    run(study, 3)
    study.fail(study.ask())
    study.ask()
    safebo("export s.db out.csv")
    assert [trial["state"] for trial in safebo("export s.db --json")][2:] == ["complete", "failed", "pending"]
    assert safebo("export s.db").startswith("trial,state,x,f,g,violations,time")
    with pytest.warns(UserWarning, match="row 5: failed|row 6: left out"):
        added = parabola().add("out.csv")
    assert [(each.params, each.readings) for each in added] == [
        (each.params, each.readings) for each in study.trials[:4]
    ]


def test_exported_names_are_not_formulas_and_read_back(tmp_path):
    def build():
        return Study(
            {"state": Choice(["=1+1", "@x"])},
            constraints=[Constraint("g", at_least=-2, noise_std=0.02, scale=1)],
        )

    study = build()
    study.add([{"state": "=1+1", "g": -1.0}, {"state": "@x", "g": 1.0}])
    study.export(tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["state"], row["g"]) for row in rows] == [("'=1+1", "-1.0"), ("'@x", "1.0")]
    assert build().add(tmp_path / "out.csv") == study.trials


def test_an_export_reads_back_whatever_the_names(tmp_path):
    study = Study({"time_": Range(0, 1)}, Objective("# Trial", noise_std=0.02, scale=1))
    study.add({"time_": 0.5, "# Trial": 7})
    study.export(tmp_path / "out.csv")
    study.undo()
    assert study.add(tmp_path / "out.csv")[0].readings == {"# Trial": 7}


def test_status_says_which_pending_trials_may_still_be_run(safebo):
    safebo("ask s.db --count 2")
    assert [trial["safe"] for trial in safebo("status s.db --json")["pending_trials"]] == [True, True]
    assert [warning["kind"] for warning in safebo("fail s.db 0 --json")["warnings"]] == ["revoked"]
    assert [trial["safe"] for trial in safebo("status s.db --json")["pending_trials"]] == [False]
    assert "do not run" in safebo("status s.db")


def test_candidates_may_come_from_a_file(safebo, tmp_path):
    (tmp_path / "settings.csv").write_text("x\n0\n0.5\n1\n")
    text = SPECIFICATION.replace(
        "[parameters]\nx = { low = -3, high = 3, steps = 101 }", 'candidates = "settings.csv"'
    )
    (tmp_path / "listed.toml").write_text(text)
    assert safebo("init new.db listed.toml --json")["specification"]["candidates"] == [
        {"x": 0},
        {"x": 0.5},
        {"x": 1},
    ]
    (tmp_path / "settings.csv").write_text("x\n0\nO.5\n1\n")
    assert "row 3, column 'x': 'O.5' is not a plain number" in safebo("init bad.db listed.toml", fails=True)
    (tmp_path / "settings.csv").write_text("x,gear\n0,1\n0,2\n0,R\n")
    (tmp_path / "listed.toml").write_text(text.replace("[[safe_seeds]]", '[[safe_seeds]]\ngear = "R"'))
    assert safebo("init gears.db listed.toml --json")["specification"]["candidates"][2]["gear"] == "R"


def test_a_figure_shows_progress_margins_and_slices(safebo, tmp_path):
    study = parabola(contexts={"load": Range(0, 10)})
    with pytest.raises(InputError, match="no readings"):
        plot_study(study)
    study.optimize(read, 4, context={"load": 2})
    panels = plot_study(study, axes=["x", "load"]).axes
    labels = [(panel.get_xlabel(), panel.get_ylabel()) for panel in panels]
    slices = [("x", "f"), ("x", "g"), ("load", "f"), ("load", "g")]
    assert labels[1:] == [("trial", "margin to the limit"), *slices, ("x", "load")]
    assert panels[1].collections[0].get_offsets()[:, 1].tolist() == [
        trial.readings["g"] for trial in study.trials
    ]
    run(Study.load("s.db"), 2)
    safebo("plot s.db")
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")


def test_help_does_not_import_jax():
    script = "import sys, safebo.cli as cli; cli._parser().format_help(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_commands_change_a_study_as_its_methods_do(safebo, tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    (tmp_path / "tighter.toml").write_text(
        f"max_violations = 3\n{SPECIFICATION}".replace("least = 0", "least = 0.5")
    )
    twin = parabola()
    safebo("add s.db data.csv --note shift=night --noise-std g=0.03")
    twin.add(ROWS, notes={"shift": "night"}, noise_std={"g": 0.03})
    assert safebo("amend s.db tighter.toml --json")["changes"] == [
        "the lower limit of g from 0 to 0.5",
        "the budget of violations from none to 3",
    ]
    twin.amend(
        constraints=parabola(constraint={"at_least": 0.5})._specification.constraints, max_violations=3
    )
    assert safebo("correct s.db 1 f=0.3 x=0.31") == "Corrected trial 1: f=0.3 g=0.91 at x=0.31\n"
    twin.correct(1, {"f": 0.3}, {"x": 0.31})
    assert safebo("discard s.db 2 --json") == {"discarded": 2, "warnings": []}
    twin.discard(2)
    assert Study.load("s.db").trials == twin.trials
    seen = twin.predict([{"x": 0}, {"x": 0.3}, {"x": -0.25}])
    assert safebo("predict s.db --file data.csv --json")["lower"]["g"] == seen.lower["g"].tolist()
    assert safebo("predict s.db x=2").startswith("x=2.0 (not known to be safe)")
    assert safebo("model s.db --json")["g"]["lengthscale"]["x"] == {"value": 1.5, "lower": 1.5, "upper": 1.5}
    assert "lengthscale of x" in safebo("model s.db")
    assert "3 readings" in safebo("fit s.db", fails=True)
    status = safebo("status s.db")
    assert "violations left in the budget: 3\n" in status
    assert "\nexpected gain: " in status
    safebo("change s.db")
    assert [each["kind"] for each in safebo("history s.db --json")] == [
        "add",
        "amend",
        "correct",
        "discard",
        "change",
    ]
    assert safebo("init s.db tighter.toml --json")["specification"]["max_violations"] == 3
    (left_out,) = safebo("amend s.db spec.toml --json")["warnings"]
    assert "write max_violations = inf" in left_out["message"]


def test_every_argument_has_a_key_and_a_new_parameter_its_value(safebo, tmp_path):
    (tmp_path / "more.toml").write_text(
        "learn = false\nrisk = 0.01\nmax_violations = inf\n"
        "[parameters]\nx = { low = -3, high = 3, steps = 101 }\n"
        "n = { low = 0, high = 9, integer = true, periodic = true }\nmode = { values = ['eco', 'fast'] }\n"
        "[[inequalities]]\ncoefficients = { x = 1, n = -1 }\nat_most = 0\n"
    )
    assert "--so-far n=" in safebo("amend s.db more.toml", fails=True)
    stored = safebo("amend s.db more.toml --so-far n=2 mode=ECO --json")["specification"]
    assert stored["safe_seeds"] == [{"x": 0, "n": 2, "mode": "eco"}]
    assert (stored["risk"], stored["inequalities"]) == (
        0.01,
        [{"coefficients": {"x": 1, "n": -1}, "at_most": 0}],
    )
    assert {*inspect.signature(Study).parameters} == {*ARGUMENTS, "storage", "sources"}


@pytest.mark.parametrize(("flag", "expected"), [("", "Added 3 trials"), ("--json", '"ids": [0, 1, 2]')])
def test_an_add_is_acknowledged_before_its_alarms_are_computed(
    safebo, tmp_path, capsys, monkeypatch, flag, expected
):
    def interrupt(*_):
        printed.append(capsys.readouterr().out)
        raise KeyboardInterrupt

    printed = []
    (tmp_path / "data.csv").write_text(CLEAN)
    monkeypatch.setattr("safebo.study.engine.Engine.follow", interrupt)
    assert main(f"add s.db data.csv {flag}".split()) == 130
    rest, error = capsys.readouterr()
    assert expected in printed[0]
    assert "The change is stored" in error
    assert not flag or json.loads(printed[0] + rest)["added"] == 3


def test_a_stored_change_does_not_look_failed_when_standard_output_is_full(
    safebo, tmp_path, capsys, monkeypatch
):
    class Full(io.StringIO):
        def flush(self):
            if self.tell():
                self.seek(0)
                raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "data.csv").write_text(CLEAN)
    monkeypatch.setattr(sys, "stdout", Full())
    assert main(["add", "s.db", "data.csv"]) == 0
    assert "stored, but standard output failed (No space left on device): Added 3" in capsys.readouterr().err


def test_a_stuck_study_warns_and_takes_one_step_at_another_risk(safebo, capsys, monkeypatch):
    study = coarse(storage="c.db")
    run(study, 5)
    assert main(["ask", "c.db", "--json"]) == 0
    out, error = capsys.readouterr()
    (warning,) = json.loads(out)["warnings"]
    assert error == f"safebo: warning: {warning['message']}\n"
    safebo("tell c.db 5 f=0 g=1")
    assert "risk is 0.5." in safebo("ask c.db --risk 0.5", fails=True)
    assert "learned constraints" in safebo("best s.db --risk 0.1", fails=True)
    diagnosed_as(monkeypatch, held_back_by="grid", gap=float("inf"))
    risk, status = study.status().risk_to_move, safebo("status c.db")
    assert "\nheld back by: grid (" in status
    assert f"ask --risk {risk} takes" in status
    assert "inf" not in status
    assert [safebo("status c.db --json")[name] for name in ("gap", "held_back_by")] == [None, "grid"]
    step = safebo(f"ask c.db --risk {risk} --json")
    assert (step["risk"], abs(step["params"]["x"])) == (risk, 0.6)
    assert safebo("status c.db").endswith(f"(at risk={risk})\n")
    assert f"the ask of trial 6 (at risk = {risk})" in safebo("history c.db")
    safebo("tell c.db 6 f={f} g={g}".format(**read(step["params"])))
    assert "(certified at risk=0.3)" in safebo("best c.db --risk 0.3")
    assert safebo("model c.db").split()[-3:] == ["g", "x", f"{study.model()['g'].effect['x']:.3g}"]


def test_lists_formulas_and_shared_values(safebo, tmp_path):
    (tmp_path / "known.toml").write_text(
        """observables = ["losses"]
        objective = { name = "infeed", formula = "p - losses" }
        inequalities = [{ formula = "p + q", equal_to = 1 }]
        safe_seeds = [{ p = 0.5, q = 0.5 }]
        parameters = { p = { low = 0, high = 1 }, q = { low = 0, high = 1 } }
        [[constraints]]
        name = "v"
        size = 2
        at_least = 0.9
        at_most = [1.1, inf]
        noise_std = 0.01
        scale = 0.1"""
    )
    assert "reads v, losses" in safebo("init k.db known.toml")
    assert len(safebo("ask k.db --count 3 --same p --json")) == 3
    assert "v has 3 values, but its size is 2" in safebo("tell k.db 0 v=1,1,1 losses=0.25", fails=True)
    assert "infeed=0.25 v=1.0,1.01 losses=0.25" in safebo("tell k.db 0 v=1.0,1.01 losses=0.25")
    assert safebo("tell k.db 1 v=[1.01,none] losses=0.26 --json")["readings"]["v"] == [1.01, None]
    safebo("tell k.db 2 v[0]=1.005 v[1]=1.02 losses=0.24")
    assert len(safebo("best k.db --json")["mean"]["v"]) == 2
    for line in ("best k.db", "predict k.db p=0.5 q=0.5", "model k.db", "fit k.db"):
        assert "v[0]" in safebo(line)
    safebo("plot k.db --out k.png")


def test_a_simulator_takes_part_through_files(safebo, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/t.csv").write_text(CLEAN)
    lines = [
        "parameters.x = { low = -3, high = 3 }",
        'objective.name = "f"',
        'constraints = [{ name = "g", at_least = 0 }]',
    ]
    lines += ["safe_seeds = [{ x = 0 }]", 'sources = { table = "t.csv", earlier = "../s.db" }']
    (tmp_path / "sub/spec.toml").write_text("\n".join(lines))
    safebo("add s.db sub/t.csv")
    safebo("init new.db sub/spec.toml")
    safebo("add new.db sub/t.csv")
    wanted = list(csv.DictReader(io.StringIO(safebo("queries new.db sim"))))
    assert [float(each["x"]) for each in wanted] == [
        each["x"] for each in safebo("queries new.db sim --json")
    ]
    (tmp_path / "sim.csv").write_text("x,f\n" + "".join(f"{each['x']},{each['x']}\n" for each in wanted))
    assert safebo("add new.db sim.csv --source sim --json")["added"] == len(wanted) > 0
    assert "source earlier: 3 rows, trust" in safebo("status new.db")
    assert list(safebo("model new.db --json")["f"]["trust"]) == ["table", "earlier", "sim"]
    assert "trust" in safebo("model new.db")
    assert "describe real trials" in safebo("add new.db sim.csv --source sim --note a=b", fails=True)

import csv
import dataclasses
import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from safebo import InputError, StorageError, TheoryWidth
from safebo.envs import make_task
from safebo.envs.table import load_table_task
from safebo.experiments import Method, load_results, sweep
from safebo.experiments.fingerprint import fingerprint
from safebo.experiments.folder import VERSION, file_name
from safebo.rules import VTL
from safebo.targets import Thompson
from tests.release.sweeps import STORED as RELEASED
from tests.release.sweeps_1b3715b import named_task

STORED = Path(__file__).parent / "stored" / "format-1"


@pytest.fixture
def folder(standard, tmp_path):
    sweep("bumps-1d", "random", seeds=3, rounds=12, out=tmp_path / "out")
    return tmp_path / "out"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stored_folder_of_format_1_opens_whole():
    results = load_results(STORED)
    assert (results.task, results.rules) == ("custom", ("safe-ucb", "eic"))
    assert results.environments[0]["versions"]["safebo"] == "0.1.0"
    with (STORED / "summary.csv").open(newline="") as file:
        written = list(csv.DictReader(file))
    assert len(written) == 4
    for row, then in zip(results.summary(), written, strict=True):
        assert {name: str(row[name]) for name in then} == then
    assert results["eic"].queries.shape == (2, 6, 1, 1)
    picture = results.run("eic").picture
    np.testing.assert_allclose(picture.truth[0], np.sin(picture.points[:, 0]))


def test_a_stored_folder_with_readings_and_a_method_opens_whole():
    folder = STORED.with_name("format-1-simulator")
    results = load_results(folder)
    with (folder / "summary.csv").open(newline="") as file:
        for row, then in zip(results.summary(), csv.DictReader(file), strict=True):
            assert {name: str(row[name]).replace("nan", "") for name in then} == then
    runs = results["safe-ucb (max_violations=1)"]
    np.testing.assert_allclose(runs.values[..., 0], np.sin(3 * runs.queries[..., 0]))
    assert 0 < np.abs(runs.readings - runs.values).max() < 0.1


def test_more_seeds_and_rules_extend_a_folder(standard, folder):
    before = contents(folder / "runs")
    done = []
    standard.check(sweep(**standard.arguments, out=folder, progress=lambda count, _: done.append(count)))
    assert done[0] == 4
    assert before.items() <= contents(folder / "runs").items()
    standard.check(load_results(folder))


def test_fewer_seeds_come_from_the_folder_and_leave_it_whole(folder):
    before = contents(folder)
    results = sweep("bumps-1d", "random", seeds=[2], rounds=12, beta=5, out=folder, progress=pytest.fail)
    assert results.seeds["random"].tolist() == [2]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rounds": 13}, "rounds = 12, not 13"),
        ({"beta": 2.0}, "beta = 5.0, not 2.0"),
        ({"batch": 2}, "batch"),
        ({"dtype": "float32"}, "dtype"),
        ({"task": "barrier-1d"}, "barrier-1d"),
        ({"certificate": "lipschitz"}, "certificate"),
        ({"rules": {"random": VTL()}}, "'random' has changed"),
    ],
)
def test_other_settings_are_refused(standard, folder, change, named):
    before = contents(folder)
    with pytest.raises(InputError, match=named):
        sweep(**standard.arguments | change, out=folder)
    assert contents(folder) == before


@pytest.mark.parametrize("kept", [0, 0.5, 0.98])
def test_a_damaged_file_is_named_and_can_be_replaced(standard, folder, kept):
    file = next(folder.glob("runs/random/*.npz"))
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(StorageError, match=file.name):
        load_results(folder)
    file.unlink()
    standard.check(sweep(**standard.arguments, out=folder))


def test_a_file_from_another_sweep_is_refused(folder):
    shutil.copy(next(STORED.glob("runs/eic/*.npz")), folder / "runs/random/000099-0.npz")
    with pytest.raises(StorageError, match="other settings"):
        load_results(folder)


def test_the_draft_of_a_killed_writer_is_ignored(folder):
    (folder / "runs/random/.000003-0.npz.1234.part").write_bytes(b"PK")
    assert load_results(folder).seeds["random"].tolist() == [0, 1, 2]


def test_a_later_format_is_refused(folder):
    header = json.loads((folder / "settings.json").read_text())
    (folder / "settings.json").write_text(json.dumps(header | {"version": VERSION + 1}))
    with pytest.raises(StorageError, match="Upgrade"):
        load_results(folder)


@pytest.mark.parametrize("name", ["settings.json", "summary.csv"])
def test_somebody_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(StorageError, match=name):
            sweep("bumps-1d", out=out)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_rule_names_make_distinct_plain_file_names():
    names = [file_name(rule) for rule in ("vtl", "VTL", "a:b", "a/b", "..", "")]
    assert names[0] == "vtl"
    assert len({name.lower() for name in names}) == 6
    assert not set("".join(names)) & set(":/.")


@pytest.fixture
def compiled(monkeypatch):
    def load(source):
        module = types.ModuleType("mine")
        module.__file__ = str(Path(__file__).with_name("mine.py"))
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(compile(source, module.__file__, "exec"), vars(module))
        return module.rule

    return load


@pytest.mark.parametrize(
    "source",
    [
        "def rule(belief, key): return {}",
        "def rule(belief, key, weight={}): return weight",
        "WEIGHT = {}\ndef rule(belief, key): return (lambda: WEIGHT)()",
        "def helper(): return {}\ndef rule(belief, key): return helper() + rule",
        "rule = (lambda weight: lambda belief, key: weight)({})",
        "import jax\n@jax.jit\ndef rule(belief, key): return {}",
        "import safebo\nclass Mine(safebo.rules.Rule):\n def __call__(self, b, k): return {}\nrule = Mine()",
        "import safebo\nclass Mine(safebo.rules.Rule):\n W = {}\n def __call__(s, b, k): s.W\nrule = Mine()",
        "import safebo\nclass Mine(safebo.rules.SafeUCB):\n weight: int = {}\nrule = Mine()",
        "import mine\nW = {}\nrule = eval('lambda b, k: mine.W', dict(mine=mine, __name__='__main__'))",
        "import types\nconfig = types.SimpleNamespace(weight={})\ndef rule(b, k): return config.weight",
        "import argparse\nconfig = argparse.Namespace(weight={})\ndef rule(b, k): return config.weight",
        "class Config: weight = {}\ndef rule(b, k): return Config.weight",
        "class Config: pass\nconfig = Config()\nconfig.weight = {}\ndef rule(b, k): return config.weight",
        "import enum\nmode = enum.Enum('Mode', 'A B')({})\ndef rule(b, k): return mode.value",
        "import pandas\ntable = pandas.DataFrame([['a', {}]])\ndef rule(b, k): return table[1]",
        "steps = range({})\ndef rule(b, k): return sum(steps)",
    ],
)
def test_an_edit_changes_a_rules_digest_and_a_comment_does_not(compiled, source):
    digest = fingerprint(compiled(source.format(1)))
    assert digest == fingerprint(compiled("# A comment\n" + source.format(1)))
    assert digest != fingerprint(compiled(source.format(2)))


def test_an_edited_setting_is_refused(compiled, tmp_path):
    source = "class Config: weight = {}\ndef rule(belief, key): return Config.weight * belief.objective.upper"

    sweep("bumps-1d", compiled(source.format(1)), seeds=1, rounds=2, out=tmp_path)
    with pytest.raises(InputError, match="'rule' has changed"):
        sweep("bumps-1d", compiled(source.format(-1)), seeds=1, rounds=2, out=tmp_path)


def test_digests_stay_as_folders_of_this_format_have_them():
    """If this fails, raise `VERSION`, so that those folders are migrated, and record the new digests."""
    objects = [named_task(), sorted(Method.study()._settings.items()), VTL(Thompson(3)), TheoryWidth(2.0)]
    table = load_table_task(RELEASED / "cuts.toml")
    assert (VERSION, fingerprint(objects), fingerprint(table.outputs + table._axes)) == (
        2,
        "7d6f25a7ea1d17b8",
        "b8f657f4cae0b250",
    )


def test_a_digest_without_objects_of_safebos_is_the_one_that_format_1_has():
    assert fingerprint([{2, "a"}, range(3), np.array(["b"], object), {"c": 1.5}]) == "7385b851de9c5be6"


def test_a_class_of_safebos_may_gain_and_reorder_fields_that_have_defaults():
    def digest(defaults, module="safebo.rules", **stated):
        fields = [(name, object, dataclasses.field(default=value)) for name, value in defaults.items()]
        kind = dataclasses.make_dataclass("Rule", fields)
        kind.__module__ = module
        return fingerprint(kind(**stated))

    assert digest({"a": 1, "b": 1}, a=2, b=3) == digest({"new": (4,), "b": 1, "a": 1}, a=2, b=3)
    assert digest({"a": 1, "b": 1}, a=2) != digest({"a": 1, "b": 1}, b=2)
    assert digest({"a": 1}, "mine") != digest({"a": 2}, "mine")


def test_digests_follow_data():
    assert fingerprint(make_task("island-2d")) == fingerprint(make_task("island-2d"))
    assert fingerprint(make_task("island-2d")) != fingerprint(make_task("island-2d", kernel="matern52"))
    assert fingerprint(np.sin) != fingerprint(np.cos)
    assert fingerprint(VTL(Thompson(3))) != fingerprint(VTL(Thompson(4)))

"""The commands that run sweeps, draw them, and list what can be run."""

import csv
import json
import sys
from pathlib import Path

import pytest

from safebo.cli import main
from safebo.cli._results import _estimate
from safebo.experiments import load_results
from safebo.rules.registry import DEFAULT_RULE, RULES

MODULE = """
import numpy as np
from safebo import Limit, Model, Prior, Task, World, grid
from safebo.kernels import RBF

def task(truth=lambda x: x, seeds=((1.0,),)):
    model = Model([Prior(RBF(1.0), 0.1)], [Limit(0, 0.0)])
    return Task(grid([0], [1], 9), model, World(truth, np.array(seeds)))
def unseeded(): return task(seeds=np.zeros((0, 1)))
def too_wide(): return task(truth=np.ones((9, 2)))
def nan_seed(): return task(seeds=[[np.nan]])
def broken(): return 1 / 0
def typo(belief, key): return belief.objektive.upper
def scalar(belief, key): return belief.objective.upper[:3]
def keyless(belief): return belief.objective.upper
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.setattr("safebo.experiments.progress.PATIENCE_SECONDS", float("inf"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("users_own.py").write_text(MODULE)
    Path("users_crash.py").write_text("raise RuntimeError('no licence\\nsecond line')")
    yield
    sys.modules.pop("users_own", None)


def test_run_writes_its_folder_and_plot_draws_it_again(standard, capsys):
    assert main(standard.command) == 0
    table = capsys.readouterr().out.splitlines()
    assert table[1].split()[-2:] == ["violations", "status"]
    assert f"{standard.results['random'].regret[:, -1].mean():.3f}" in table[2]
    folder = Path("results/bumps-1d")
    standard.check(load_results(folder))
    with (folder / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert ",".join(rows[0]).startswith("task,rule,seed,rounds,final_regret,mean_regret,violations,status")
    assert [float(row["final_regret"]) for row in rows[:10]] == standard.results["random"].regret[
        :, -1
    ].tolist()
    header = json.loads((folder / "settings.json").read_text())
    assert (header["settings"]["dtype"], header["environment"]["platform"]) == ("float64", "cpu")
    assert {"safebo", "jax"} <= set(header["environment"]["versions"])

    assert main(["plot", str(folder), "--out", "again"]) == 0
    assert capsys.readouterr().out.splitlines()[:-1] == table[:-1]
    assert Path("again/regret.png").read_bytes() == (folder / "regret.png").read_bytes()


def test_without_out_each_run_gets_a_new_folder(standard, capsys):
    for seeds, folder, expected in [("2", "bumps-1d", [0, 1]), ("4-6", "bumps-1d-2", [4, 5, 6])]:
        assert main([*standard.command, "--no-plots", "--json", "--rules", "random", "--seeds", seeds]) == 0
        report = json.loads(capsys.readouterr().out)
        assert Path(report["out"]) == Path("results", folder)
        assert [run["seed"] for run in report["runs"]] == expected


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"summary.csv": "mine"}, "not a sweep's"),
        ({"summary.csv": "task,rule,seed,rounds,", "settings.json": ""}, "other results"),
    ],
)
def test_plot_overwrites_no_other_summary(files, named, capsys):
    for name, text in files.items():
        Path(name).write_text(text)
    assert (
        main(["plot", str(Path(__file__).parents[1] / "experiments" / "stored" / "format-1"), "--out", "."])
        == 1
    )
    assert named in capsys.readouterr().err
    assert {name: Path(name).read_text() for name in files} == files


def test_a_ranking_folder_is_not_called_damaged(capsys):
    Path("settings.json").write_text('{"format": "safebo.rank", "version": 1}')
    assert main(["plot", "."]) == 1
    assert "results of `safebo rank`" in capsys.readouterr().err


def test_small_regrets_keep_their_digits():
    assert _estimate({"regret": 2.5e-7, "regret_error": 1e-8}, "regret") == "2.50e-07 +- 1.00e-08"


def test_list(capsys):
    assert main(["list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [rule["name"] for rule in listed["rules"]] == list(RULES)
    assert listed["default_rule"] == DEFAULT_RULE
    assert next(task for task in listed["tasks"] if task["name"] == "island-2d")["options"]["steps"] == 50


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("bumps1d", "Did you mean 'bumps-1d'"),
        ("bumps-1d --rules vtl,vlt", "Unknown rule 'vlt'"),
        ("bumps-1d --rules vtl,vtl", "Two rules"),
        ("bumps-1d --rules ,", "No rule"),
        ("bumps-1d --seeds 0", "seeds"),
        ("bumps-1d --rounds -1", "rounds"),
        ("bumps-1d --beta nan", "NaN"),
        ("bumps-1d --beta wide", "'theory'"),
        ("bumps-1d --threads 0", "threads"),
        ("bumps-1d --shard 1/2", "--out"),
        ("bumps-1d --shard 3/2 --out x", "i/n"),
        ("bumps-1d --seeds 4000000000", "GB"),
        ("bumps-1d --rounds 1000000000000", "GB"),
        ("island-2d --set steps=10000000", "GB"),
        ("island-2d --set step=9", "steps, kernel"),
        ("island-2d --set steps=many", "whole number"),
        ("gp-sample --set noise_std=0", "above zero"),
        ("absent.toml", "absent.toml"),
        ("data.csv", "TOML"),
        ("absent:task", "absent"),
        ("users_crash:task", "users_crash.py, line 1: RuntimeError: no licence"),
        ("users_own:broken", "ZeroDivisionError"),
        ("users_own:too_wide --rules random", "shape"),
        ("users_own:nan_seed", "NaN"),
        ("users_own:task --rules users_own:typo", "users_own.py, line 13: AttributeError"),
        ("users_own:task --rules users_own:scalar", "shape"),
        ("users_own:task --rules users_own:keyless", "argument"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing_behind(arguments, named, capsys):
    assert main(["run", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line
    assert not Path("results").exists()


def test_no_safe_start_is_recorded_and_is_an_error(capsys):
    command = "run users_own:unseeded --rules random --seeds 2 --out x --no-plots --quiet"
    assert main(command.split()) == 1
    printed = capsys.readouterr()
    assert "2 no_safe_point" in printed.out
    (line,) = printed.err.splitlines()
    assert "safe seed" in line
    assert [row["status"] for row in load_results("x").summary()] == ["no_safe_point"] * 2

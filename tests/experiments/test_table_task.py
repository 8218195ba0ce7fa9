import hashlib
import json
import math

import numpy as np
import pytest

from safebo import InputError
from safebo.cli import main
from safebo.envs.table import load_table_task, table_task
from safebo.experiments import load_results

CSV = """speed,tool,time,wear,note
10,steel,9.0,0.1,first
10,steel,7.0,0.3,
100,steel,5.0,0.4,
1000,steel,1.0,0.9,
10,carbide,6.0,0.2,
100,carbide,3.0,0.5,
"""
TOML = """csv = "cuts.csv"
parameters = ["speed", "tool"]
log = ["speed"]
rounds = 12
objective = { name = "time", minimize = true, scale = 4.0, noise_std = 0.01 }
constraints = [{ name = "wear", at_most = 0.6, scale = 0.3 }]
safe_seeds = [{ speed = 10, tool = "steel" }]
"""
TIME = {"name": "time", "scale": 4.0}


@pytest.fixture
def toml(tmp_path):
    (tmp_path / "cuts.csv").write_text(CSV)
    (tmp_path / "cuts.toml").write_text(TOML)
    return tmp_path / "cuts.toml"


def truths(task):
    pairs = zip(task.domain.points, task.world.truth, strict=True)
    return {tuple(task.setting(point).values()): row.round(12).tolist() for point, row in pairs}


def test_repeats_are_averaged_and_show_the_noise(toml):
    task = load_table_task(toml)
    assert truths(task) == {
        (10, "carbide"): [-6, 0.2],
        (10, "steel"): [-8, 0.2],
        (100, "carbide"): [-3, 0.5],
        (100, "steel"): [-5, 0.4],
        (1000, "steel"): [-1, 0.9],
    }
    assert [prior.noise_std for prior in task.model.priors] == pytest.approx(
        [0.01, np.std([0.1, 0.3], ddof=1)]
    )
    assert [prior.mean for prior in task.model.priors] == [-8, 0.6]
    assert task.setting(task.world.seeds[0]) == {"speed": 10, "tool": "steel"}


def test_the_kernel_is_in_the_columns_units(toml):
    objective = TIME | {"kernel": "rbf", "lengthscale": {"speed": 4}, "correlation": 0.25}
    task = load_table_task(toml, objective=objective)
    slow_carbide, *_, fast_steel = task.domain.points  # two decades apart
    covariance = task.model.priors[0].kernel(slow_carbide[None], fast_steel[None])
    assert covariance[0, 0] == pytest.approx(16 * math.exp(-0.5 * (2 / 4) ** 2) * 0.25)


def test_a_limit_on_a_minimized_objective_keeps_its_meaning(toml):
    task = load_table_task(toml, constraints=[{"name": "time", "at_least": 2, "at_most": 8.5}])
    assert task.outputs == ("time",)
    margins = task.model.margins(np.array([[-1.0, -5.0, -9.0]]))
    assert (margins >= 0).all(axis=0).tolist() == [False, True, False]


def test_numbers_can_be_labels(toml):
    task = table_task(toml.with_suffix(".csv"), parameters=["speed"], categorical=["speed"], objective=TIME)
    assert task.domain.points.tolist() == [[0], [1], [2]]
    np.testing.assert_allclose(task.world.truth[:, 0], [22 / 3, 4, 1])


def test_a_spreadsheets_export_reads_the_same(toml):
    expected = truths(load_table_task(toml))
    toml.with_suffix(".csv").write_text(CSV.replace(",", ";").replace(".", ","), "utf-16", newline="\r\n")
    toml.write_text(TOML, "utf-8-sig", newline="\r\n")
    assert truths(load_table_task(toml)) == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"round": 3}, "Did you mean 'rounds'"),
        ({"parameters": "speed"}, "list column names"),
        ({"parameters": ["speed", "tol"]}, "no column 'tol'"),
        ({"parameters": ["speed", "time"]}, "both a parameter and an output"),
        ({"log": ["tool"]}, "categorical"),
        ({"objective": "time"}, "tables"),
        ({"objective": {"name": "time"}}, "needs a scale"),
        ({"objective": TIME | {"minimise": True}}, "Did you mean 'minimize'"),
        ({"objective": TIME | {"minimize": "false"}}, "true or false"),
        ({"objective": TIME | {"noise_std": 0}}, "above zero"),
        ({"objective": TIME | {"lengthscale": {"tool": 1}}}, "Unknown key"),
        ({"constraints": [{"name": "wear", "scale": 1}]}, "at_least, at_most"),
        ({"constraints": [{"name": "wear", "scale": 1, "at_most": math.nan}]}, "finite"),
        ({"constraints": [{"name": "time", "scale": 1, "at_most": 9}]}, "two values for scale"),
        ({"safe_seeds": []}, "No setting is known to be safe"),
        ({"safe_seeds": [{"speed": 10}]}, "lacks tool"),
        ({"safe_seeds": [{"speed": 11, "tool": "steel"}]}, "nearest is 10"),
        ({"safe_seeds": [{"speed": 1000, "tool": "carbide"}]}, "not a row"),
        ({"safe_seeds": [{"speed": 1000, "tool": "steel"}]}, "wear = 0.9"),
    ],
)
def test_a_wrong_statement_is_named(toml, change, named):
    with pytest.raises(InputError, match=named):
        load_table_task(toml, **change)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("1000,", "1OOO,", "row 5, column 'speed'"),
        ("0,steel", "0 rpm,steel", "row 2, column 'speed'"),
        ("1000,steel", "1000,Steel.", "also spelled 'steel'"),
        ("1000,", "0,", "above zero"),
        ("0.9", "", "row 5, column 'wear'"),
        ("10,steel,7.0,0.3,\n", "", "needs a noise_std"),
    ],
)
def test_a_wrong_cell_is_located(toml, old, new, named):
    toml.with_suffix(".csv").write_text(CSV.replace(old, new))
    with pytest.raises(InputError, match=named):
        load_table_task(toml)


def test_the_command_measures_regret_in_the_tables_units(toml, tmp_path, capsys):
    toml.write_text(TOML.replace("scale = 0.3", "scale = 0.3, noise_std = 0.01"))
    command = [
        "run",
        str(toml),
        "--rules",
        "eic",
        "--seeds",
        "3",
        "--out",
        str(tmp_path / "out"),
        "--no-plots",
    ]
    assert main([*command, "--json"]) == 0
    report, runs = json.loads(capsys.readouterr().out), load_results(tmp_path / "out")["eic"]
    assert (
        report["settings"]["data_digest"] == hashlib.sha256(toml.with_suffix(".csv").read_bytes()).hexdigest()
    )
    assert runs.first_regret.tolist() == [8 - 3] * 3
    task = load_table_task(toml)
    too_fast = sum(task.setting(query)["speed"] == 1000 for query in runs.queries.reshape(-1, 2))
    assert report["rules"][0]["violations"] == too_fast > 0

    moved = toml.with_suffix(".csv").rename(tmp_path / "moved.csv")
    assert main([*command, "--set", f"csv={moved}"]) == 0
    moved.write_text(CSV.replace("0.9", "0.8"))
    assert main([*command, "--set", f"csv={moved}"]) == 1
    assert "data has changed" in capsys.readouterr().err

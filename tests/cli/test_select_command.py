import json
import os
import pickle

import numpy as np
import pytest

from safebo import select
from safebo.cli import main


@pytest.fixture
def files(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("safebo.cli.select.configure_jax", lambda: None)  # It would outlive the test.
    pool, targets = case()
    np.save("pool.npy", pool)
    np.save("targets.npy", targets)
    return pool, targets


def run(capsys, line):
    status = main(["select", *line.split()])
    return status, *capsys.readouterr()


def test_the_table_lists_the_picks(files, capsys):
    status, out, err = run(capsys, "pool.npy targets.npy -k 4 --rule itl --noise-std 0.5")
    expected = select(*files, 4, "itl", 0.5)
    header, *rows = (line.split() for line in out.splitlines())
    assert (status, err, header) == (0, "", ["pick", "row", "gain"])
    assert [int(row[1]) for row in rows] == expected.indices.tolist()
    assert [float(row[2]) for row in rows] == pytest.approx(expected.gains, rel=1e-5)


def test_a_saved_batch_can_be_continued(files, capsys, tmp_path):
    whole = select(*files, 7).indices.tolist()
    run(capsys, "pool.npy targets.npy -k 3 --out first.npy --plot gains.png")
    assert np.load("first.npy").tolist() == whole[:3]
    assert (tmp_path / "gains.png").read_bytes().startswith(b"\x89PNG")
    _, out, _ = run(
        capsys, f"pool.npy targets.npy -k 2 --chosen first.npy --chosen {whole[3]},{whole[4]} --json"
    )
    assert json.loads(out)["indices"] == whole[5:]


def test_a_closed_pipe_is_no_error_and_the_picks_are_saved(files, capsys, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w", buffering=1) as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert run(capsys, "pool.npy targets.npy -k 3 --out first.npy") == (141, "", "")
    assert np.load("first.npy").tolist() == select(*files, 3).indices.tolist()


def test_an_undirected_rule_needs_no_targets(files, capsys, probabilities):
    np.save("p.npy", probabilities)
    _, out, _ = run(capsys, "pool.npy -k 1 --rule least-confidence --probabilities p.npy --json")
    assert json.loads(out)["indices"] == [probabilities.max(axis=1).argmin()]


def test_an_early_stop_is_announced(files, capsys):
    status, out, err = run(capsys, "pool.npy targets.npy -k 5 --min-gain 1e9 --json --plot gains.png")
    assert (status, json.loads(out)["indices"]) == (0, [])
    assert "Stopped after 0 picks" in err


def test_a_terminal_gets_a_progress_bar(files, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "/5" in run(capsys, "pool.npy targets.npy -k 5")[2]
    assert run(capsys, "pool.npy targets.npy -k 5 --no-progress")[2] == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pool.npy targets.npy", "k = 50, but the pool has only 40"),
        ("pool.npy -k 3", "needs targets"),
        ("missing.npy targets.npy", "Cannot read missing.npy"),
        ("pickled.npy targets.npy", "is a pickle"),
        (". targets.npy", "Cannot read ."),
        ("pool.npy targets.npy -k 3 --chosen targets.npy", "--chosen must be row numbers"),
        ("pool.npy targets.npy -k 3 --exclude 99", "--exclude names row 99"),
        ("pool.npy targets.npy -k 3 --out pool.npy", "overwrite an input"),
        ("pool.npy targets.npy -k 3 --out nowhere/rows.npy", "does not exist"),
        ("pool.npy targets.npy -k 3 --plot gains.txt", "must end in"),
    ],
)
def test_a_mistake_is_one_line(files, capsys, tmp_path, line, message):
    (tmp_path / "pickled.npy").write_bytes(pickle.dumps(files[0]))
    status, out, err = run(capsys, line)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert message in err
    assert np.array_equal(np.load("pool.npy"), files[0])

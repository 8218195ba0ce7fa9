"""Sweeps on a machine with little memory."""

import sys
from pathlib import Path

import pytest

from safebo import InputError
from safebo.experiments import program, sweep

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


def test_a_run_that_cannot_fit_is_refused_with_its_size(standard, monkeypatch):
    monkeypatch.setattr(program, "host_bytes", lambda: 1000)
    with pytest.raises(InputError, match=r"One run of '.*' would need about .* GB"):
        # One rule: a second would still be compiling during the next test.
        sweep(**standard.arguments | {"rules": "random"})


def test_chunks_shrink_to_fit(standard, monkeypatch):
    needs = iter([(100, 1500), (100, 600)])  # 150 bytes a seed: all ten, and then four
    monkeypatch.setattr(program, "host_bytes", lambda: 1000 / program.USABLE_SHARE * 0.75)
    monkeypatch.setattr(program, "_bytes_needed", lambda *_: next(needs))
    done = []
    sweep(
        "bumps-1d",
        "random",
        rounds=12,
        vectorize=True,
        threads=1,
        progress=lambda count, _: done.append(count),
    )
    assert done == [4, 8, 10]

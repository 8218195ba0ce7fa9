"""Sweeps on a machine with little memory."""

import pytest

from safebo import InputError
from safebo.experiments import program, sweep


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

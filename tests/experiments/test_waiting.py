"""What a sweep shows while people wait for it, and what it keeps so that they wait less next time."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from safebo.errors import StorageError
from safebo.experiments import cache_compilations, progress, sweep


def test_a_log_names_a_wait_after_two_seconds_and_then_reminds_rarely(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    state, lines = progress.Progress(), progress.Lines()
    state.expect(0, 20)

    def shown_at(seconds):
        clock.now = seconds
        lines.show(state)
        return capsys.readouterr().err

    with state.doing("compiling", "vtl"), state.doing("compiling", "itl"):
        assert shown_at(1.9) == ""
        assert shown_at(2.1) == "0/20 runs, 2 s, compiling itl, vtl\n"
        assert shown_at(30) == ""
        assert shown_at(33) == "0/20 runs, 33 s, compiling itl, vtl\n"
    state.advance(1)
    assert shown_at(33.5) == ""
    state.advance(1)
    assert shown_at(34) == "2/20 runs\n"


def test_a_sweep_names_each_thing_that_it_does(standard):
    seen = []

    class Noted(progress.Progress):
        def doing(self, verb, subject):
            seen.append(f"{verb} {subject}")
            return super().doing(verb, subject)

    shown = Noted()
    sweep(**standard.arguments | {"rules": ["random"], "seeds": 1}, progress=shown)
    assert seen == ["preparing the priors", "compiling random", "running random"]
    assert (shown.done, shown.total, shown.activities) == (1, 1, "")


def test_a_sweep_draws_a_bar_only_on_a_terminal(standard, capsys, monkeypatch):
    def shown():
        sweep(**standard.arguments | {"rules": ["random"], "seeds": 1}, progress=True)
        return capsys.readouterr().err

    logged = shown()
    assert "1/1 runs\n" in logged
    assert "\r" not in logged
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "\r" in shown()


SCRIPT = """
import sys, jax
from safebo.experiments import cache_compilations, sweep

assert jax.config.values["jax_compilation_cache_dir"] is None
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
cache_compilations(sys.argv[1])
sweep("bumps-1d", "random", seeds=1, rounds=2)
print(*(events.count(f"/jax/compilation_cache/cache_{kind}") for kind in ("hits", "misses")))
"""


def test_a_second_python_process_compiles_nothing(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}

    def hits_and_misses():
        command = [sys.executable, "-c", SCRIPT, tmp_path / "programs"]
        return list(map(int, subprocess.check_output(command, env=environment).split()))

    (_, compiled), (loaded, compiled_again) = hits_and_misses(), hits_and_misses()
    assert loaded >= compiled > 0
    assert compiled_again == 0


def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"Cannot create the folder .*file.* Name another"):
        cache_compilations(tmp_path / "file" / "programs")

"""Machines unlike the one that runs the tests. Windows, Slurm and accelerators have stand-ins here."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from benchmarks import accelerator
from safebo import InputError, _cache, _memory, cli
from safebo._devices import on_cpu
from safebo.bandit import Ranker, simulate, step
from safebo.cli import _shared
from safebo.experiments import load_results

ROOT = Path(__file__).parents[1]


def python(*arguments, folder=ROOT, **changes):
    environment = {name: value for name, value in (os.environ | changes).items() if value is not None}
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, cwd=folder, env=environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_without_a_home_commands_run_without_a_cache(tmp_path, monkeypatch):
    def no_entry(uid):
        raise KeyError(uid)

    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", no_entry)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.chdir(tmp_path)
    assert _cache.default_folder() is None
    assert cli.main(["init", "rig.db", str(ROOT / "tests/release/stored/spec.toml")]) == 0
    assert cli.main(["export", "rig.db"]) == 0
    assert os.listdir() == ["rig.db"]


def test_a_clone_without_symbolic_links_works(tmp_path):
    shutil.copytree(ROOT / "safebo", tmp_path / "safebo", ignore=shutil.ignore_patterns("envs"))
    shutil.copytree(ROOT / "envs", tmp_path / "envs")
    (tmp_path / "safebo" / "envs").write_text("../envs")
    # Without the site module, an editable install cannot supply safebo.envs from elsewhere.
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("-packages"))
    assert "bumps-1d" in python("-S", "-m", "safebo", "list", folder=tmp_path, PYTHONPATH=libraries)


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": 2000, "slurm/job_7/step_0/memory.max": "max"},
            2000,
        ),
        ("0::/a/b", {"memory.max": 900, "a/b/memory.max": 5000, "other/memory.max": 1}, 900),
        ("5:cpu:/x\n4:memory,hugetlb:/job_7/task", {"memory/job_7/memory.limit_in_bytes": 3000}, 3000),
        ("4:memory:/docker/not-mounted-here", {"memory/memory.limit_in_bytes": 4000}, 4000),
        ("0::/", {"memory.max": "max"}, float("inf")),
    ],
)
def test_limits_of_nested_control_groups(tmp_path, membership, files, limit):
    for name, content in (
        {f"sys/fs/cgroup/{k}": v for k, v in files.items()} | {"proc/self/cgroup": membership}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert _memory._cgroup_bytes(tmp_path) == limit


def test_the_guard_sees_a_control_group_and_a_ulimit(monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(_memory, "_cgroup_bytes", lambda root: 10**9)
    with pytest.raises(InputError, match=r"10,000,000 cells would need about 5\.0 GB, but only 1\.0 GB"):
        Ranker(10**7)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**6 if kind == resource.RLIMIT_AS else -1, -1))
    assert _memory.host_bytes() == 10**6


def test_the_guard_sees_the_memory_of_windows(monkeypatch):
    class MemoryStatus(ctypes.Structure):
        _fields_ = (("length", ctypes.c_uint32), ("load", ctypes.c_uint32), ("physical", ctypes.c_uint64))

    def fill(buffer):
        status = MemoryStatus.from_buffer(buffer)
        status.load, status.physical = 50, 8 * 2**30
        return status.length == ctypes.sizeof(buffer) == 64

    windll = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(_memory, "sys", SimpleNamespace(platform="win32"))
    assert _memory.host_bytes() == 8 * 2**30


@pytest.mark.parametrize(
    "call",
    [
        lambda: Ranker(cells=10**9),
        lambda: simulate([0.1, 0.9], seeds=10**12),
        lambda: simulate([0.1, 0.9], seeds=range(10**12)),
    ],
)
def test_a_huge_ranking_is_refused_before_it_allocates(call):
    with pytest.raises(InputError, match="fewer"):
        call()


def test_a_ranker_stays_on_the_cpu_unless_asked(monkeypatch):
    devices = {}

    def watch(name):
        original = getattr(step, name)

        def watched(*arguments):
            devices.setdefault(name, jax.config.jax_default_device)
            return original(*arguments)

        monkeypatch.setattr(step, name, watched)

    for name in ("ask", "tell"):
        watch(name)
    ranker = Ranker(6)
    watch("trim")
    ranker.tell(ranker.ask(at_most=3), [0] * 6)
    assert list(devices.values()) == [jax.devices("cpu")[0]] * 3
    with jax.default_device("gpu"), on_cpu():
        assert jax.config.jax_default_device == "gpu"


def test_without_a_cpu_backend_the_default_device_is_used(monkeypatch):
    def refuse(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", refuse)
    with on_cpu():
        assert jax.config.jax_default_device is None


@pytest.mark.parametrize(
    ("command", "platforms"), [("ask s.db", "cpu"), ("rank", "cpu"), ("run t", "cuda"), ("select p", "cuda")]
)
def test_only_sweeps_and_selection_may_start_an_accelerator(command, platforms, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.setattr(sys, "argv", ["safebo", *command.split()])
    monkeypatch.setattr(_shared.Process, "is_ours", False)
    monkeypatch.setattr(f"safebo.cli.{command.split()[0]}.run", lambda options: None)
    assert (cli.main(), os.environ["JAX_PLATFORMS"]) == (0, platforms)


def test_a_study_command_runs_where_jax_is_set_to_an_accelerator(tmp_path):
    """This machine has no TPU, so any attempt to start one would fail."""
    specification = ROOT / "tests/release/stored/spec.toml"
    printed = python("-m", "safebo", "init", tmp_path / "rig.db", specification, JAX_PLATFORMS="tpu")
    assert "has 0 trials" in printed


@pytest.mark.parametrize(
    ("platform", "flags", "dtype"),
    [("tpu", [], "float32"), ("gpu", [], "float64"), ("tpu", ["--dtype", "float64"], "float64")],
)
def test_a_sweep_defaults_to_the_precision_that_its_device_has(platform, flags, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr("safebo.cli.run.configure_jax", lambda: None)
    command = "run bumps-1d --rules random --seeds 1 --rounds 2 --no-plots --quiet --out"
    assert cli.main([*command.split(), str(tmp_path), *flags]) == 0
    results = load_results(tmp_path)
    assert results.settings["dtype"] == results["random"].readings.dtype == dtype


@pytest.mark.parametrize(
    ("given", "used"), [("cuda", "cuda,cpu"), ("tpu", "tpu,cpu"), ("cpu", "cpu"), ("", "")]
)
def test_the_accelerator_benchmark_has_a_cpu_to_compare_with(given, used, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", given)
    accelerator.keep_cpu_backend()
    assert os.environ["JAX_PLATFORMS"] == used

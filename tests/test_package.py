"""What an installed safebo holds, and what importing it does."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def test_the_wheel_holds_every_module_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "results", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        wheel.extractall(site)
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / "safebo").rglob("*.py")}
    modules |= {f"safebo/{path.relative_to(ROOT).as_posix()}" for path in (ROOT / "envs").rglob("*.py")}
    modules |= {f"safebo/web/static/{path.name}" for path in (ROOT / "safebo/web/static").iterdir()}
    assert {name for name in names if ".dist-info/" not in name} == modules | {"safebo/py.typed"}

    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert python("-c", "import safebo.envs; print(safebo.envs.__file__)", **options).startswith(str(site))
    python(
        "-m",
        "safebo",
        "run",
        "island-2d",
        "--rules",
        "random",
        "--rounds",
        "2",
        "--seeds",
        "1",
        "--out",
        "out",
        **options,
    )
    assert (tmp_path / "out" / "summary.csv").read_text().splitlines()[1].startswith("island-2d,random,0,2,")


def test_importing_loads_little_and_changes_no_setting():
    script = """
import sys, safebo
assert "jax" not in sys.modules
safebo.Study, safebo.Optimizer, safebo.select, safebo.bandit, safebo.envs, safebo.experiments
import jax
print(jax.config.jax_enable_x64, len(jax.live_arrays()), "matplotlib" in sys.modules)
"""
    assert python("-c", script).split() == ["False", "0", "False"]

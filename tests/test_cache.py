"""The compilation cache holds code that is run, so it must be the user's own. And it holds no readings."""

import os

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from safebo._cache import cache_compilations
from safebo.cli._shared import configure_jax
from tests.study.problems import GRID, parabola

FOLDER = "jax_compilation_cache_dir"

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has no permission bits")


@pytest.fixture(autouse=True)
def without_a_cache(tmp_path, monkeypatch):
    before = {
        name: jax.config.values[name] for name in (FOLDER, "jax_persistent_cache_min_compile_time_secs")
    }
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    jax.config.update(FOLDER, None)
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def compile_something():
    jax.jit(lambda x: 3 * x + 1)(1.0)


@pytest.mark.parametrize("chosen_by", ["default", "argument", "jax"])
@pytest.mark.parametrize("mode", [0o755, 0o777, 0o1777, 0o770])
def test_a_folder_is_used_only_if_nobody_else_can_write_to_it(tmp_path, recwarn, chosen_by, mode):
    folder = tmp_path / ("safebo" if chosen_by == "default" else "programs")
    folder.mkdir()
    folder.chmod(mode)
    if chosen_by == "jax":
        jax.config.update(FOLDER, str(folder))
    in_use = cache_compilations(folder if chosen_by == "argument" else None)
    compile_something()
    warned = any("other users can write to it" in str(each.message) for each in recwarn)
    assert (in_use, any(folder.iterdir()), warned) == (
        (folder, True, False) if mode == 0o755 else (None, False, True)
    )


def test_a_command_passes_over_another_users_folder_and_says_so(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "safebo").mkdir(0o755)
    if os.geteuid() == 0:
        os.chown(folder, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert configure_jax() is None
    assert capsys.readouterr().err.startswith(f"safebo: warning: The cache {folder} is not used")


def test_a_folder_that_jax_was_given_is_created_private(tmp_path):
    jax.config.update(FOLDER, str(tmp_path / "programs"))
    assert cache_compilations().stat().st_mode & 0o777 == 0o700


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
def test_compiled_programs_do_not_depend_on_the_readings():
    """A reading that was compiled in as a constant would make another program, and so another file."""

    def programs_after(slope):
        jax.clear_caches()
        study = parabola()
        study.add([{"x": x * slope, "f": slope * (x + 1), "g": 1 - slope * x} for x in (0.0, 0.1, 0.2, 0.3)])
        study.fit(noise=True)
        study.predict(GRID)
        return set(folder.iterdir())

    folder = cache_compilations()
    assert programs_after(0.7) == programs_after(0.9) != set()

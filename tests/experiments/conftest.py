import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from safebo.experiments import sweep


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(cache):
    """These runs are tiny, so all processes share what they compile. What a command sets is put back."""
    flags = {
        "jax_compilation_cache_dir": str(cache),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    before = {name: jax.config.values[name] for name in flags}
    for name, value in flags.items():
        jax.config.update(name, value)
    yield
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.fixture(scope="module")
def standard(quick_compilation):
    """One sweep, as arguments and as a command, with its results on one device and one thread."""
    arguments = {"task": "bumps-1d", "rules": ["random", "safe-ucb"], "seeds": 10, "rounds": 12}
    command = ["run", "bumps-1d", "--rules", "random,safe-ucb", "--seeds", "10", "--rounds", "12", "--quiet"]
    expected = sweep(**arguments, devices=jax.devices("cpu")[:1], threads=1)

    def check(results, rules=expected.rules):
        assert results.rules == rules
        for rule in rules:
            np.testing.assert_array_equal(results.seeds[rule], expected.seeds[rule])
            np.testing.assert_array_equal(results[rule].queries, expected[rule].queries)
            pairs = [(each[rule], each.run(rule, 0).picture) for each in (results, expected)]
            jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-9), *pairs)

    return SimpleNamespace(arguments=arguments, command=command, results=expected, check=check)


@pytest.fixture
def spawn(cache):
    """Start `python -m ...`. Whatever still runs at the end of the test is killed."""
    started = []
    shared = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
    }

    def start(*arguments, **environment):
        command = [sys.executable, "-m", *map(str, arguments)]
        started.append(subprocess.Popen(command, env=os.environ | shared | environment))
        return started[-1]

    yield start
    for process in reversed(started):
        process.kill()
        process.wait()

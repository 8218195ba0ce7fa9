"""A Study is a guest in its user's process. The hosts are in host.py, and each gets a fresh process."""

import json
import multiprocessing
import os
from pathlib import Path

import pytest

from tests.test_package import python


def host(name, folder):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    root = Path(__file__).parents[2]
    return json.loads(python("-m", "tests.study.host", name, folder, cwd=root, env=environment, timeout=900))


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    seen = host("watch", tmp_path_factory.mktemp("host"))
    assert "3/3" in seen["bar"]
    assert "SurpriseWarning" in seen["alarms"]
    assert ["collect", "__main__"] in seen["calls"]
    return seen


def test_a_study_starts_no_thread(watched):
    assert [call for call in watched["calls"] if call[0].startswith("start")] == []
    assert [stage for stage, seen in watched["stages"].items() if seen["new threads"]] == []


def test_a_study_calls_nothing_that_acts_on_the_whole_process(watched):
    assert [call for call in watched["calls"] if call[1].startswith("safebo")] == []


def test_the_hosts_settings_and_compiled_functions_stay_as_they_were(watched):
    assert [stage for stage, seen in watched["stages"].items() if not seen["same settings"]] == []
    assert [stage for stage, seen in watched["stages"].items() if seen["compiled again"]] == []


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork here")
def test_a_child_works_or_is_told_to_use_spawn(tmp_path):
    seen = host("children", tmp_path)
    assert seen["forked before use"] == seen["spawned"] == seen["parent"] == seen["trials"]
    for use, answer in seen["forked after use"].items():
        assert str(answer).startswith("SafeBOError"), (use, answer)
        assert "spawn" in answer

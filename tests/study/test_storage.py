"""Nothing acknowledged is lost, and a file that is refused is left untouched."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks import study_crashes
from safebo import InputError, Range, StorageError, Study
from safebo.kernels import RBF, Kernel
from safebo.rules import VTL, registry
from safebo.study import StudyWarning, storage
from safebo.targets import Thompson
from tests.study.problems import assert_same_beliefs, parabola, read, run


@pytest.fixture
def path(tmp_path):
    run(parabola(storage=tmp_path / "a study #1?.db"), 3)
    return tmp_path / "a study #1?.db"


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def test_a_study_of_format_1_opens_whole(tmp_path):
    study = Study.load(shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path))
    assert [(trial.id, trial.state) for trial in study.trials] == [
        *((number, "complete") for number in range(4)),
        (4, "failed"),
        (6, "pending"),
    ]
    told = study.trials[0]
    assert (told.params, told.suggested["kp"]) == ({"kp": 4.01, "dose": 10.0, "mode": "eco"}, 4.0)
    assert (told.context, told.readings) == ({"load": 0.5}, {"error": 0.8, "overshoot": 0.03})
    assert (study.trials[2].readings["error"], study.trials[3].violations) == (None, ("overshoot",))
    seen = study.predict({"kp": 4.5, "dose": 12, "mode": "eco", "load": 0.5})
    assert (seen.mean["overshoot"][0], seen.std["overshoot"][0]) == pytest.approx((0.037193838, 0.019190388))


def test_a_study_of_format_2_opens_whole(tmp_path):
    study = Study.load(shutil.copy(Path(__file__).with_name("format-2.db"), tmp_path))
    kinds = ["add", "add", "add", "correct", "discard", "add", "amend", "change"]
    assert [entry.kind for entry in study.history()] == kinds
    _, corrected, tripped = study.trials
    assert (corrected.params, corrected.readings) == ({"taps": 9, "phase": 355}, {"error": 0.7, "peak": 0.04})
    assert (corrected.noise_std, corrected.notes) == ({"peak": 0.002}, {"operator": "=night shift"})
    assert (tripped.id, tripped.state) == (3, "failed")
    stated = study._service.specification
    assert (stated.risk, stated.max_violations, stated.constraints[0].at_most) == (0.01, 3, 0.08)
    assert (stated.parameters["phase"].periodic, len(stated.inequalities)) == (True, 1)


def test_a_study_of_format_3_opens_whole(tmp_path):
    study = Study.load(shutil.copy(Path(__file__).with_name("format-3.db"), tmp_path))
    assert [(each.state, each.retry, each.readings, each.unused_readings) for each in study.trials] == [
        ("complete", False, {"f": 0.0, "g": 1.0}, {}),
        ("failed", False, {}, {"g": -0.4}),
        ("failed", True, {}, {"f": 0.3, "g": 0.9}),
    ]
    assert study.trials[1].params == {"x": 1.2}
    (alarm,) = study._service.past_alarms().value
    assert (
        alarm["message"]
        == "A trial failed: trial 1 (x = 1.2). That counts as a trip, so the setting is barred."
    )


def test_a_study_of_format_3_with_lists_and_formulas_opens_whole(tmp_path):
    study = Study.load(shutil.copy(Path(__file__).with_name("format-3-known.db"), tmp_path))
    told, *batch = study.trials
    assert told.readings == {"infeed": 0.25, "voltage": [1.0, None, 1.02], "losses": 0.25, "current": [3, 4]}
    assert told.noise_std == {"voltage": [0.01, None, 0.01]}
    assert (len(batch), study.history()[2].text) == (2, "the ask of trials 1 to 2 with the same p")
    stated = study._service.specification
    assert stated.constraints[0].at_most == (1.05, None, 1.04)
    assert [each.text for each in stated.inequalities] == ["a + b is equal to 1", "p**2 + a**2 is at most 4"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 4"), "format version 4.*Upgrade"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "not a safebo study"),
        (lambda path: path.write_text("x,f,g\n0,0,1\n"), "not a safebo study"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: execute(path, "DELETE FROM events WHERE number = 2"), "event 2 is missing"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"g": 1.0', b'"g": 7.0')), "altered"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_untouched(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    for open_it in (lambda: Study.load(path), lambda: parabola(storage=path)):
        with pytest.raises(StorageError, match=message) as caught:
            open_it()
        assert path.name in str(caught.value)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"constraint": {"at_least": 0.5}}, r"constraints\[0\].at_least is 0.0, not 0.5"),
        ({"x": Range(-3, 3)}, "parameters.x.steps is 101"),
        ({"rule": "itl"}, "rule is 'vtl', not 'itl'"),
        ({"safe_seeds": [{"x": 0}, {"x": 0.6}]}, "add_seed"),
    ],
)
def test_another_specification_is_refused_by_name(path, changes, message):
    before = path.read_bytes()
    with pytest.raises(StorageError, match=message):
        parabola(storage=path, **changes)
    assert path.read_bytes() == before


def test_a_missing_file_is_not_created_and_an_empty_one_is_used(tmp_path):
    with pytest.raises(StorageError, match="no study file"):
        Study.load(tmp_path / "s.db")
    with pytest.raises(StorageError, match="folder exist"):
        parabola(storage=tmp_path / "nowhere" / "s.db")
    assert not list(tmp_path.iterdir())
    (tmp_path / "s.db").touch()
    parabola(storage=tmp_path / "s.db").ask()
    assert len(Study.load(tmp_path / "s.db").pending) == 1


def test_a_stored_study_keeps_the_rule_that_it_began_with(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "DEFAULT_RULE", "uncertainty")
    run(parabola(rule=None, storage=tmp_path / "s.db"), 2)
    monkeypatch.setattr(registry, "DEFAULT_RULE", "random")
    assert run(parabola(rule=None, storage=tmp_path / "s.db"), 4) == run(parabola(rule="uncertainty"), 6)[2:]


def test_a_built_in_rule_object_is_stored_as_data(tmp_path):
    run(parabola(rule=VTL(Thompson(10)), storage=tmp_path / "s.db"), 2)
    assert run(Study.load(tmp_path / "s.db"), 3) == run(parabola(rule="vtl-ts"), 5)[2:]


def test_opening_a_file_imports_no_code(tmp_path, monkeypatch):
    (tmp_path / "own_rule.py").write_text("from safebo.rules import Uncertainty as Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    run(parabola(rule="own_rule:Mine", storage=tmp_path / "s.db"), 2)
    del sys.modules["own_rule"]
    study = Study.load(tmp_path / "s.db")
    with pytest.raises(InputError, match="your own rule, own_rule:Mine"):
        study.ask()
    assert len(study.trials) == 2
    assert "own_rule" not in sys.modules
    assert Study.load(tmp_path / "s.db", rule="own_rule:Mine").ask().id == 2
    del sys.modules["own_rule"]


def test_a_study_without_its_own_kernel_still_stores_readings(tmp_path):
    class Mine(Kernel):
        inner: Kernel

        def evaluate(self, x, y):
            return self.inner.evaluate(x, y)

    trial = parabola(
        constraint={"lengthscale": None, "kernel": Mine(RBF(1.0))}, storage=tmp_path / "s.db"
    ).ask()
    with pytest.warns(StudyWarning, match="stored, but .* your own kernel for g, Mine"):
        Study.load(tmp_path / "s.db").tell(trial, read(trial.params))
    with pytest.raises(StorageError, match=r"kernel.numbers\[0\] is 1.0, not 2.0"):
        Study.load(tmp_path / "s.db", kernels={"g": Mine(RBF(2.0))})
    assert Study.load(tmp_path / "s.db", kernels={"g": Mine(RBF(1.0))}).trials[0].state == "complete"


@contextlib.contextmanager
def read_only(path, monkeypatch):
    path.chmod(0o444)
    yield
    path.chmod(0o644)


@contextlib.contextmanager
def full_disk(path, monkeypatch, room=1024):
    """The system refuses to write past this many bytes of any file."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def locked(path, monkeypatch):
    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.01)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("obstacle", [read_only, full_disk, locked])
def test_a_write_that_fails_leaves_the_study_as_it_was(path, obstacle, monkeypatch):
    study, twin = Study.load(path), parabola()
    run(twin, 3)
    trial, _ = study.ask(), twin.ask()
    before = path.read_bytes()
    with obstacle(path, monkeypatch):
        for call in (
            study.ask,
            study.undo,
            lambda: study.fail(trial),
            lambda: study.tell(trial, read(trial.params)),
        ):
            with pytest.raises(StorageError, match="Cannot write"):
                call()
        assert study.trials == Study.load(path).trials == twin.trials
    assert path.read_bytes() == before
    for each in (study, twin):
        each.tell(trial, read(trial.params))
    assert run(study, 2) == run(twin, 2)


def test_a_disk_that_fills_halfway_through_a_write_changes_nothing(path):
    study = Study.load(path)
    before = study.trials
    with full_disk(path, None, room=path.stat().st_size + 8192), pytest.raises(StorageError):
        study.add([{"x": 0, "f": 0, "g": 1}] * 500)
    assert study.trials == Study.load(path).trials == before


def test_a_file_that_is_replaced_while_in_use_is_noticed(path):
    study, old = Study.load(path), path.read_bytes()
    run(study, 1)
    path.write_bytes(old)
    with pytest.raises(StorageError, match="older copy"):
        study.ask()
    other = Study.load(path)
    other.add({"x": 0, "f": 0, "g": 1}), run(other, 2)
    with pytest.raises(StorageError, match="older copy"):
        study.ask()
    path.unlink()
    run(parabola(storage=path), 5)
    with pytest.raises(StorageError, match="another study"):
        study.ask()


def test_the_journal_of_a_deleted_study_does_not_spoil_a_new_one(path):
    journal = Path(f"{path}-journal")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA synchronous = OFF; BEGIN; UPDATE events SET time = ''")
        left_by_a_crash = journal.read_bytes()
    path.unlink()
    journal.write_bytes(left_by_a_crash)
    assert parabola(storage=path).trials == []


def test_of_two_tells_for_one_trial_exactly_one_wins(path):
    def tell(study):
        with contextlib.suppress(InputError):
            return study.tell(trial.id, read(trial.params))

    studies = [Study.load(path) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            trial = studies[0].ask()
            assert sum(told is not None for told in pool.map(tell, studies)) == 1
    assert_same_beliefs(studies[1], Study.load(path))


WORKER = """
import sys
from safebo.cli._shared import configure_jax
from tests.study.problems import parabola, run
configure_jax()
study = parabola(storage=sys.argv[1])
run(study, 2)
print(flush=True), sys.stdin.readline()
for _ in range(20):
    trial = study.ask()
    study.tell(trial, {"f": trial.params["x"] + 0.001, "g": 1 - trial.params["x"] ** 2})
    print(trial.id)
"""


def test_two_processes_share_a_study(path):
    study = Study.load(path)
    command, pipe = [sys.executable, "-c", WORKER, str(path)], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2]
    ) as other:
        other.stdout.readline()
        print(file=other.stdin, flush=True)
        ours = [trial.id for trial in study.optimize(read, 20)]
        theirs = list(map(int, other.stdout.read().split()))
    assert sorted(ours + theirs) == list(range(5, 45))
    for trial in study.trials[5:]:
        assert trial.readings["f"] == trial.params["x"] + 0.001 * (trial.id in theirs)
    assert_same_beliefs(study, Study.load(path))


def test_killed_processes_and_flipped_bits_lose_nothing(tmp_path):
    killed = study_crashes.kill_writers(4, tmp_path)
    assert (killed["kills"], [killed[fault] for fault in study_crashes.KILL_FAULTS]) == (4, [0, 0, 0, 0])
    flipped = study_crashes.flip_bits(60, tmp_path / "unbroken.db", tmp_path)
    assert flipped["refused"] + flipped["same"] == 60 > flipped["same"]

"""What keeps long studies quick must change no result. The thresholds are lowered, so that short ones do."""

import gc
import io
import shutil
import sys
import threading
import time

import jax
import numpy as np
import pytest
from safebo.gp.weighted import Learned

from safebo import Box, Model, Optimizer, Range, Study
from safebo.gp import tiles
from safebo.kernels import Kernel, Linear, Matern52
from safebo.model import Prior
from safebo.optimizer import asking, checkpoints, course, lookahead, programs, runner, steps, waits
from safebo.rules import VTL
from tests.study.problems import GRID, assert_same_beliefs, parabola, read, run, textbook
from tests.study.test_learned import XS, dense, noisy

pytestmark = pytest.mark.filterwarnings("error:Some donated buffers", "ignore::safebo.study.StudyWarning")


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(tiles, "SIZE", 8)
    monkeypatch.setattr(course, "_BLOCK", 5)
    monkeypatch.setattr(runner, "_CAPACITIES", (6, 40))
    monkeypatch.setattr(runner, "_NOTICE", 6)
    monkeypatch.setattr(programs, "HASTY_CAPACITY", -1)


@pytest.fixture
def observed(monkeypatch):
    """The name of the thread that took each trial, and at what capacity."""
    calls, observe = [], steps.observe

    def counted(optimizer, *arguments):
        calls.append((threading.current_thread().name, optimizer.capacity))
        return observe(optimizer, *arguments)

    counted.lower = observe.lower
    monkeypatch.setattr(steps, "observe", counted)
    return calls


def test_weighted_gps_in_tiles_match_the_dense_formulas():
    random, point = np.random.default_rng(0), np.zeros(1)
    xs = random.uniform(-1, 1, 27)
    xs[[4, 19]] = xs[[3, 18]]
    readings = np.sin(3 * xs) + random.normal(0, 0.03, len(xs))
    gps = Learned().build(Prior(Matern52(1.2), 0.03), (), jax.numpy.asarray(point), 30, jax.random.key(0))
    learn, predict = jax.jit(type(gps).learn), jax.jit(type(gps).predict)
    expecting, has_moved = jax.jit(type(gps)._expecting), set()
    for count, (x, reading) in enumerate(zip(xs, readings, strict=True), 1):
        # The GPs expect this point, or another, or whatever they last did. Some points are read twice.
        if count % 3 < 2:
            gps = expecting(gps, point + x + (count % 3 == 0))
        gps = learn(gps, point + x, point + reading, np.nan)
        has_moved.add((count > 16, int(gps.moved_at) == count))
        found, (middle, mixture) = jax.tree.map(np.asarray, gps.hyperparameters), predict(gps, XS[:, None])
        each_gp = zip(1.2 * found.stretch[:, 0], found.scale, found.noise_std, found.drift, strict=True)
        expected = np.array([dense(xs[:count], readings[:count], XS, *each)[1:] for each in each_gp])
        np.testing.assert_allclose(np.stack([mixture.means, mixture.stds], 1), expected, atol=1e-6)
        assert np.abs(expected - [middle.mean[0], middle.variance**0.5]).max(axis=(1, 2)).min() < 1e-6
    assert has_moved >= {(True, True), (True, False)}, "factors of several tiles were both built and extended"


@pytest.mark.parametrize("works_ahead", [True, False])
def test_a_long_batch_is_taken_in_blocks_and_its_glitches_set_aside(monkeypatch, works_ahead):
    monkeypatch.setattr(lookahead, "is_enabled", works_ahead)
    random, study = np.random.default_rng(0), parabola()
    xs = [0.0, *random.choice(XS[35:66], 11), *random.uniform(-0.9, 0.9, 11)]
    rows = [{"x": x} | noisy(number)({"x": x}) for number, x in enumerate(xs)]
    # The wilder glitch is set aside first, and so is taken last.
    study.add([rows[0], {"x": -0.8, "f": -0.8, "g": 2.0}, {"x": 0.3, "f": 0.3, "g": 40.0}, *rows[1:]])
    assert study._service._engine.runner.rows[-2:] == [1, 2]
    study.add({"x": 0.0, "f": 0.0, "g": 1.0})
    mean, std = textbook(XS, [*xs, 0], [*(row["g"] for row in rows), 1])
    np.testing.assert_allclose(study.predict(GRID).mean["g"], mean, atol=1e-8)
    np.testing.assert_allclose(study.predict(GRID).std["g"], std, atol=1e-8)


def wait_for_chores():
    for thread in threading.enumerate():
        if thread.name == "safebo-lookahead":
            thread.join()


@pytest.mark.parametrize("pause", [wait_for_chores, lambda: time.sleep(0.11), lambda: None])
def test_working_ahead_changes_no_suggestion(monkeypatch, observed, pause):
    plain = parabola()
    expected = run(plain, 9)
    monkeypatch.setattr(lookahead, "is_enabled", True)
    observed.clear()
    study = parabola()
    for params in expected:
        trial = study.ask()
        assert trial.params == params
        pause()
        study.tell(trial, read(params))
    assert_same_beliefs(study, plain)
    if pause is wait_for_chores:
        # Only the trial told just before the room ran out was left for the caller to take again.
        assert observed.count(("MainThread", 40)) <= 3 + 1
        assert observed.count(("safebo-lookahead", 40)) >= 5
    wait_for_chores()


def test_stopping_neither_drops_nor_awaits_the_chores_that_it_spares():
    chores, done = lookahead.Chores(is_urgent=True), []
    has_begun, may_end = threading.Event(), threading.Event()
    chores.add(lambda: has_begun.set() or done.append(may_end.wait(60)), "spared")
    chores.add(lambda: done.append("dropped"))
    chores.add(lambda: done.append("later"), "spared")
    has_begun.wait()
    assert chores.stop(sparing="spared")
    assert done == []
    may_end.set()
    wait_for_chores()
    assert done == [True, "later"]


def test_an_error_in_the_background_costs_only_time(monkeypatch):
    plain, observe = parabola(), steps.observe
    expected = run(plain, 9)

    def fails_in_background(*arguments):
        state = observe(*arguments)
        if lookahead.is_in_chore():
            raise MemoryError
        return state

    fails_in_background.lower = observe.lower
    monkeypatch.setattr(steps, "observe", fails_in_background)
    monkeypatch.setattr(lookahead, "is_enabled", True)
    study = parabola()
    assert run(study, 9, lambda params: wait_for_chores() or read(params)) == expected
    assert_same_beliefs(study, plain)


def test_a_checkpoint_spares_the_replay_and_is_used_only_where_it_matches(tmp_path, monkeypatch, observed):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(checkpoints, "_LEAST_CAPACITY", 40)
    monkeypatch.setattr(checkpoints, "_TRIALS_BETWEEN", 4)
    run(parabola(), 12, noisy(0))
    assert not list(tmp_path.iterdir())
    live, folder = parabola(storage=tmp_path / "study.db"), tmp_path / "study.db-checkpoints"
    run(live, 12, noisy(0))

    def trials_replayed():
        gc.collect()
        observed.clear()
        reopened = Study.load(tmp_path / "study.db")
        reopened.predict(GRID)
        count = len(observed)
        assert_same_beliefs(reopened, live)
        return count

    # The first study that is reopened leaves a checkpoint of its own when it is dropped.
    assert [trials_replayed(), trials_replayed()] == [2, 0]
    for path in folder.iterdir():
        content = bytearray(path.read_bytes())
        content[content.index(np.float64(live.trials[1].params["x"]).tobytes(), 9000)] ^= 1
        path.write_bytes(content)
    assert [trials_replayed(), trials_replayed()] == [12, 0]
    for kept in (0, 9000):
        for path in folder.iterdir():
            path.write_bytes(path.read_bytes()[:kept])
        assert [trials_replayed(), trials_replayed()] == [12, 0]

    def without_checkpoints(change):
        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "is_due", lambda _: False)
            change()
            live.predict(GRID)

    without_checkpoints(lambda: live.correct(2, {"g": 0.8}))
    assert trials_replayed() == 12
    without_checkpoints(lambda: live.amend(beta=2.5))
    assert trials_replayed() == 12
    assert len(list(folder.iterdir())) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["study.db", folder.name]
    assert folder.stat().st_mode & 0o777 == 0o700

    # Whoever can write to the folder could plant a state that certifies anything.
    assert trials_replayed() == 0
    folder.chmod(0o777)
    assert [trials_replayed(), trials_replayed()] == [12, 12]
    shutil.rmtree(folder)
    folder.touch()  # Nothing can be written there now.
    assert [trials_replayed(), trials_replayed()] == [12, 12]


def test_a_study_that_is_deleted_while_open_leaves_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_CAPACITY", 6)
    studies = [parabola(storage=tmp_path / name) for name in ("kept.db", "deleted.db")]
    for at in range(2):
        studies[at].add({"x": 0.0, "f": 0.0, "g": 1.0})
    (tmp_path / "deleted.db").unlink()
    studies.clear()
    gc.collect()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept.db", "kept.db-checkpoints"]


def test_no_checkpoint_is_kept_of_a_model_with_the_users_own_code():
    class Own(Kernel):
        def evaluate(self, x, y):
            return jax.numpy.exp(-((x - y) ** 2).sum())

    def is_kept(kernel, mean=0.0):
        model = Model([Prior(kernel, 0.1, mean)])
        return checkpoints.are_kept_for(Optimizer(Box([0.0], [1.0]), model, VTL(), capacity=256))

    assert is_kept(2.0 * Matern52(1.0))
    assert not is_kept(2.0 * Own())
    assert not is_kept(Linear(jax.numpy.sin))
    assert not is_kept(Matern52(1.0), lambda point: point[0])


def test_a_new_study_compiles_its_whole_first_round_at_once_and_only_once(monkeypatch):
    monkeypatch.setattr(lookahead, "is_enabled", True)
    monkeypatch.setattr(runner, "_CAPACITIES", (23, 40))  # No other test has compiled for this one.
    compiled = []

    def note(event, _, fun_name=None):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        study = parabola()
        study._service._engine.follow(study._service._shared.replay)
        wait_for_chores()
        ahead, compiled[:] = sorted(compiled), []
        monkeypatch.setattr(lookahead, "is_enabled", False)
        run(study, 2)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert ahead == ["jit(choose)", "jit(finish)", "jit(observe)", "jit(start)"]
    assert not compiled


@pytest.mark.parametrize(("is_terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_a_slow_call_says_what_it_is_doing_on_a_terminal_only(monkeypatch, is_terminal, progress):
    study, stream, observe = parabola(), io.StringIO(), steps.observe
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(waits, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(waits, "_TICK_SECONDS", 0.001)
    lines = iter(["compiling", "modelling trial 2 of 3", "modelling trial 3 of 3"])

    def once_shown(*arguments):
        line, deadline = next(lines), time.monotonic() + 20
        while is_terminal and line not in stream.getvalue():
            assert time.monotonic() < deadline, f"{line!r} was never shown"
            time.sleep(0.001)
        return observe(*arguments)

    if progress:
        monkeypatch.setattr(steps, "observe", once_shown)
        study.add([{"x": x} | read({"x": x}) for x in (0.0, 0.1, 0.2)])
    else:
        study.optimize(read, 3, progress=False)
    assert bool(stream.getvalue()) == (is_terminal and progress)
    assert not stream.getvalue().rstrip("\r").rpartition("\r")[2].strip(), "the line is wiped afterwards"


def test_a_commands_wait_counts_from_when_it_began(monkeypatch):
    stream, deadline = io.StringIO(), time.monotonic() + 20
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(waits, "_PATIENCE_SECONDS", 500)
    monkeypatch.setattr(waits, "command_began", time.monotonic() - 500)
    with waits.explained_wait("drawing"), waits.explained_wait():
        waits.count_trials(3, 3)
        while "safebo: drawing, 5" not in stream.getvalue():
            assert time.monotonic() < deadline, "the line was never shown"
            time.sleep(0.01)


@pytest.mark.parametrize(("share", "expected"), [(0.3, False), (0.9, True)])
def test_a_new_study_drops_old_programs_before_linux_runs_out_of_mappings(monkeypatch, share, expected):
    cleared = []
    monkeypatch.setattr(programs, "share_of_mappings_used", lambda: share)
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    parabola().ask()
    assert bool(cleared) == expected


@pytest.fixture
def searches(monkeypatch):
    """The number of each suggestion that was searched for."""
    numbers, candidates = [], steps.candidates

    def counted(optimizer, state, draw, *arguments):
        numbers.append(int(draw[1]))
        return candidates(optimizer, state, draw, *arguments)

    counted.lower = candidates.lower
    monkeypatch.setattr(steps, "candidates", counted)
    monkeypatch.setattr(runner, "_CAPACITIES", (40,))
    return numbers


def test_a_search_begins_at_the_tell_and_is_not_repeated(searches):
    study = parabola(Range(-3, 3))
    run(study, 5)
    assert searches == [0, 1, 2, 3, 4, 5]
    study.ask()
    assert searches == [0, 1, 2, 3, 4, 5]


def test_a_search_that_began_early_answers_only_its_own_question(monkeypatch, searches):
    def suggestions():
        study = parabola(Range(-3, 3))
        found = run(study, 3)
        for disturb in (
            lambda: study.add({"x": 0.1} | read({"x": 0.1})),
            lambda: study.fail(study.ask()),
            lambda: study.tell(study.ask(), {"f": 0.0, "g": 30.0}),
            lambda: [study.tell(trial, read(trial.params)) for trial in study.ask_batch(2)],
            study.mark_change,
        ):
            disturb()
            found += run(study, 3)
        return found

    early, count = suggestions(), len(searches)
    searches.clear()
    monkeypatch.setattr(asking.Asker, "expect", lambda *_: None)
    assert early == suggestions()
    assert 0 < count - len(searches) <= 6, "each disturbance wastes at most one search, as does the end"

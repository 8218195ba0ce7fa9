"""Kill a process that drives a study, again and again: python -m benchmarks.study_crashes

The process acknowledges each ask and tell on a pipe. After each kill the file must open and hold all that was
acknowledged, and in the end its trials must be those of a study that was never interrupted.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from safebo.cli._shared import configure_jax
from safebo.errors import StorageError
from safebo.study import Constraint, Objective, Range, Study, Trial

TRIALS = 100  # A study ends here, and the kills go on in a new one.


class Outcome(NamedTuple):
    kills: int
    inside_a_write: int
    acknowledged: int
    lost: int
    unopenable: int
    compared: int
    different: int


def make_study(storage: Path | None, seed: int) -> Study:
    return Study(
        {"x": Range(-3, 3, steps=101)},
        Objective("f", noise_std=0.02, scale=2.0),
        [Constraint("g", at_least=0, noise_std=0.02, scale=2.0)],
        [{"x": 0.0}],
        storage=storage,
        rule="vtl-ts",  # A random rule, so that resuming must restore the randomness too.
        seed=seed,
    )


def read(trial: Trial) -> dict[str, float]:
    x, noise = trial.params["x"], np.random.default_rng(trial.id).normal(0, 0.02, 2)
    return {"f": x + float(noise[0]), "g": 1.5 - x**2 / 2 + float(noise[1])}


def drive(storage: Path, seed: int, pipe: Connection) -> None:
    """The process that gets killed. It compiles first, so that kills land in the real work."""
    os.environ.setdefault("XDG_CACHE_HOME", str(storage.parent))
    configure_jax()
    rehearsal = make_study(None, seed)
    for _ in range(2):
        trial = rehearsal.ask()
        rehearsal.tell(trial, read(trial))
    pipe.send("ready")
    study = make_study(storage, seed)
    while study.pending or len(study.trials) < TRIALS:
        trial = study.pending[0] if study.pending else study.ask()
        pipe.send((trial.id, trial.params, None))
        study.tell(trial, read(trial))
        pipe.send((trial.id, trial.params, read(trial)))
    pipe.recv()


def _journal_stamp(path: Path) -> int | None:
    """SQLite's journal exists during a write. Its time tells it from one that an earlier kill left."""
    with contextlib.suppress(FileNotFoundError):
        return os.stat(f"{path}-journal").st_mtime_ns
    return None


def _kill_once(path: Path, seed: int, random: np.random.Generator, aim_at_write: bool) -> list[tuple]:
    stale = (None, _journal_stamp(path))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["safebo.study"])  # Only the imports are shared.
    ours, theirs = context.Pipe()
    process = context.Process(target=drive, args=(path, seed, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        if random.uniform() < 0.8:  # Otherwise the kill may come during the creation or the replay.
            ours.poll(2)
        time.sleep(random.uniform(0, 0.1))
        deadline = time.monotonic() + aim_at_write
        while time.monotonic() < deadline and _journal_stamp(path) in stale:
            time.sleep(1e-4)
        time.sleep(random.uniform(0, 5e-4))
    finally:
        process.kill()
        process.join()
    if process.exitcode != -signal.SIGKILL:
        raise RuntimeError("The driving process ended by itself.")
    messages = []
    with ours, contextlib.suppress(EOFError, OSError):
        while True:
            messages.append(ours.recv())
    return messages


def _differences(trials: list[Trial], seed: int) -> int:
    straight, different = make_study(None, seed), 0
    for trial in trials:
        expected = straight.ask()
        different += (expected.id, expected.params) != (trial.id, trial.params)
        straight.tell(expected, read(expected))
    return different


def run(kills: int, folder: Path) -> Outcome:
    """Every other kill waits until a write has begun, since few would hit one by chance."""
    random, counts = np.random.default_rng(0), dict.fromkeys(Outcome._fields, 0)
    seed, promised = 0, list[tuple]()
    for kill in range(kills):
        path = folder / f"study-{seed}.db"
        stale = (None, _journal_stamp(path))
        messages = _kill_once(path, seed, random, aim_at_write=kill % 2 == 1)
        promised += messages
        counts["kills"] += 1
        counts["inside_a_write"] += _journal_stamp(path) not in stale
        counts["acknowledged"] += sum(readings is not None for *_, readings in messages)
        try:
            trials = Study.load(path).trials if path.exists() or promised else []
        except StorageError:
            counts["unopenable"] += 1
            seed, promised = seed + 1, []
            continue
        for number, params, readings in promised:
            kept = number < len(trials) and trials[number].params == params
            counts["lost"] += not kept or readings not in (None, trials[number].readings)
        if len(trials) >= TRIALS or kill == kills - 1:
            counts["compared"] += len(trials)
            counts["different"] += _differences(trials, seed)
            seed, promised = seed + 1, []
    return Outcome(**counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = run(options.kills, Path(folder))
    print(f"{outcome.kills} kills, {outcome.inside_a_write} of them inside a write")
    print(f"{outcome.acknowledged} readings acknowledged, {outcome.lost} asks or readings lost (target: 0)")
    print(f"{outcome.unopenable} files that would not open (target: 0)")
    print(
        f"{outcome.different} of {outcome.compared} suggestions differ from an unbroken study's (target: 0)"
    )
    sys.exit(bool(outcome.lost or outcome.unopenable or outcome.different))


if __name__ == "__main__":
    main()

"""What HTTP adds to an ask and a tell, with and without a watcher: python -m benchmarks.serve_speed"""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command does: its threads slow jax down.

import numpy as np

from benchmarks.study_speed import make_study
from benchmarks.waiting_cases import read
from safebo.rules.registry import DEFAULT_RULE
from safebo.study import StudyWarning

EARLIER_TRIALS, WARM_UP_ROUNDS, ROUNDS = 130, 5, 50  # All of them fit one size of compiled program.
TARGET_MILLISECONDS = 15


@contextlib.contextmanager
def served(path: Path) -> Iterator[str]:
    """The address of a real `safebo serve`, on a free port of the loopback interface."""
    command = [sys.executable, "-m", "safebo", "serve", str(path), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"SAFEBO_TOKEN": ""}) as server:
        try:
            assert server.stdout is not None
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def call(address: str, route: str, content: Any = None) -> Any:
    """Each call opens its own connection, as curl does."""
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:
        connection.request(
            "GET" if content is None else "POST", route, None if content is None else json.dumps(content)
        )
        reply = connection.getresponse()
        body = reply.read()
    assert reply.status == 200, body
    return json.loads(body)


def paired_milliseconds(first: Callable[[], Any], second: Callable[[], Any], rounds: int) -> np.ndarray:
    """The two take turns at going first. They must suggest the same, so that they do the same work."""
    times = np.zeros((2, rounds))
    for number in range(rounds):
        settings = []
        for which in (number % 2, 1 - number % 2):
            start = time.perf_counter()
            settings.append((first, second)[which]())
            times[which, number] = 1000 * (time.perf_counter() - start)
        assert settings[0] == settings[1]
    return times


def show(label: str, times: np.ndarray) -> None:
    python, served = map(statistics.median, times)
    added, slowest = np.percentile(times[1] - times[0], [50, 90])
    print(f"| {label} | {python:.1f} ms | {served:.1f} ms | {added:.1f} ms | {slowest:.1f} ms |", flush=True)


def main() -> None:
    warnings.simplefilter("ignore", StudyWarning)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("python.db", "served.db")]
        study, twin = (make_study(2, 50, DEFAULT_RULE, path) for path in paths)
        random = np.random.default_rng(0)
        settings = [
            {"x0": x, "x1": y} for x, y in random.uniform(1.4, 2.6, (EARLIER_TRIALS, 2)).round(1).tolist()
        ]
        rows = [setting | read(setting, random) for setting in settings]
        study.add(rows)
        twin.add(rows)
        noises = [np.random.default_rng(1) for _ in paths]

        def in_python() -> Any:
            trial = study.ask()
            study.tell(trial, read(trial.params, noises[0]))
            return trial.params

        def over_http() -> Any:
            trial = call(address, "/api/ask", {})
            call(address, "/api/tell", {"id": trial["id"], "readings": read(trial["params"], noises[1])})
            return trial["params"]

        def view() -> None:
            call(address, "/view/overview")
            call(address, "/view/slice?first=0&second=1")

        def watch() -> None:
            while not finished.is_set():
                view()

        with served(paths[1]) as address:
            paired_milliseconds(in_python, over_http, WARM_UP_ROUNDS)
            print("| an ask and a tell | in Python | over HTTP | added: median | 90th percentile |")
            print("| --- | --- | --- | --- | --- |")
            show("nobody watching", paired_milliseconds(in_python, over_http, ROUNDS))
            view()  # The watcher starts and compiles.
            finished, watcher = threading.Event(), threading.Thread(target=watch)
            watcher.start()
            try:
                show(
                    "the page's views fetched without pause",
                    paired_milliseconds(in_python, over_http, ROUNDS),
                )
            finally:
                finished.set()
                watcher.join()
    print(f"The target is at most {TARGET_MILLISECONDS} ms added.")


if __name__ == "__main__":
    main()

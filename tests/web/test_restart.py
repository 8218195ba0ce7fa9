"""`safebo serve` as a process: many clients at once, and a kill in the middle."""

import collections
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from safebo import Study
from tests.study.problems import parabola, read
from tests.web.servers import TOKEN, client_of, command_serving

CLIENTS, ROUNDS = 4, 6
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


def until_answered(send):
    deadline = time.monotonic() + 240
    while True:
        try:
            return send().raise_for_status().json()
        except httpx.TransportError:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_every_acknowledged_reading_is_stored_once_through_a_kill_and_a_restart(tmp_path):
    path = tmp_path / "s.db"
    parabola(storage=path).add({"x": 0.0, "f": 0.0, "g": 1.0})
    acknowledged, watched = {}, []
    halfway, is_watched, restarted, finished = (threading.Event() for _ in range(4))

    def rig(name):
        with client_of(address, headers=HEADERS) as client:

            def post(route, key, **content):
                headers = {"Idempotency-Key": f"{key} {route}"}
                return until_answered(lambda: client.post(f"/api/{route}", json=content, headers=headers))

            def run_trial(key):
                trial = post("ask", key)
                told = post("tell", key, id=trial["id"], readings=read(trial["params"]), notes={"by": key})
                return told["id"], told["readings"]

            assert is_watched.wait(240)
            for key in (f"{name}, round {number}" for number in range(ROUNDS)):
                acknowledged[key] = run_trial(key)
                if len(acknowledged) >= CLIENTS * ROUNDS // 2:
                    halfway.set()
            assert restarted.wait(240)
            key = f"{name}, round 0"  # As if its replies had been lost in the crash.
            assert run_trial(key) == acknowledged[key]

    def watch():
        with client_of(address, headers=HEADERS) as client:
            while not finished.wait(0.1):
                trials = until_answered(lambda: client.get("/api/trials"))
                watched.append(sum(trial["state"] == "complete" for trial in trials))
                is_watched.set()

    def write_from_the_command_line():
        for number, moment in enumerate([is_watched, halfway]):
            assert moment.wait(240)
            readings = {"f": 0.001 * (number + 1), "g": 1.0}
            (tmp_path / "row.csv").write_text(f"x,f,g,note: by\n0,{readings['f']},1,command {number}\n")
            command = [sys.executable, "-m", "safebo", "add", path, tmp_path / "row.csv", "--json"]
            (added,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["ids"]
            acknowledged[f"command {number}"] = (added, readings)

    with ThreadPoolExecutor(CLIENTS + 2) as pool:
        try:
            with command_serving(path, token=TOKEN) as (first, address):
                watcher = pool.submit(watch)
                writers = [pool.submit(rig, f"rig {number}") for number in range(CLIENTS)]
                writers.append(pool.submit(write_from_the_command_line))
                assert halfway.wait(240)
                first.kill()
                assert len(acknowledged) < CLIENTS * ROUNDS
                # The pipes close only once the watcher's process has ended too.
                printed = "".join(first.communicate(timeout=60))
            with command_serving(path, port=httpx.URL(address).port, token=TOKEN) as (second, _):
                restarted.set()
                for writer in writers:
                    writer.result()
                finished.set()
                watcher.result()
                assert httpx.get(f"{address}/api/trials", trust_env=False).status_code == 401
                second.terminate()
                assert second.communicate(timeout=60) == ("", "")
                assert second.returncode == 0
        finally:
            finished.set()

    _, *trials = Study.load(path).trials
    assert len(acknowledged) == CLIENTS * ROUNDS + 2
    assert collections.Counter(trial.notes.get("by") for trial in trials) == dict.fromkeys(acknowledged, 1)
    assert {trial.notes["by"]: (trial.id, trial.readings) for trial in trials} == acknowledged
    assert watched == sorted(watched)
    assert watched[0] < watched[-1]
    assert TOKEN not in printed
    assert TOKEN.encode() not in path.read_bytes()

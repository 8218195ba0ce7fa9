"""Commands keep compiled programs on disk, and compile them as users' commands do."""

import json
import os
import subprocess
import sys

import safebo


def test_cached_programs_suggest_what_python_does_and_survive_damage(tmp_path):
    def study(name, limit):
        made = safebo.Study(
            {"x": safebo.Range(0, 1, steps=101)},
            safebo.Objective("f", noise_std=0.02, scale=1.0),
            [safebo.Constraint("g", at_least=limit, mean=0.0, noise_std=0.02, scale=1.0)],
            [{"x": 0.5}],
            storage=tmp_path / name,
            rule="vtl-ts",
        )
        made.tell(made.ask(), {"f": 0.0, "g": 1.5})
        return made

    def ask(name):
        command = [sys.executable, "-m", "safebo", "ask", tmp_path / name, "--json"]
        users = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
        environment = users | {"XDG_CACHE_HOME": str(tmp_path)}
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
        return json.loads(done.stdout)["params"]

    expected = {}
    for name, limit in (("loose.db", 0.0), ("tight.db", 1.0)):
        made = study(name, limit)
        expected[name] = made.ask().params
        made.undo()
    assert expected["loose.db"] != expected["tight.db"]
    assert ask("loose.db") == expected["loose.db"]
    kept = set(tmp_path.glob("safebo/*"))
    damaged = max(kept, key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:100])
    # The same programs serve a study with another limit.
    assert ask("tight.db") == expected["tight.db"]
    assert set(tmp_path.glob("safebo/*")) == kept

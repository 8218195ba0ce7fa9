"""As much of Xopt 3.2 as a generator can observe, for where Xopt and its PyTorch are not installed.

`python -m benchmarks.xopt_edges` runs the same tests against the real one, which keeps this honest.
"""

import copy
import json
import time
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

__name__ = "xopt.base"  # The generator tells Xopt's calls by their module.


class XoptError(Exception):
    pass


class Evaluator:
    def __init__(self, function, max_workers=1, executor=None):
        self.function, self.max_workers = function, max_workers

    def evaluate(self, setting):
        start = time.perf_counter()
        try:
            outputs = self.function(setting) | {"xopt_error": False}
        except Exception:
            outputs = {"xopt_error": True}
        return setting | outputs | {"xopt_runtime": time.perf_counter() - start}


class Xopt:
    def __init__(self, generator, evaluator, strict=True, data=None):
        self.generator, self.evaluator, self.strict = copy.deepcopy(generator), evaluator, strict
        self.data = None if data is None else pd.DataFrame(data)
        if data is not None:
            self.generator.add_data(self.data)

    @property
    def vocs(self):
        return self.generator.vocs

    def step(self):
        self.evaluate_data(self.generator.suggest(self.evaluator.max_workers))

    def random_evaluate(self, n_samples):
        self.evaluate_data([{name: each.domain[1] for name, each in self.vocs.variables.items()}] * n_samples)

    def grid_evaluate(self, n_samples):
        self.evaluate_data([{name: each.domain[0] for name, each in self.vocs.variables.items()}] * n_samples)

    def evaluate_data(self, settings):
        constants = {name: constant.value for name, constant in self.vocs.constants.items()}
        rows = pd.DataFrame([self.evaluator.evaluate(setting | constants) for setting in settings])
        if self.strict and rows["xopt_error"].any():
            raise XoptError("Xopt evaluator caught exception(s)")
        lists = [name for name, value in rows.iloc[0].items() if isinstance(value, list)]
        self.add_data(rows.explode(lists, ignore_index=True) if lists else rows)

    def add_data(self, rows):
        self.data = pd.concat([self.data, rows], ignore_index=True)
        self.generator.ingest(rows.to_dict("records"))

    def remove_data(self, indices):
        self.data = self.generator.data = self.data.drop(labels=indices).reset_index(drop=True)

    def reset_data(self):
        self.data = self.generator.data = pd.DataFrame()

    def dump(self, file):
        generator = TypeAdapter(Any).dump_python(self.generator)
        Path(file).write_text(json.dumps({"generator": generator, "data": json.loads(self.data.to_json())}))

    @classmethod
    def from_file(cls, file):
        raise XoptError(f"No generator named {json.loads(Path(file).read_text())['generator']['name']}")

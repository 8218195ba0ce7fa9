"""Result folders, format 2.

    settings.json          the settings that every run shares
    runs/RULE/rule.json    the rule's name and digest
    runs/RULE/*.npz        some seeds' runs, as plain arrays; no pickle
    runs/RULE/trials/      a simulator's finished calls, one file each, until their run is stored

Files appear whole or not at all, so any number of processes may fill one folder. They never change, except
that `migration` renews the two kinds of header. Those then list under "former" what older runs bear.
"""

import dataclasses
import hashlib
import io
import json
import os
import re
import shutil
import threading
import time
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from safebo._calls import Outcome
from safebo._files import write_atomically
from safebo.errors import InputError, StorageError
from safebo.experiments.results import Part, Results, join
from safebo.experiments.run import Picture, Run
from safebo.experiments.simulator_run import Trial

FORMAT, VERSION = "safebo-results", 2
SETTINGS, RULE, SUMMARY = "settings.json", "rule.json", "summary.csv"
TASK_CHANGED = "the task or its data has changed"

_RUN_FIELDS = [field.name for field in dataclasses.fields(Run) if field.name not in ("metrics", "picture")]
_PICTURE_FIELDS = [field.name for field in dataclasses.fields(Picture)]
_SECONDS_BETWEEN_WRITES = 2.0


def _read_json(path: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError:
        content = None
    if isinstance(content, dict) and content.get("format") == "safebo.rank":
        raise StorageError(
            f"{path.parent} holds the results of `safebo rank`, not a sweep. Name another folder."
        )
    if (
        isinstance(content, dict)
        and isinstance(content.get("version"), int)
        and content.get("format") == FORMAT
    ):
        if content["version"] > VERSION:
            raise StorageError(f"{path} has format version {content['version']}. Upgrade safebo to read it.")
        if all(key in content for key in keys):
            return content
    raise StorageError(f"{path} is damaged, or not safebo's. Restore it, or use another folder.")


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"Cannot create the folder {path.parent}: {error.strerror}. Use another."
        ) from error
    write_atomically(
        path, (json.dumps({"format": FORMAT, "version": VERSION, **content}, indent=2) + "\n").encode()
    )


def read_header(folder: Path) -> dict[str, Any]:
    return _read_json(folder / SETTINGS, ("settings", "problem"))


def read_rule(place: Path) -> dict[str, Any]:
    return _read_json(place / RULE, ("name", "digest", "position"))


def renew(path: Path, header: Mapping[str, Any], key: str, value: Any) -> None:
    """Rewrite an older header in today's format, with today's settings or digest."""
    _write_json(path, {**header, "version": VERSION, key: value, "former": _accepted(header, key)})


def _accepted(header: Mapping[str, Any], key: str) -> list[Any]:
    return [header[key], *header.get("former", ())]


def _encode(part: Part, origin: Mapping[str, Any]) -> bytes:
    arrays: dict[str, Any] = {name: getattr(part.runs, name) for name in _RUN_FIELDS}
    arrays |= {f"metrics/{name}": values for name, values in part.runs.metrics.items()}
    for seed, picture in part.pictures.items():
        arrays |= {f"picture/{seed}/{name}": getattr(picture, name) for name in _PICTURE_FIELDS}
    header = json.dumps(
        {**origin, "environment": part.environment, "changes": part.changes, "trips": part.trips}
    )
    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=np.array(header), seed=part.seeds, **arrays)
    return buffer.getvalue()


def _read_part(path: Path, rule: str, settings: list[Any], digests: list[str]) -> Part:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays["header"]))
        metrics = {name.partition("/")[2]: arrays[name] for name in arrays if name.startswith("metrics/")}
        pictures = {
            int(seed): Picture(**{name: arrays[f"picture/{seed}/{name}"] for name in _PICTURE_FIELDS})
            for seed in {name.split("/")[1] for name in arrays if name.startswith("picture/")}
        }
        runs = Run(
            **{name: arrays[name] for name in _RUN_FIELDS if name in arrays}, metrics=metrics, picture=None
        )
        trips = {int(seed): cause for seed, cause in header.get("trips", {}).items()}
        part = Part(rule, arrays["seed"], runs, pictures, header["environment"], header.get("changes"), trips)
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise StorageError(f"{path} is damaged. Delete it, and run the sweep again to replace it.") from error
    if header.get("settings") not in settings or header.get("rule") not in digests:
        raise StorageError(f"{path} comes from a sweep with other settings. Move it out of the folder.")
    return part


def _part_files(folder: Path, rule: str = "*") -> list[Path]:
    return sorted(folder.glob(f"runs/{rule}/[0-9]*.npz"))


def read_parts(place: Path, header: Mapping[str, Any], rule: Mapping[str, Any]) -> list[Part]:
    """The runs in one rule's folder, which must bear what the two headers say."""
    settings, digests = _accepted(header, "settings"), _accepted(rule, "digest")
    files = _part_files(place.parent.parent, place.name)
    return [_read_part(file, rule["name"], settings, digests) for file in files]


def read_trials(place: Path, seed: int) -> dict[int, Trial]:
    """The finished calls of a run that was interrupted, by trial number."""
    trials = {}
    for file in place.glob(f"trials/{seed}/[0-9]*.json"):
        stored = _read_json(file, ("trial", "point", "values", "trip"))
        trials[stored["trial"]] = Trial(np.array(stored["point"]), Outcome(stored["values"], stored["trip"]))
    return trials


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Every run in a result folder, whether or not its sweep has finished."""
    folder = Path(folder)
    if not (folder / SETTINGS).is_file():
        raise StorageError(f"{folder} has no {SETTINGS}. Name a folder that `safebo run` or `sweep` wrote.")
    header = read_header(folder)
    rules = {place: read_rule(place) for place in {file.parent for file in _part_files(folder)}}
    places = sorted(rules, key=lambda place: (rules[place]["position"], place.name))
    parts = [part for place in places for part in read_parts(place, header, rules[place])]
    return Results(header["settings"], header["problem"], parts)


def file_name(rule: str) -> str:
    """A name that is safe everywhere, and distinct even where case is ignored."""
    plain = re.sub(r"[^a-z0-9-]", "_", rule.lower())[:60]
    return plain if plain == rule and rule else f"{plain}-{hashlib.sha256(rule.encode()).hexdigest()[:8]}"


def other_settings(folder: Path, change: str) -> InputError:
    return InputError(f"{folder} holds a sweep with other settings: {change}. Use another folder.")


def changed_rule(rule: str, place: Path) -> InputError:
    return InputError(
        f"Rule {rule!r} has changed since its runs were stored. Use another folder, or delete {place}."
    )


def check_settings(folder: Path, stored: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    for key, value in ours.items():
        if stored.get(key) != value:
            change = f"{key} = {json.dumps(stored.get(key))}, not {json.dumps(value)}"
            raise other_settings(folder, TASK_CHANGED if key == "task_digest" else change)


def check_writable(folder: Path) -> None:
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    except OSError as error:
        raise StorageError(f"Cannot use {folder}: {error.strerror}. Name another folder.") from error
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise StorageError(f"Cannot write results: {nearest} is not a writable folder. Name another.")


class Folder:
    """A folder that one sweep fills. Opening it checks that it may; nothing is written before a run is."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        settings: Mapping[str, Any],
        problem: Mapping[str, Any],
        digests: Mapping[str, str],
    ) -> None:
        self.path, self._settings, self._problem, self._digests = Path(path), settings, problem, dict(digests)
        self._waiting: list[Part] = []
        self._written_at = -float("inf")
        self._claiming = threading.Lock()
        self._check()

    def _rule_file(self, rule: str) -> Path:
        return self.path / "runs" / file_name(rule) / RULE

    def _origin(self, rule: str) -> dict[str, Any]:
        return {"settings": self._settings, "rule": self._digests[rule]}

    def _check(self) -> None:
        """Refuse a folder with other content."""
        check_writable(self.path)
        # Looked for first, since a shard that is running writes its settings before its summary.
        if (self.path / SUMMARY).exists() and not (self.path / SETTINGS).exists():
            raise StorageError(f"{self.path} has a {SUMMARY} that is not a sweep's. Use another folder.")
        check_settings(self.path, self._header()["settings"], self._settings)
        for rule, digest in self._digests.items():
            if self._rule_header(rule)["digest"] != digest:
                raise changed_rule(rule, self._rule_file(rule).parent)

    def _header(self) -> dict[str, Any]:
        return read_header(self.path) if (self.path / SETTINGS).exists() else {"settings": self._settings}

    def _rule_header(self, rule: str) -> dict[str, Any]:
        file = self._rule_file(rule)
        return read_rule(file.parent) if file.exists() else {"name": rule, "digest": self._digests[rule]}

    def stored(self, rule: str) -> list[Part]:
        return read_parts(self._rule_file(rule).parent, self._header(), self._rule_header(rule))

    def _trials_folder(self, rule: str, seed: int) -> Path:
        return self._rule_file(rule).parent / "trials" / str(seed)

    def stored_trials(self, rule: str, seed: int) -> dict[int, Trial]:
        return read_trials(self._rule_file(rule).parent, seed)

    def add_trial(
        self, rule: str, seed: int, number: int, trial: Trial, environment: Mapping[str, Any]
    ) -> None:
        """Store a simulator's call before anything is built on it. Any thread may call this."""
        self._claim(rule, environment)
        content = {"trial": number, "point": trial.point.tolist(), **trial.outcome._asdict()}
        _write_json(self._trials_folder(rule, seed) / f"{number:06d}.json", content)

    def add(self, part: Part | None) -> None:
        """Quick runs are gathered, lest each cost a file. None only writes those that have waited enough."""
        if part is not None:
            self._waiting.append(part)
        if time.monotonic() - self._written_at >= _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            first = self._waiting[0]
            alike = [
                (part.rule, part.environment) == (first.rule, first.environment) for part in self._waiting
            ]
            self._write(join([part for part, same in zip(self._waiting, alike, strict=True) if same]))
            self._waiting = [part for part, same in zip(self._waiting, alike, strict=True) if not same]
            self._written_at = time.monotonic()

    def _write(self, part: Part) -> None:
        self._claim(part.rule, part.environment)
        digest = hashlib.sha256(part.seeds.tobytes()).hexdigest()[:8]
        file = self._rule_file(part.rule).with_name(f"{part.seeds[0]:06d}-{digest}.npz")
        write_atomically(file, _encode(part, self._origin(part.rule)))
        for seed in part.seeds:
            shutil.rmtree(self._trials_folder(part.rule, seed), ignore_errors=True)

    def _claim(self, rule: str, environment: Mapping[str, Any]) -> None:
        """Write the settings and the rule's digest, unless they are there already."""
        with self._claiming:
            if not self._rule_file(rule).exists() or not (self.path / SETTINGS).exists():
                self._check()  # Another sweep may have taken the folder meanwhile.
                self._write_headers(rule, environment)

    def _write_headers(self, rule: str, environment: Mapping[str, Any]) -> None:
        if not (self.path / SETTINGS).exists():
            header = {"settings": self._settings, "problem": self._problem, "environment": environment}
            _write_json(self.path / SETTINGS, header)
        ours = [self._rule_file(name) for name in self._digests]
        others = sum(file not in ours for file in self.path.glob(f"runs/*/{RULE}"))
        position = others + list(self._digests).index(rule)
        _write_json(
            self._rule_file(rule), {"name": rule, "digest": self._digests[rule], "position": position}
        )


def check_copy(source: Path, out: Path) -> None:
    """Refuse to write `source`'s summary and figures over another sweep's, or over somebody's own table."""
    try:
        if not out.is_dir() or out.samefile(source):
            return
        if (out / SETTINGS).exists() and (out / SUMMARY).exists():
            raise StorageError(
                f"{out} holds other results, whose {SUMMARY} would be lost. Name another folder."
            )
        if (out / SUMMARY).exists() and b"task,rule,seed,rounds," not in (out / SUMMARY).read_bytes()[:32]:
            raise StorageError(f"{out} has a {SUMMARY} that is not a sweep's. Name another folder.")
    except OSError as error:
        raise StorageError(f"Cannot use {out}: {error.strerror}. Name another folder.") from error


def refresh_summary(folder: Path) -> Results:
    """Write summary.csv for the whole folder, and again if another process added runs meanwhile."""
    while True:
        files, results = _part_files(folder), load_results(folder)
        results.write_summary(folder / SUMMARY)
        if files == _part_files(folder):
            return results

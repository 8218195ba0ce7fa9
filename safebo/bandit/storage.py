"""A Ranker or a PoolRanker on disk: one JSON object, described in docs/ranking.md."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from safebo._checks import check_count
from safebo._files import write_atomically
from safebo.bandit.cells import Cells, cells_from_json, cells_to_json
from safebo.bandit.inputs import as_batch, as_labels, as_order, as_rates, per_cell
from safebo.bandit.methods import named_method
from safebo.bandit.pool import Pool
from safebo.bandit.state import State
from safebo.bandit.step import init
from safebo.confidence import Interval
from safebo.errors import InputError, StorageError

FORMATS = {"Ranker": "safebo.ranker", "PoolRanker": "safebo.pool-ranker"}
VERSION = 1


class Stored(NamedTuple):
    method: str
    budget: int
    state: State
    cells: Cells | None
    pool: Pool | None = None


def write(path: str | os.PathLike[str], stored: Stored) -> None:
    method, budget, state, cells, pool = stored
    content = {
        "format": FORMATS["Ranker" if pool is None else "PoolRanker"],
        "version": VERSION,
        "method": method,
        "epsilon": float(state.epsilon),
        "delta": float(state.delta),
        "budget": budget,
        "round": int(state.round),
        "crossed": bool(state.crossed),
        "weights": state.weights.tolist(),
        "available": None if np.isinf(state.available).all() else state.available.astype(int).tolist(),
        "tie_break": state.tie_break.tolist(),
        "counts": state.counts.astype(np.int64).tolist(),
        "positives": state.positives.astype(np.int64).tolist(),
        "lower": state.interval.lower.tolist(),
        "upper": state.interval.upper.tolist(),
        "active": state.active.tolist(),
        "cells": None if cells is None else cells_to_json(cells),
    }
    if pool is not None:
        content["pool"] = pool.to_json()
    lines = (f" {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in content.items())
    write_atomically(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _decode(content: dict[str, Any]) -> Stored:
    weights = per_cell("weights", content["weights"])
    size = len(weights)
    blank = init(size, content["epsilon"], content["delta"], weights=weights, available=content["available"])
    counts, positives = as_batch(content["counts"], content["positives"], size)
    lower, upper = as_rates("lower", content["lower"], size), as_rates("upper", content["upper"], size)
    cells = None if content["cells"] is None else cells_from_json(**content["cells"])
    named_method(content["method"])
    check_count("round", content["round"], minimum=0)
    if (lower > upper).any():
        raise InputError("A lower bound is above its upper bound.")
    if cells is not None and len(cells) != size:
        raise InputError(f"It has {size} weights for {len(cells)} cells.")
    arrays: dict[str, Any] = {
        # Normalizing twice could move the last digit, and with it a tie.
        "weights": weights if abs(weights.sum() - 1) < 1e-12 else blank.weights,
        "tie_break": as_order("tie_break", content["tie_break"], size).astype(np.int32),
        "round": np.array(content["round"], np.int32),
        "counts": counts,
        "positives": positives,
        "interval": Interval(lower, upper),
        "crossed": np.array(bool(content["crossed"])),
        "active": per_cell("active", content["active"], size).astype(bool),
    }
    budget = as_labels("budget", content["budget"])
    pool = Pool.from_json(content["pool"], size) if content["format"] == FORMATS["PoolRanker"] else None
    if pool is not None and not np.array_equal(pool.tallies(), [counts, positives]):
        raise InputError("Its tallies differ from its rows' labels.")
    return Stored(content["method"], budget, dataclasses.replace(blank, **arrays), cells, pool)


def read(path: str | os.PathLike[str], kind: str) -> Stored:
    try:
        content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError:
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMATS[kind]:
        raise StorageError(f"{path} is not a whole saved {kind}. Give a file that {kind}.save wrote.")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise StorageError(
            f"{path} has format version {version}; this safebo reads {VERSION}. Upgrade safebo."
        )
    try:
        check_count("version", version)
        return _decode(content)
    except KeyError as error:
        raise StorageError(f"{path} is damaged: it has no {error}. Restore it from a copy.") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise StorageError(f"{path} is damaged. Restore it from a copy. ({error})") from error

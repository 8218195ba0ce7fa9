"""`safebo rank TABLE --label COLUMN`: a FeatureRanker on a user's table."""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from safebo._checks import check_count
from safebo._tables import Column, name_key, read_table, write_table
from safebo.bandit import FeatureRanker
from safebo.bandit.inputs import as_labels
from safebo.bandit.learning_curves import HELD_OUT, METHODS, learning_curve, split
from safebo.cli._rank_folder import Folder
from safebo.cli._shared import print_json, print_table
from safebo.errors import InputError, unknown_name
from safebo.experiments.results import mean_and_error

_MISSING = {"nan": None}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_DEFAULT_BUDGET, _CHECKPOINTS = 100, 10


class _Rows(NamedTuple):
    """`numbers` count the rows as a spreadsheet does. A label is NaN where its cell is blank."""

    numbers: np.ndarray
    names: list[str]
    features: np.ndarray
    labels: np.ndarray


def _read(options: argparse.Namespace) -> _Rows:
    named = (
        [] if options.features is None else list(dict.fromkeys(map(str.strip, options.features.split(","))))
    )
    if name_key(options.label) in map(name_key, named):
        raise InputError(
            f"{options.label!r} is the label, so it cannot be a feature. Take it out of --features."
        )
    table = read_table(
        options.scenario,
        [
            Column(options.label, blanks=True, words=_WORDS | _MISSING),
            *(Column(name, blanks=True, words=_MISSING) for name in named),
        ],
        others=False if named else lambda name: Column(name, "auto", blanks=True, words=_MISSING),
        sheet=options.sheet,
    )
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Give one for each item that could be labelled.")
    for index, label in enumerate(table.columns[options.label]):
        if label not in (0, 1, None):
            raise table.error(index, options.label, f"{label} is no label. Write 1 or 0, or leave it blank.")
    others = [name for name in table.columns if name != options.label]
    for name in others:
        table.refuse_stray_text(name, "name the columns to use with --features", units=True)
    names = named or [name for name in others if name in table.numeric]
    if not names:
        raise InputError(f"{table.source} has no column of numbers beside the label. Add the rows' features.")
    unused = [f"The column {name!r} holds text, and is not used." for name in others if name not in names]
    for warning in table.warnings + unused:
        print(f"safebo: warning: {warning}", file=sys.stderr)
    features, labels = (
        np.array([table.columns[name] for name in each], float) for each in (names, [options.label])
    )
    return _Rows(np.array(table.rows), names, features.T, labels[0])


def _ask(options: argparse.Namespace, rows: _Rows, out: Path) -> dict[str, Any]:
    """The table is the only state, so the same table always gives the same rows."""
    ranker, known = FeatureRanker(rows.features), np.flatnonzero(~np.isnan(rows.labels))
    ranker.tell(known, rows.labels[known])
    asked = sorted(rows.numbers[ranker.ask(as_labels("--ask", options.ask))].tolist())
    folder = Folder(out, "safebo.rank-ask", ["ranking.csv"])
    folder.prepare()
    folder.write_settings({"table": options.scenario, "label": options.label, "features": rows.names})
    scores = ranker.scores if ranker.has_both_classes else None
    labels = [None if np.isnan(label) else int(label) for label in rows.labels]
    ranked = [] if scores is None else [[rows.numbers[at], scores[at], labels[at]] for at in ranker.ranking]
    write_table(out / "ranking.csv", ["row", "score", "label"], ranked)
    if not options.json:
        print(f"Label these rows next: {', '.join(map(str, asked))}" if asked else "Every row has a label.")
        print(
            f"The order after {ranker.labels:,} labels is in {out / 'ranking.csv'}."
            if ranked
            else "There is no order until the labels hold both a 0 and a 1."
        )
    return {"ask": asked, "labels": ranker.labels, "ranked": bool(ranked)}


def _compare(options: argparse.Namespace, rows: _Rows, out: Path) -> dict[str, Any]:
    from safebo.plotting.ranking import plot_auc
    from safebo.plotting.style import save_figure

    methods = METHODS if options.methods is None else tuple(map(str.strip, options.methods.split(",")))
    if unknown := [name for name in methods if name not in METHODS]:
        raise unknown_name("method for a table", unknown[0], METHODS)
    check_count("--seeds", options.seeds)
    if len(blank := rows.numbers[np.isnan(rows.labels)]):
        raise InputError(
            f"Row {blank[0]} has no label, and a comparison needs them all. To learn which rows to label "
            "next, give --ask N."
        )
    labels = rows.labels == 1
    if min(labels.sum(), (~labels).sum()) < 2:
        raise InputError("A comparison needs two rows of each label, to learn from and to test on. Add rows.")
    budget = as_labels("--budget", _DEFAULT_BUDGET if options.budget is None else options.budget)
    budget = min(budget, len(split(labels, 0)[0]))
    checkpoints = np.unique(np.ceil(np.linspace(0, budget, _CHECKPOINTS + 1)[1:]).astype(int)).tolist()
    folder = Folder(out, "safebo.rank-table", ["summary.csv", "auc.png"])
    folder.prepare()
    areas = {name: np.empty((options.seeds, len(checkpoints))) for name in methods}
    for seed in tqdm(range(options.seeds), unit="split", leave=False, disable=None):
        pool, held_out = ((rows.features[part], labels[part]) for part in split(labels, seed))
        for name, curves in areas.items():
            curves[seed] = learning_curve(name, pool, held_out, checkpoints, seed)
    settings = {"table": options.scenario, "label": options.label, "features": rows.names}
    folder.write_settings(settings | {"seeds": options.seeds, "checkpoints": checkpoints})
    lines = [
        [name, seed, checkpoints[at], area]
        for name in areas
        for (seed, at), area in np.ndenumerate(areas[name])
    ]
    write_table(out / "summary.csv", ["method", "seed", "labels", "auc"], lines)
    save_figure(plot_auc(checkpoints, areas), out / "auc.png")
    estimates = {name: mean_and_error(curves) for name, curves in areas.items()}
    if not options.json:
        print(f"Mean AUC on the {HELD_OUT:.0%} of rows held out, over {options.seeds} splits:")
        columns = [
            [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(*each, strict=True)]
            for each in estimates.values()
        ]
        print_table(["labels", *areas], list(zip(checkpoints, *columns, strict=True)))
        print(f"auc.png and summary.csv are in {out}.")
    summaries = {name: {"auc": mean, "error": error} for name, (mean, error) in estimates.items()}
    return {"checkpoints": checkpoints, "methods": summaries}


def run(options: argparse.Namespace) -> None:
    rows = _read(options)
    if not options.json:
        print(f"Features: {', '.join(rows.names)}")
    kind = _compare if options.ask is None else _ask
    out = options.out or Path(
        "results", f"{'rank' if options.ask is None else 'ranking'}-{Path(options.scenario).stem}"
    )
    report = kind(options, rows, out)
    if options.json:
        print_json({"features": rows.names, **report, "out": str(out)})

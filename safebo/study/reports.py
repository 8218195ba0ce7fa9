"""Predictions and status, assembled for the user."""

import contextlib
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.problem.space import Rows
from safebo.problem.values import describe
from safebo.study import decisions, entries
from safebo.study.diagnosis import Diagnosis, diagnose
from safebo.study.errors import NoSafeSettingError
from safebo.study.journal import Journal
from safebo.study.results import Prediction, StudyStatus
from safebo.study.storage import Event


def predict(journal: Journal, rows: Rows) -> Prediction:
    space, outputs = journal.specification.space, journal.specification.outputs
    gate, settings = journal.gate(np.array([axis.low for axis in space.contexts])), rows[:, : space.size]
    view = journal.engine.view(rows, rows[:0])
    for at in np.flatnonzero(space.among(settings, journal.ledger.seeds) & ~view.safe):
        view.safe[at] = space.among(settings[[at]], journal.gate(rows[at, space.size :]).seeds)[0]
    view.safe[~gate.is_open(settings)] = False
    seen = journal.engine.in_user_units(view)
    tables = ({output.name: table[at] for at, output in enumerate(outputs)} for table in seen[:4])
    return Prediction(seen.safe, *tables)


def status(journal: Journal, context: Any, tolerance: float | None) -> StudyStatus:
    ledger, space, engine = journal.ledger, journal.specification.space, journal.engine
    best, safe_settings, settings = None, None, None
    if context is None and ledger.whereabouts:
        context = space.context(ledger.whereabouts[0])
    if context is None and space.contexts:
        diagnosis = Diagnosis("progressing", "There are no trials yet.")
    else:
        gate = journal.gate(entries.context_row(space, context, anywhere=True))
        diagnosis = diagnose(gate, tolerance)
        with contextlib.suppress(NoSafeSettingError, InputError):
            best = decisions.recommend(gate)
        if engine.grid is not None:
            safe_settings, settings = int(gate.view(engine.grid).safe.sum()), len(engine.grid)
    complete = ledger.in_state("complete")
    pending, failed = (
        tuple(each.trial.id for each in ledger.in_state(state)) for state in ("pending", "failed")
    )
    violations = tuple(record.trial.id for record in complete if record.trial.violations)
    surprises = tuple(sorted(engine.surprises)) if complete else ()
    doubt = (
        f" {len(surprises)} of the trials contradicted the model, so doubt its bounds." if surprises else ""
    )
    return StudyStatus(
        diagnosis.state,
        diagnosis.reason + doubt,
        diagnosis.gap,
        best,
        len(complete),
        pending,
        failed,
        violations,
        surprises,
        safe_settings,
        settings,
    )


def describe_event(event: Event) -> str:
    if "trials" not in event.data:
        return f"the seed {describe(event.data['seed'])}" if event.kind == "seed" else "the fit"
    first, last = (event.data["trials"][at] for at in (0, -1))
    which = f"trial {first['id']}" if first is last else f"trials {first['id']} to {last['id']}"
    readings = f" ({describe(first['readings'])})" if first is last and "readings" in first else ""
    return f"the {event.kind} of {which}{readings}"

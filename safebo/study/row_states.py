"""What a table's `state` column says of each row, in safebo's words or in another tool's."""

import enum
import re

from safebo._tables import Table, name_key

HEADINGS = ("state", "status", "trialstate", "trialstatus")
"""As `name_key` spells them."""


class RowState(enum.IntEnum):
    """Where columns disagree, the highest counts."""

    FINISHED = 0
    UNFINISHED = 1
    FAILED = 2


_WORDS = {
    RowState.FINISHED: "complete completed finished done ok success succeeded",
    RowState.UNFINISHED: "pending waiting queued scheduled candidate staged running inprogress paused pruned "
    "stopped earlystopped abandoned aborted canceled cancelled interrupted killed withdrawn incomplete "
    "timeout timedout",
    RowState.FAILED: "fail failed failure error crashed trip tripped",
}
_STATES = {word: state for state, words in _WORDS.items() for word in words.split()}


def _state(cell: str) -> RowState | None:
    """Python prints an enumeration with its class, as in TrialState.PRUNED. A cause may follow a colon."""
    return _STATES.get(name_key(re.split("[:(]", cell)[0].rstrip(". …").split(".")[-1]))


def row_states(table: Table, headings: list[str]) -> tuple[list[RowState], list[str]]:
    """The rows' states, and a warning for each column that seems to be about something else."""
    states, warnings = [RowState.FINISHED] * len(table.rows), []
    for heading in headings:
        cells = table.columns.get(heading, [])
        found = {at: _state(str(cell)) for at, cell in enumerate(cells) if cell}
        if found and all(state is None for state in found.values()):
            warnings.append(
                f"{table.source}: the column {heading!r} is ignored, since it holds words such as "
                f"{cells[min(found)]!r:.60}. If it says which trials finished, undo this add, and write "
                "complete, pending or failed there."
            )
            continue
        for at, state in found.items():
            if state is None:
                message = (
                    f"{cells[at]!r:.60} does not say whether the trial finished. Write complete, pending or "
                    "failed; or rename the column, if it means something else."
                )
                raise table.error(at, heading, message)
            states[at] = max(states[at], state)
    return states, warnings

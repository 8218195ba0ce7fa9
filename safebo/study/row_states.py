"""What a table's `state` column says of each row, in safebo's words or in another tool's."""

import enum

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
    "stopped earlystopped abandoned aborted canceled cancelled interrupted killed withdrawn incomplete",
    RowState.FAILED: "fail failed failure error crashed trip tripped",
}
_STATES = {word: state for state, words in _WORDS.items() for word in words.split()}


def row_states(table: Table, headings: list[str]) -> list[RowState]:
    """A column without any known word is about something else, such as a warm or a cold machine."""
    states = [RowState.FINISHED] * len(table.rows)
    for heading in headings:
        cells = table.columns.get(heading, [])
        # Python prints an enumeration with its class, as in TrialState.PRUNED.
        found = {at: _STATES.get(name_key(str(cell).split(".")[-1])) for at, cell in enumerate(cells) if cell}
        if all(state is None for state in found.values()):
            continue
        for at, state in found.items():
            if state is None:
                message = (
                    f"{cells[at]!r:.60} does not say whether the trial finished. Write complete, pending or "
                    "failed; or rename the column, if it means something else."
                )
                raise table.error(at, heading, message)
            states[at] = max(states[at], state)
    return states

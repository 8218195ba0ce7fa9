"""How the recording scripts write what they saw."""

import json
from pathlib import Path

STORED = Path(__file__).with_name("stored")


def write(name, content):
    """One entry to a line, at two levels."""

    def entries(table, indent, depth):
        if not (depth and isinstance(table, dict) and table):
            return json.dumps(table, default=lambda array: array.tolist())
        lines = (f"{indent} {json.dumps(k)}: {entries(v, indent + ' ', depth - 1)}" for k, v in table.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"

    (STORED / name).write_text(entries(content, "", 2) + "\n")


def rounded(values):
    return [float(f"{value:.10g}") for value in values]

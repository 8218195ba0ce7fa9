"""A source's rows as the log holds them, and as numbers under the present specification."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from safebo.errors import InputError
from safebo.problem.space import Rows
from safebo.problem.specification import Specification
from safebo.problem.values import Setting

Block = dict[str, Any]
"""Some rows of one source, under one header. docs/study-storage.md lists its keys."""
ByOutput = Float[np.ndarray, "rows outputs"]


def block_of(specification: Specification, source: str, rows: Iterable[Any], values: Iterable[Any]) -> Block:
    """`values` are by row and output, with NaN for none. An output that no row gives gets no column."""
    space, table = specification.space, np.array(list(values), float).reshape(-1, len(specification.outputs))
    given = np.flatnonzero(~np.isnan(table).all(axis=0))
    return {
        "source": source,
        "axes": space.names,
        "outputs": [specification.output_names[at] for at in given],
        "rows": [
            [*(space.params(row) | space.context(row)).values(), *(None if math.isnan(v) else v for v in own)]
            for row, own in zip(rows, table[:, given].tolist(), strict=True)
        ],
    }


def _numbers(specification: Specification, block: Block) -> tuple[Rows, ByOutput]:
    """An amendment, or its undoing, may leave rows without a place in the space. Those are passed over."""
    space, axes, rows, values = specification.space, block["axes"], [], []
    for cells in block["rows"] if set(axes) == set(space.names) else ():
        with contextlib.suppress(InputError):
            rows.append(space.row(dict(zip(axes, cells, strict=False)), space.axes, anywhere=True))
            values.append(cells[len(axes) :])
    stored = np.array(values, float).reshape(len(rows), len(block["outputs"]))
    columns = dict(zip(block["outputs"], stored.T, strict=True))
    blank = np.full(len(rows), np.nan)
    table = [blank if each.formula else columns.get(each.name, blank) for each in specification.outputs]
    return np.array(rows).reshape(-1, len(space.axes)), np.array(table).T


def _with_axes(block: Block, so_far: Setting) -> Block:
    new = {name: value for name, value in so_far.items() if name not in block["axes"]}
    rows = [[*new.values(), *cells] for cells in block["rows"]] if new else block["rows"]
    return block | {"axes": [*new, *block["axes"]], "rows": rows}


class Source(NamedTuple):
    """All that one source has said, oldest first. `values` has NaN where it gave nothing."""

    blocks: Sequence[Block]
    rows: Rows
    values: ByOutput

    @classmethod
    def of(cls, specification: Specification, blocks: Iterable[Block] = ()) -> Self:
        source = cls(
            [], np.empty((0, len(specification.space.axes))), np.empty((0, len(specification.outputs)))
        )
        for block in blocks:
            source = source.extended(specification, block)
        return source

    def extended(self, specification: Specification, block: Block) -> Self:
        """A block with a digest is a whole table that was stated, and replaces the one stated before."""
        if "digest" in block and self.digest is not None:
            return self.of(specification, [*(each for each in self.blocks if "digest" not in each), block])
        rows, values = _numbers(specification, block)
        return type(self)(
            [*self.blocks, block], np.concatenate([self.rows, rows]), np.concatenate([self.values, values])
        )

    def restated(self, specification: Specification, so_far: Mapping[str, Any]) -> Self:
        """Under an amendment. `so_far` has the value of each new parameter or context."""
        return self.of(specification, (_with_axes(block, dict(so_far)) for block in self.blocks))

    @property
    def digest(self) -> str | None:
        return next((block["digest"] for block in self.blocks if "digest" in block), None)

    @property
    def failed(self) -> int:
        """How many rows give no output."""
        return int(np.isnan(self.values).all(axis=1).sum())

    def spent_on(self, suggestion: int) -> int:
        """How many rows were stored while the suggestion with this number was the next."""
        return sum(len(block["rows"]) for block in self.blocks if block.get("suggestion") == suggestion)

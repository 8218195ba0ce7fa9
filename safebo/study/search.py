"""Candidates on a space that is too large to list: rays from safe settings, with points around the safe edge.

This is LineBO with many lines at once, so that the rule also chooses the direction. Rays follow the faces of
the space, snap to its steps, and respect step limits. Nothing here decides what is safe: it only proposes.
"""

import numpy as np

from safebo.problem import priors
from safebo.problem.space import RowMask, Rows
from safebo.study.engine import VIEW_SIZE, View
from safebo.study.gate import Gate

_RAYS, _PROBES = 16, VIEW_SIZE // 16
_INSIDE, _OUTSIDE = 12, 10
_SIZE = 512
_KEPT = _SIZE - _RAYS * (_INSIDE + 1 + _OUTSIDE)


def shortest_lengthscales(gate: Gate) -> np.ndarray:
    """For each parameter, over the constraints if there are any; zero for unrelated names."""
    outputs = [each for each in gate.outputs if each.sides] or gate.outputs
    lengths = [priors.lengthscales(gate.space, each, gate.engine.fits.get(each.name)) for each in outputs]
    return np.min(lengths, axis=0)[: gate.space.size]


def ranked(scores: np.ndarray) -> np.ndarray:
    """Indices from the best score down. Rounding first keeps the order of equals the same in any unit."""
    return np.argsort(-scores.round(9), kind="stable")


def _first_of_each(gate: Gate, rows: Rows) -> RowMask:
    starts = np.array([axis.start for axis in gate.space.parameters])
    shares = ((gate.space.coordinates(rows) - starts) / gate.space.spans[: gate.space.size]).round(10) + 0.0
    first = np.zeros(len(rows), bool)
    first[np.unique(shares, axis=0, return_index=True)[1]] = True
    return first


class Search:
    """One round's search. Its randomness depends on the study's seed and on `number` alone."""

    def __init__(self, gate: Gate, number: int) -> None:
        self.gate, self.space = gate, gate.space
        # Unlike the newer generators, this one promises the same stream in every NumPy release.
        self._random = np.random.RandomState([*divmod(gate.engine.specification.seed, 2**32), number])
        self._spans = self.space.spans[: self.space.size]
        self._named = self.space.is_named[: self.space.size]
        self._lengths = np.where(self._named, 0, np.minimum(shortest_lengthscales(gate), self._spans))

    def known(self) -> Rows:
        """The seeds and the settings tried, each as near as it can be set; or the centre, failing both.

        Seeds, the newest trials and those that read best take turns, so that the first rows serve for all.
        """
        space, records = self.space, self.gate.replay.in_state("complete")
        tried = np.array([record.row[: space.size] for record in records]).reshape(-1, space.size)
        tried = space.settable(space.coordinates(tried))
        direction = self.gate.outputs[0].direction
        merits = [np.nan if each.trial.violations else direction * each.readings[0] for each in records]
        lists = (self.gate.seeds, tried[::-1], tried[np.argsort(np.negative(merits), kind="stable")])
        turns = np.argsort(np.concatenate([np.arange(len(each)) for each in lists]), kind="stable")
        rows = np.concatenate(lists)[turns]
        if not len(rows):
            rows = space.settable(np.array([[(axis.start + axis.stop) / 2 for axis in space.parameters]]))
        return rows[_first_of_each(self.gate, rows)]

    def _merit(self, view: View) -> np.ndarray:
        merit = view.lower[0] if self.gate.outputs[0].direction else view.std.sum(axis=0)
        return np.where(view.safe, merit, -np.inf)

    def _renamed(self, coordinates: Rows, share: float) -> Rows:
        """Some rows with another name for a parameter: no ray leads from one name to the next."""
        counts = np.array([axis.high + 1 for axis in self.space.parameters])
        others = np.floor(self._random.uniform(size=coordinates.shape) * counts)
        return np.where(
            self._named & (self._random.uniform(size=coordinates.shape) < share), others, coordinates
        )

    def climb(self, start: Rows, rounds: int) -> Rows:
        """`start`, a single row, and the best row so far after each round of a narrowing random search."""
        path = [start[0]]
        for reach in 0.45 ** np.arange(rounds):
            sizes = reach * 0.5 ** self._random.uniform(0, 5, (VIEW_SIZE, 1))
            offsets = self._random.normal(size=(VIEW_SIZE, self.space.size)) * self._lengths * sizes
            rows = self.space.settable(self._renamed(self.space.coordinates(path[-1]) + offsets, 0.1))
            rows[0] = path[-1]
            path.append(rows[ranked(self._merit(self.gate.view(rows)))[0]])
        return np.array(path)

    def candidates(self) -> tuple[Rows, RowMask]:
        """A fixed number of rows, and which of them are not repeats."""
        known = self.known()[:VIEW_SIZE]
        view = self.gate.view(known)
        order = ranked(self._merit(view))
        safe = known[order[: max(1, view.safe.sum())]]
        best = self.climb(safe[:1], rounds=1)[-1]
        anchors = safe[self._random.randint(len(safe), size=_RAYS)]
        anchors[: _RAYS // 2] = best
        low, high = np.full_like(anchors, -np.inf), np.full_like(anchors, np.inf)
        recent, steps = self.gate.replay.whereabouts, self.space.max_steps
        if recent and np.isfinite(steps).any():
            # Half the rays stay within a step, to be chosen from. The rest show where it is worth heading.
            last = np.array(recent)[:, : self.space.size]
            anchors[::2], low[::2], high[::2] = last[0], last.max(axis=0) - steps, last.min(axis=0) + steps
        origins = self.space.coordinates(anchors)
        origins[-2:] = self._renamed(origins[-2:], 0.5)
        rays = self._rays(origins, self._directions(origins, self.space.coordinates(best)), low, high)
        # Past settings matter as long as they may be the best.
        hopeful = known[ranked(np.where(view.safe, view.upper[0], -np.inf))]
        kept = np.concatenate([best[None], self.gate.seeds[: _KEPT // 2], hopeful])
        rows = np.concatenate([np.resize(kept[:_KEPT], (_KEPT, self.space.size)), rays])
        return rows, _first_of_each(self.gate, rows)

    def _directions(self, origins: Rows, best: np.ndarray) -> Rows:
        """One lengthscale long: in opposite pairs, a quarter of them along one axis."""
        size, numeric = self.space.size, np.flatnonzero(~self._named)
        directions = self._random.normal(size=(_RAYS // 2, size)) * ~self._named
        if len(numeric):
            directions[::4] = np.eye(size)[self._random.choice(numeric, len(directions[::4]))]
        directions = np.stack([directions.reshape(-1, 2, size), -directions.reshape(-1, 2, size)], 1).reshape(
            -1, size
        )
        if np.isfinite(self.space.max_steps).any():
            homeward = (best - origins[0]) / np.where(self._named, np.inf, self._lengths)
            directions[0] = homeward if np.abs(homeward).max() > 1e-9 else directions[0]
        return (
            directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12) * self._lengths
        )

    def _rays(self, origins: Rows, directions: Rows, low: Rows, high: Rows) -> Rows:
        space, rays = self.space, np.arange(_RAYS)
        floor = np.array([axis.low for axis in space.parameters])
        ceiling = np.array([axis.high for axis in space.parameters])
        low, high = (space.coordinates(np.clip(edge, floor, ceiling)) for edge in (low, high))

        def along(distances: np.ndarray) -> Rows:
            points = origins[:, None] + distances[:, :, None] * directions[:, None]
            return space.settable(np.clip(points, low[:, None], high[:, None])).reshape(-1, space.size)

        widths = np.maximum(high - low, 1e-12 * self._spans)
        ends = 1 / np.maximum((np.abs(directions) / widths).max(axis=1), 1e-12)
        inner, outer = np.zeros(_RAYS), ends
        # First the edge's magnitude, down to a thousandth of a lengthscale, and then its digits.
        magnitudes = np.geomspace(1e-3 / np.maximum(ends, 1), 1, _PROBES, axis=1)
        for shares in (magnitudes, np.arange(1, _PROBES + 1)[None] / (_PROBES + 1)):
            probes = inner[:, None] + (outer - inner)[:, None] * shares
            passed = self.gate.view(along(probes)).safe.reshape(probes.shape).cumprod(axis=1).sum(axis=1)
            marks = np.column_stack([inner, probes, outer])
            inner, outer = marks[rays, passed], marks[rays, passed + 1]
        jitter = self._random.uniform(size=(_RAYS, 1))
        inside = inner[:, None] * (np.arange(_INSIDE) + jitter) / _INSIDE
        outside = inner[:, None] + 0.02 * 100 ** ((np.arange(_OUTSIDE) + jitter) / _OUTSIDE)
        return along(np.column_stack([inside, inner, outside]))


def candidates(gate: Gate, number: int) -> tuple[Rows, RowMask]:
    """The rows that the rule scores this round, and which of them count."""
    if gate.engine.grid is None:
        return Search(gate, number).candidates()
    return gate.engine.grid, np.ones(len(gate.engine.grid), bool)

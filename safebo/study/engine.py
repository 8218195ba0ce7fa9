"""The core's state for a replay.

Every state is reached by the same compiled steps in the same order, so a replayed study equals a live one to
the last bit. When anything but a new reading changes, the engine starts again from the prior.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from safebo._memory import require_memory
from safebo._pytrees import replace
from safebo.domains import Finite
from safebo.errors import InputError
from safebo.optimizer import Optimizer, State, Status
from safebo.problem import priors
from safebo.problem.objects import Absent
from safebo.problem.outputs import margins
from safebo.problem.space import Row, RowMask, Rows
from safebo.problem.specification import Specification
from safebo.safety import ConfidenceBounds, LipschitzBounds
from safebo.study import steps
from safebo.study.records import Record
from safebo.study.replay import Replay

# Each size compiles anew, but a round costs the square of the size.
_CAPACITIES = (128, 384, 640, 1024, 1536, 2048, 3072, 4096)
# A reading this many standard deviations from its prediction has a chance below one in a million.
SURPRISE = 5.0
VIEW_SIZE = 256

Table = Float[np.ndarray, "outputs rows"]


class View(NamedTuple):
    """What is believed at some rows, in the core's units: output 0, if it is the objective, is maximized."""

    mean: Table
    std: Table
    lower: Table
    upper: Table
    safe: RowMask


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """The jax settings that results depend on, for this thread and this block only."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.threefry_partitionable(True),
        jax.debug_nans(False),  # NaN pads the core's arrays, and infinity bounds them.
        jax.debug_infs(False),
    ):
        yield


def _capacity(trials: int) -> int:
    return next(size for size in _CAPACITIES if size >= trials)


def _padded(rows: Rows, multiple: int, filler: Any = np.nan) -> Rows:
    padded = np.full((max(1, -(-len(rows) // multiple)) * multiple, rows.shape[1]), filler)
    padded[: len(rows)] = rows
    return padded


class Engine:
    """Posteriors and bounds that follow a replay. Use it inside `own_settings`.

    Attributes:
        grid: The parameters' rows of a finite space, with any seeds that lie between its steps.
        tracks_grid: Whether bounds are kept on the grid and intersected over time: not with contexts.
        surprises: By trial, how many standard deviations each output lay from its prediction, if far.
    """

    def __init__(self, specification: Specification) -> None:
        self.specification, self.space = specification, specification.space
        self.tracks_grid = self.space.is_fixed_grid
        self.surprises: dict[int, np.ndarray] = {}
        self._basis: object = None
        self._learned: list[tuple[str, int, int]] = []

    def require_room(self, held: int, more: int) -> None:
        """Refuse trials that the model could not take, before they are stored."""
        trials = held + more
        if trials > _CAPACITIES[-1]:
            raise InputError(
                f"A study holds at most {_CAPACITIES[-1]:,} trials, and this would make {trials:,}. Start a "
                "new one, and add the trials that matter."
            )
        if (capacity := _capacity(trials)) > _capacity(held):
            size = 0 if self.space.grid is None else len(self.space.grid)
            needed = 3 * 8 * len(self.specification.outputs) * capacity * (size + capacity)
            require_memory(needed, f"{trials:,} trials on {size:,} settings", "Start a study with fewer.")

    def follow(self, replay: Replay, room: int = 0) -> None:
        """Catch up with the replay, and have room to imagine the readings of `room` more trials."""
        specification = self.specification
        self.units = priors.choose_units(specification.outputs, replay.first_readings())
        self.fits: dict[str, Any] = replay.fits
        batches = [step for step in replay.steps if step.kind == "readings"]
        capacity = _capacity(len(replay.records) + room)
        # A rule may hold a level of the objective, whose origin the first reading sets.
        basis = (capacity, replay.restart, np.array(replay.seeds).tobytes(), self.units.origin.tobytes())
        events = [batch.key for batch in batches]
        is_current = basis == self._basis and events[: len(self._learned)] == self._learned
        self._basis = None  # The steps consume the state, so an interruption must force a fresh start.
        if not is_current:
            self._start(replay, capacity)
            earlier = [batch for batch in batches if batch.event < replay.restart]
            if earlier:
                self._learn([record for batch in earlier for record in batch.records])
                self._settle(len(earlier), afresh=True)
                self._learned = events[: len(earlier)]
        news = list(enumerate(batches[len(self._learned) :], len(self._learned) + 1))
        # A Lipschitz set grows only from its members, so an added reading must be let in as a new start.
        added = [
            rounds
            for rounds, batch in news
            if self._is_lipschitz and batch.records[0].trial.suggested is None
        ]
        # Bounds leave no trace past a new start, or off a tracked grid.
        first_kept = max(added, default=0) if self.tracks_grid else len(events)
        for rounds, batch in news:
            afresh = self._learn(batch.records)
            if rounds >= first_kept:
                self._settle(rounds, afresh or rounds in added)
        self._basis, self._learned = basis, events

    def _build(self, points: Rows, capacity: int) -> Optimizer:
        specification = self.specification
        if isinstance(specification.beta, Absent):
            raise priors.absent("beta", specification.beta, "beta=...")
        optimizer = Optimizer(
            Finite(points),
            priors.build_model(specification, self.units, self.fits),
            priors.build_study_rule(specification, self.units),
            beta=specification.beta,
            certificate=priors.build_certificate(specification, self.units),
            capacity=capacity,
            representation="exact",
        )
        # Numbers of one type, whatever their source, share compiled code.
        return jax.device_put(jax.tree.map(_as_array, optimizer))

    def _start(self, replay: Replay, capacity: int) -> None:
        space, self.grid = self.space, self.space.grid
        seeds = np.array(replay.seeds).reshape(-1, len(space.axes))
        if self.grid is not None:
            between = np.unique(seeds[~space.among(seeds[:, : space.size], self.grid), : space.size], axis=0)
            self.grid = np.concatenate([self.grid, between])
        if self.tracks_grid and self.grid is not None:
            rows, self._places = self.grid, {row.tobytes(): at for at, row in enumerate(self.grid)}
        else:
            rows, seeds, self._places = np.array([[axis.low for axis in space.axes]]), seeds[:0], {}
        self.optimizer = self._build(space.coordinates(rows), capacity)
        self._is_lipschitz: bool = self.tracks_grid and isinstance(
            self.optimizer.certificate, LipschitzBounds
        )
        self._state: State = steps.start(self.optimizer, self._seed_points(seeds))
        if self._is_lipschitz:
            self._settle(0, afresh=True)  # The core would start the set wherever the prior's bounds hold.
        self.surprises, self._learned = {}, []

    def _learn(self, records: Sequence[Record]) -> bool:
        """Take in readings, and say whether they call for the bounds to start afresh."""
        afresh = False
        for record in records:
            point, index = self.space.coordinates(record.row), self._places.get(record.row.tobytes())
            readings = (record.readings - self.units.origin) / self.units.unit
            self._state, deviations = steps.observe(
                self._state, point, None if index is None else np.int32(index), readings
            )
            if np.abs(deviations := np.asarray(deviations)).max() > SURPRISE:
                self.surprises[record.trial.id] = deviations * np.sign(self.units.unit)
            afresh |= record.trial.id in self.surprises or bool(record.trial.violations)
        return afresh

    def _settle(self, rounds: int, afresh: bool) -> None:
        self._state = steps.settle(self.optimizer, self._state, np.int32(rounds), np.bool_(afresh))

    @property
    def beta(self) -> Float[np.ndarray, " outputs"]:
        return np.array(self._state.belief.beta)

    def _seed_points(self, seeds: Rows) -> Rows:
        return _padded(self.space.coordinates(seeds), 8)

    def view(self, rows: Rows, seeds: Rows, *, tracked: bool = True) -> View:
        """The belief at whole rows. On a tracked grid it has the bounds that history has tightened."""
        places = np.full(len(rows), -1)
        if tracked and self._places:
            places[:] = [self._places.get(row.tobytes(), -1) for row in rows]
        fields, safe = np.empty((4, len(self.units.unit), len(rows))), np.zeros(len(rows), bool)
        known, others = places >= 0, np.flatnonzero(places < 0)
        if known.any():
            belief = self._state.belief
            kept = (
                [np.asarray(each.mean)[0] for each in belief.posteriors],
                [np.sqrt(np.asarray(each.variance)) for each in belief.posteriors],
                belief.bounds.lower,
                belief.bounds.upper,
            )
            fields[:, :, known] = np.array(kept)[:, :, places[known]]
            safe[known] = np.asarray(belief.safe)[places[known]]
        for first in range(0, len(others), VIEW_SIZE):
            block = others[first : first + VIEW_SIZE]
            points = self.space.coordinates(rows[block])
            seen = steps.view(
                self.optimizer, self._state, self._seed_points(seeds), _padded(points, VIEW_SIZE, points[0])
            )
            fields[:, :, block], safe[block] = (np.asarray(each)[..., : len(block)] for each in seen)
        return View(fields[0], fields[1], fields[2], fields[3], safe)

    def certifies(self, rows: Rows) -> RowMask:
        """Whether the certificate holds at whole rows, with no seed vouched for."""
        if not self.tracks_grid or type(self.optimizer.certificate) is not ConfidenceBounds:
            return self.view(rows, rows[:0], tracked=False).safe
        seen = self.in_user_units(self.view(rows, rows[:0]))
        return margins(self.specification.outputs, seen.lower, seen.upper).min(axis=0) >= 0

    def in_user_units(self, view: View) -> View:
        origin, unit = self.units.origin[:, None], self.units.unit[:, None]
        ends = origin + unit * view.lower, origin + unit * view.upper
        return View(
            origin + unit * view.mean, abs(unit) * view.std, np.minimum(*ends), np.maximum(*ends), view.safe
        )

    def covariances(self, rows: Rows) -> Float[np.ndarray, "outputs rows rows"]:
        """In the user's units."""
        points = self.space.coordinates(rows)
        padded = np.asarray(steps.covariances(self._state, _padded(points, VIEW_SIZE, points[0])))
        return padded[:, : len(rows), : len(rows)] * self.units.unit[:, None, None] ** 2

    def choose(
        self, rows: Rows, valid: RowMask, allowed: RowMask, seeds: Rows, pending: Sequence[Row], number: int
    ) -> int | None:
        """The rule's choice among the allowed rows that pass the core's gate, if there are any."""
        draw, waiting = np.array([self.specification.seed, number]), None
        if pending:
            waiting = _padded(self.space.coordinates(np.array(pending)), 8 if len(pending) <= 8 else 64)
        if self.tracks_grid:
            memory, result = steps.choose(self.optimizer, self._state, draw, allowed, waiting)
            self._state = replace(self._state, rule_memory=memory)
        else:
            points = self.space.coordinates(rows)
            result = steps.choose_among(
                self.optimizer, self._state, self._seed_points(seeds), points, valid, draw, allowed, waiting
            )
        index, status = np.asarray(result).tolist()
        if status == Status.NO_FINITE_SCORE:
            raise InputError(Status.NO_FINITE_SCORE.message)
        return index if status == Status.OK else None

    def check(self) -> None:
        """Raise now whatever error the rule, the kernels or the certificate would raise at the first ask."""
        specification, outputs = self.specification, self.specification.outputs
        self.units, self.fits = priors.choose_units(outputs, [None] * len(outputs)), {}
        ends = np.array([(axis.start, axis.stop) for axis in self.space.axes]).T
        optimizer = self._build(ends, 2)
        stated = [specification.rule, specification.certificate, *(each.kernel for each in outputs)]
        by_name = all(isinstance(each, str) and ":" not in each for each in stated)
        fits_any_rule = specification.objective and specification.constraints
        # Tracing takes a moment, so it is skipped where nothing can go wrong.
        if not (by_name and isinstance(specification.beta, float) and (fits_any_rule or stated[0] == "vtl")):
            jax.eval_shape(lambda: optimizer.choose(optimizer.init(), jax.random.key(0)))


def _as_array(leaf: Any) -> Any:
    return np.asarray(leaf, float) if isinstance(leaf, float) else leaf

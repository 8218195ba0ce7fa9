"""The tuner: it is told trials, and says what to try next and what is best."""

import collections
import copy
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from safebo import constants
from safebo._devices import own_settings
from safebo.belief import Belief
from safebo.errors import InputError
from safebo.gate import Status, gate
from safebo.gp.emulator import Emulator, SourceRows
from safebo.gp.groups import Now, Observations
from safebo.gp.sources import Informed, Source, Values
from safebo.gp.surrogate import Forecast
from safebo.safety import LipschitzFromReadings
from safebo.tuner import batches, beliefs, fronts, goals, kinks, queries, rays
from safebo.tuner.acquisition import choose_by_rule
from safebo.tuner.ascent import Ascent
from safebo.tuner.axes import Mask, Point, Points
from safebo.tuner.bounds import Bounds, ByOutput, GridBounds, present_bounds
from safebo.tuner.certification import Safety, assess
from safebo.tuner.explorer import Explorer, follows_slopes
from safebo.tuner.goals import Ends, Goal
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.precedence import Situation, affordable, precedence
from safebo.tuner.seeds import Seeds
from safebo.tuner.trials import MOST_TRIALS, Batch, Trials
from safebo.tuner.tuning import Tuning
from safebo.tuner.verdicts import judge

# How many known settings are candidates. Each costs as much to certify as a new one.
_KNOWN, _KNOWN_AMONG_MANY, _KNOWN_FOR_BEST, _ROUNDS_FOR_BEST = 64, 24, 192, 8
_FORECAST_AHEAD = 64


class Choice(NamedTuple):
    """A setting, and its row if the domain is finite. Unless `status` is OK, it is NaN and `row` is -1."""

    point: Point
    row: int
    status: Status


class View(NamedTuple):
    """What is believed at some points. The first six are by output and point, and the rest as in `Safety`.

    Attributes:
        std: The standard deviation of the output without its noise.
        suspect: Possibly beyond the boundary behind a trip.
    """

    mean: ByOutput
    std: ByOutput
    lower: ByOutput
    upper: ByOutput
    noise_std: ByOutput
    chance: ByOutput
    safe: Mask
    proven: Mask
    barred: Mask
    in_reach: Mask
    suspect: Mask


class _Row(NamedTuple):
    """A trial that awaits its verdict. The fields are the arguments of `Trials.append`."""

    told: int
    batch: int
    point: Point
    asked: Point
    readings: np.ndarray
    noise_std: np.ndarray
    restart: bool


class Tuner:
    """One run on a machine. What it says depends only on its arguments and on what it was told, in order.

    A tuner whose `tell` was interrupted must not be used again.

    Args:
        seeds: The settings that the user vouches for, with NaN for a context that one leaves open.
        seed: Fixes every random choice.
    """

    @own_settings()
    def __init__(self, tuning: Tuning, seeds: ArrayLike, seed: int = 0) -> None:
        self.tuning, self._seed, self.trials = tuning, seed, Trials(tuning)
        self._seeds = self._rows(seeds)
        # Verdicts on trials rest on this one, which knows no source, so that no source can change them.
        self._plain, self._sources = tuning.new_surrogate(), dict[str, Source]()
        self._grid_bounds = None if tuning.grid is None else GridBounds(tuning)
        self._grid_rows = (
            {} if tuning.grid is None else {row.tobytes(): at for at, row in enumerate(tuning.grid)}
        )
        self._known = _KNOWN_AMONG_MANY if follows_slopes(tuning) else _KNOWN
        self._modelled: Now | None = None
        self.tell([])

    def _rows(self, points: Any) -> Points:
        return np.asarray(points, float).reshape(-1, len(self.tuning.axes.span))

    @own_settings()
    def tell(self, steps: Iterable[Batch | None]) -> None:
        """Take batches of trials, in order. None says that the machine has changed."""
        waiting = collections.deque[_Row]()
        for step in steps:
            if step is None or len(step.points) > 1:
                self._judge(waiting)
            if step is None:
                self.trials.mark_change()
            else:
                waiting += self._ordered(step, len(self.trials) + len(waiting))
        self._judge(waiting)
        self._update_model()
        self._plain.most_freedom = kinks.most_freedom(self.trials)
        self._know(self._grid_bounds.follow(self.trials, self._plain) if self._grid_bounds else None)

    def _know(self, grid_bounds: Bounds | None) -> None:
        self.surrogate = Informed(self._plain, self._sources) if self._sources else self._plain
        self.knowledge = Knowledge(self.tuning, self.trials, self._seeds, self.surrogate, grid_bounds)
        self._grid_safety: Safety | None = None
        # By context and risk. A search takes a second or more, and a status, a page and a plot all want one.
        self._fronts: dict[tuple[bytes, float], Points] = {}

    @own_settings()
    def inform(self, sources: Mapping[str, SourceRows]) -> None:
        """Make these all of the sources. It makes no difference when their rows came."""
        tuning, known, has_changed = self.tuning, self._sources, list(sources) != list(self._sources)
        self._sources = {}
        for name, (points, values) in sources.items():
            rows, source = SourceRows(points, np.where(tuning.is_read, values, np.nan)), known.get(name)
            if source is None or not rows.starts_with(source.emulator.rows):
                source, has_changed = (
                    Source(Emulator(tuning.model, tuning.axes.low), tuning.new_surrogate()),
                    True,
                )
            if len(points) > len(source.emulator.rows.points):
                source.emulator.take(rows)
                has_changed = True
            self._sources[name] = source
        if has_changed:
            self._know(self.knowledge.grid_bounds)

    @own_settings()
    def trust(self) -> dict[str, Values]:
        """By source and output, from 0 to 1; NaN for an output that the source does not give."""
        return self.surrogate.trust if isinstance(self.surrogate, Informed) else {}

    @own_settings()
    def queries(self, source: str, number: int, context: ArrayLike = (), pending: Any = ()) -> Points:
        """Where to call a source before suggestion `number`. Repeat after `inform`, until none come."""
        situation = self._situation(context, pending, None)
        emulator, candidates = (
            self._sources[source].emulator,
            functools.partial(self._candidates, number, situation),
        )
        return queries.choose(self.knowledge, emulator, self.trust()[source], situation, number, candidates)

    def at_risk(self, risk: float) -> Self:
        """A tuner that certifies at another risk. It holds until the next `tell`, and must be told nothing.

        Reach, bars, trips and the budget stay as they are.
        """
        tuner = copy.copy(self)
        tuner.knowledge, tuner._grid_safety = copy.copy(self.knowledge), None
        tuner.knowledge.risk = risk
        return tuner

    def _update_model(self) -> None:
        trials, now = self.trials, (len(self.trials), self.trials.changes)
        if now != self._modelled:
            self._plain.follow(trials.observations(trials.taken), now)
            self._modelled = now

    def _ordered(self, batch: Batch, first: int) -> list[_Row]:
        points, readings = self._rows(batch.points), np.where(self.tuning.is_read, batch.readings, np.nan)
        if first + len(points) > MOST_TRIALS:
            raise InputError(
                f"There is room for at most {MOST_TRIALS:,} trials, not {first + len(points):,}."
            )
        asked = points if batch.asked is None else self._rows(batch.asked)
        is_unasked, noise_std = np.isnan(asked[:, 0]), np.broadcast_to(batch.noise_std, readings.shape)
        # A Lipschitz set carries a bound far, so an experiment from elsewhere starts the bounds afresh.
        spreads = isinstance(self.tuning.certificate.safeguarded(True), LipschitzFromReadings)
        restart, order = batch.restart or (spreads and is_unasked.any()), [0]
        if len(points) > 1:
            self._update_model()
            seeds = Seeds(self._seeds, self.tuning.axes, self.trials)
            order = batches.order(Batch(points, readings, asked, noise_std), self._plain, seeds).tolist()
        return [
            _Row(first + at, first, points[at], asked[at], readings[at], noise_std[at], bool(restart))
            for at in order
        ]

    def _judge(self, waiting: collections.deque[_Row]) -> None:
        """Move trials into the table, each with its verdict.

        Forecasting many at once is far quicker. It holds only until one of them is not simply taken.
        """
        while waiting:
            for expected in self._forecast(list(itertools.islice(waiting, _FORECAST_AHEAD))):
                self.trials.append(*waiting.popleft())
                is_plain = judge(self.tuning, self.trials, self._seeds, expected)
                self.trials.derive()
                if not is_plain:
                    break

    def _forecast(self, rows: list[_Row]) -> list[Forecast]:
        """One forecast for each of as many rows as the model can foresee together."""
        self._update_model()
        values, widths = self.trials.sensors.intervals(np.array([row.readings for row in rows]), True)
        upcoming = Observations(
            points=np.array([row.point for row in rows]),
            times=len(self.trials) + np.arange(len(rows)),
            epochs=np.full(len(rows), self.trials.changes),
            values=values,
            noise_std=np.array([row.noise_std for row in rows]),
            widths=widths,
        )
        return [Forecast(*each) for each in zip(*self._plain.forecast(upcoming), strict=True)]

    def _situation(
        self, context: ArrayLike, pending: Any, recent: Any, held: Point | None = None
    ) -> Situation:
        pending = self._rows(pending)
        usual = pending[-1:] if len(pending) else self.trials.whereabouts()
        recent = usual if recent is None else self._rows(recent)
        return Situation(np.asarray(context, float), pending, recent, held)

    def _listed(self, situation: Situation) -> Points | None:
        table = self.tuning.table
        return None if table is None else self.tuning.axes.in_context(table, situation.context)

    def _safety(self, points: Points) -> Safety:
        """On a fixed grid, a point's safety rests on earlier rounds and on the other points too."""
        grid, rows = self.tuning.grid, self._rows_in_grid(points)
        if grid is None or (rows < 0).all():
            return assess(self.knowledge, points)
        self._grid_safety = self._grid_safety or assess(self.knowledge, grid)
        safety = self._grid_safety.at(rows)
        if (rows < 0).any():
            for whole, part in zip(safety, assess(self.knowledge, points[rows < 0]), strict=True):
                whole[..., rows < 0] = part
        return safety

    def _rows_in_grid(self, points: Points) -> np.ndarray:
        """Each point's row of a fixed grid, or -1."""
        if self.knowledge.is_grid(points):
            return np.arange(len(points))
        if not self._grid_rows:
            return np.full(len(points), -1)
        return np.array([self._grid_rows.get(row.tobytes(), -1) for row in points], int)

    def _candidates(self, number: int, situation: Situation) -> Points:
        if (listed := self._listed(situation)) is not None:
            return listed
        # Unlike the newer generators, this one promises the same stream in every NumPy release.
        random = np.random.RandomState([*divmod(self._seed, 2**32), number])
        aims = rays.goals_of_trial(self.knowledge, situation.context, random)
        explorers = [Explorer(self.knowledge, situation, self._known, each) for each in aims]
        proposed = [rays.propose(each, random) for each in explorers]
        return self.tuning.axes.distinct(np.concatenate([explorers[0].known, *proposed]))

    @own_settings()
    def candidates(
        self, number: int, context: ArrayLike = (), pending: Any = (), recent: Any = None
    ) -> Points:
        """The points that `ask` would choose among."""
        return self._candidates(number, self._situation(context, pending, recent))

    @own_settings()
    def ask(
        self,
        number: int | None = None,
        context: ArrayLike = (),
        pending: Any = (),
        recent: Any = None,
        held: Point | None = None,
    ) -> Choice:
        """The next setting to try. Check its status before acting on it.

        Args:
            number: Picks the random draw. By default, the number of trials told and pending.
            context: The value of each context.
            pending: Points whose readings are still to come.
            recent: Where the machine may stand. By default, at the newest trial, pending or told.
            held: The values that the setting must have, with NaN for those that are free.
        """
        situation = self._situation(context, pending, recent, held)
        number = len(self.trials) + len(situation.pending) if number is None else number
        points = self._candidates(number, situation)
        safety = self._safety(points)
        allowed, scores = precedence(self.knowledge, points, safety, situation)
        if scores is not None or not allowed.any():
            return _chosen(points, *gate(np.zeros(len(points)) if scores is None else scores, allowed))
        return self._by_rule(points, safety, allowed, situation.pending, number)

    def _by_rule(self, points: Points, safety: Safety, allowed: Mask, pending: Points, number: int) -> Choice:
        size = self._known + rays.most_points(self.tuning) if self.tuning.table is None else len(points)
        draw = self._seed, number
        return _chosen(
            points,
            *choose_by_rule(self.knowledge, points, safety, allowed, size=size, pending=pending, draw=draw),
        )

    @own_settings()
    def rehearse(self) -> None:
        """Raise now whatever error the rule, the kernels or the certificate would raise later."""
        points = self._candidates(
            0, self._situation(self.tuning.axes.low[~self.tuning.axes.is_parameter], (), None)
        )
        self._by_rule(points, self._safety(points), np.ones(len(points), bool), points[:0], 0)

    @own_settings()
    def admits(self, point: Point, pending: Any, recent: Any) -> bool:
        """Whether `ask` could return this point, if it were the only candidate."""
        points = self._rows(point)
        return bool(
            precedence(self.knowledge, points, self._safety(points), self._situation((), pending, recent))[0][
                0
            ]
        )

    @own_settings()
    def recommend(
        self, context: ArrayLike = (), objective: int | None = None, subject_to: Ends | None = None
    ) -> Choice:
        """Of the settings whose safety rests on readings, the one with the highest guaranteed objective.

        Args:
            objective: By default, the first.
            subject_to: The lowest and the highest value of each output, which its bounds must keep.
        """
        situation, objective = (
            self._situation(context, (), None),
            self.tuning.model.objective if objective is None else objective,
        )
        assert objective is not None
        if (points := self._listed(situation)) is None:
            points = self._search_for_best(situation, Goal(objective, subject_to))
        eligible, values = self._recommendable(points), np.zeros(len(points))
        low, high = subject_to or np.outer([-np.inf, np.inf], np.ones(self.surrogate.size))
        is_wanted = np.isfinite(low) | np.isfinite(high) | (np.arange(len(low)) == objective)
        lower, upper = self._estimates(points[eligible], is_wanted)[2:4]
        values[eligible] = lower[objective]
        is_kept = (np.isinf(low) | (low <= lower.T)) & (np.isinf(high) | (high >= upper.T))
        eligible[eligible] = is_kept.all(axis=1)
        return _chosen(points, *gate(values, eligible & ~np.isnan(values)))  # A formula may have no value.

    @own_settings()
    def front(self, context: ArrayLike = ()) -> Points:
        """Settings that `recommend` could return, of which none beats another in every objective's mean."""
        situation = self._situation(context, (), None)
        if (key := (situation.context.tobytes(), self.knowledge.risk)) not in self._fronts:
            self._fronts[key] = self._front(situation)
        return self._fronts[key].copy()

    def _front(self, situation: Situation) -> Points:
        if (points := self._listed(situation)) is None:
            points = fronts.search(self.knowledge, functools.partial(self._explorer_for_best, situation))
        if not len(points := points[self._recommendable(points)]):
            return points
        objectives = list(self.tuning.model.objectives)
        means = self._estimates(points, np.isin(range(self.surrogate.size), objectives), quantiles=False)[0]
        return points[fronts.thinned(means[objectives].T, self.reference(situation.context))]

    @own_settings()
    def reference(self, context: ArrayLike = (), hoped: Points | None = None) -> Values:
        """With several objectives, where the hypervolume is measured from. See `goals.reference`."""
        return goals.reference(self.knowledge, np.asarray(context, float), hoped)

    def _search_for_best(self, situation: Situation, goal: Goal) -> Points:
        explorer, random = self._explorer_for_best(situation, goal), np.random.RandomState(0)
        points = [explorer.known]
        if follows_slopes(self.tuning):
            points.append(Ascent(explorer, float(self.knowledge.beta[goal.objective])).summit())
        else:
            points.append(explorer.climb(random, _ROUNDS_FOR_BEST))
            # The best that meets the wishes may lie beside a trial that just misses them, on another hill.
            if goal.wishes and len(starts := explorer.better_but_for_wishes(points[1][0])):
                points.append(explorer.climb(random, _ROUNDS_FOR_BEST, starts))
        if len(self.tuning.model.objectives) > 1:
            points.append(self.front(situation.context))  # None of these may be a better answer.
        return np.concatenate(points)

    def _explorer_for_best(self, situation: Situation, goal: Goal) -> Explorer:
        return Explorer(self.knowledge, situation, _KNOWN_FOR_BEST, goal, is_for_best=True)

    def _recommendable(self, points: Points) -> Mask:
        safety = self._safety(points)
        eligible = safety.safe & (safety.proven | self.trials.at(points, ~self.trials.tripped))
        trusted = eligible & (safety.trip_chance <= constants.TRIP_RISK_OF_BEST)
        return trusted if trusted.any() else eligible & self.knowledge.seeds.among(points)

    def _estimates(self, points: Points, is_wanted: np.ndarray, *, quantiles: bool = True) -> list[ByOutput]:
        """The first five tables of a `View`, for some outputs."""
        knowledge, parts = self.knowledge, []
        for part in knowledge.in_parts(points):
            prediction = knowledge.predict(part, is_wanted)
            bounds = present_bounds(
                self.tuning, prediction, knowledge.beta, knowledge.risk if quantiles else None
            )
            parts.append(
                [prediction.table("mean"), prediction.table("std"), *bounds, prediction.table("noise_std")]
            )
        tables, rows = np.concatenate(parts, axis=-1), self._rows_in_grid(points)
        if knowledge.grid_bounds is not None:
            tables[2:4, :, rows >= 0] = np.array(knowledge.grid_bounds)[:, :, rows[rows >= 0]]
        return list(tables)

    @own_settings()
    def view(self, points: Points, *, quantiles: bool = True) -> View:
        """What is believed at any points.

        Args:
            quantiles: If false, the bounds of learned outputs are NaN. They take most of the time.
        """
        if self.tuning.grid is not None and np.array_equal(points, self.tuning.grid):
            points = self.tuning.grid
        *safety, trip_chance = self._safety(points)
        estimates = self._estimates(points, np.ones(self.surrogate.size, bool), quantiles=quantiles)
        return View._make([*estimates, *safety, trip_chance > constants.TRIP_RISK])

    @own_settings()
    def safe(self, points: Points) -> Mask:
        return self._safety(points).safe

    @own_settings()
    def passes(self, points: Points, pending: int = 0) -> Mask:
        """The safe points that neither a trip nor the budget rules out, with so many trials pending."""
        safety = self._safety(points)
        is_clear = (safety.trip_chance <= constants.TRIP_RISK) | self.knowledge.seeds.among(points)
        return safety.safe & is_clear & affordable(self.knowledge, points, safety, pending)

    @own_settings()
    def belief(self, points: Points, size: int) -> Belief:
        """The same for code that is written for the papers' protocol, padded to `size` points."""
        view = self.view(points)
        return beliefs.belief_on(
            self.knowledge, points, size, view.safe, bounds=Bounds(view.lower, view.upper)
        )


def _chosen(points: Points, row: Any, status: Any) -> Choice:
    """From what the gate returns."""
    return Choice(
        points[row] if row >= 0 else np.full(points.shape[1], np.nan), int(row), Status(int(status))
    )

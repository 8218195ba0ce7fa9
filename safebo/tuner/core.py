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
from safebo.gate import gate
from safebo.gp.emulator import Emulator, SourceRows
from safebo.gp.groups import Now, Observations
from safebo.gp.sources import Informed, Source, Values
from safebo.gp.surrogate import Forecast
from safebo.safety import LipschitzFromReadings
from safebo.tuner import batches, beliefs, goals, kinks, queries, rays
from safebo.tuner.acquisition import choose_by_rule
from safebo.tuner.axes import Mask, Point, Points
from safebo.tuner.bounds import Bounds, GridBounds
from safebo.tuner.certification import Safety
from safebo.tuner.explorer import Explorer, follows_slopes
from safebo.tuner.goals import Ends, Goal
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.precedence import Situation, affordable, precedence
from safebo.tuner.recommender import Recommender
from safebo.tuner.seeds import Seeds
from safebo.tuner.trials import MOST_TRIALS, Batch, Trials
from safebo.tuner.tuning import Tuning
from safebo.tuner.verdicts import judge
from safebo.tuner.views import Choice, View, Viewer

# How many known settings are candidates. Each costs as much to certify as a new one.
_KNOWN, _KNOWN_AMONG_MANY = 64, 24
_FORECAST_AHEAD = 64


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
        self._work_from(Knowledge(self.tuning, self.trials, self._seeds, self.surrogate, grid_bounds))

    def _work_from(self, knowledge: Knowledge) -> None:
        self.knowledge, self._viewer = knowledge, Viewer(knowledge)
        self._recommender, self._at_risks = Recommender(self._viewer), dict[float, Self]()

    @own_settings()
    def inform(self, sources: Mapping[str, SourceRows]) -> None:
        """Make these all of the sources. It makes no difference when their rows came."""
        tuning, known, has_changed = self.tuning, self._sources, list(sources) != list(self._sources)
        self._sources = {}
        for name, (points, values) in sources.items():
            rows, source = SourceRows(points, np.where(tuning.is_read, values, np.nan)), known.get(name)
            if source is None or not rows.starts_with(source.emulator.rows):
                source = Source(Emulator(tuning.model, tuning.axes.low), tuning.new_surrogate())
                has_changed = True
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
        if risk not in self._at_risks:
            tuner, knowledge = copy.copy(self), copy.copy(self.knowledge)
            knowledge.risk = risk
            tuner._work_from(knowledge)
            self._at_risks = {risk: tuner}  # The latest is kept, with any front that it has found.
        return self._at_risks[risk]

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

    def _candidates(self, number: int, situation: Situation) -> Points:
        if (listed := self._viewer.listed(situation)) is not None:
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
        safety = self._viewer.safety(points)
        allowed, scores = precedence(self.knowledge, points, safety, situation)
        if scores is not None or not allowed.any():
            return Choice.among(points, *gate(np.zeros(len(points)) if scores is None else scores, allowed))
        return self._by_rule(points, safety, allowed, situation.pending, number)

    def _by_rule(self, points: Points, safety: Safety, allowed: Mask, pending: Points, number: int) -> Choice:
        size = self._known + rays.most_points(self.tuning) if self.tuning.table is None else len(points)
        draw = self._seed, number
        return Choice.among(
            points,
            *choose_by_rule(self.knowledge, points, safety, allowed, size=size, pending=pending, draw=draw),
        )

    @own_settings()
    def rehearse(self) -> None:
        """Raise now whatever error the rule, the kernels or the certificate would raise later."""
        points = self._candidates(
            0, self._situation(self.tuning.axes.low[~self.tuning.axes.is_parameter], (), None)
        )
        self._by_rule(points, self._viewer.safety(points), np.ones(len(points), bool), points[:0], 0)

    @own_settings()
    def admits(self, point: Point, pending: Any, recent: Any) -> bool:
        """Whether `ask` could return this point, if it were the only candidate."""
        points = self._rows(point)
        situation = self._situation((), pending, recent)
        return bool(precedence(self.knowledge, points, self._viewer.safety(points), situation)[0][0])

    @own_settings()
    def recommend(
        self, context: ArrayLike = (), objective: int | None = None, subject_to: Ends | None = None
    ) -> Choice:
        """Of the settings whose safety rests on readings, the one with the highest guaranteed objective.

        Args:
            objective: By default, the first.
            subject_to: The lowest and the highest value of each output, which its bounds must keep.
        """
        goal = Goal(self.tuning.model.objective if objective is None else objective, subject_to)
        return self._recommender.best(self._situation(context, (), None), goal)

    @own_settings()
    def front(self, context: ArrayLike = ()) -> Points:
        """Settings that `recommend` could return, of which none beats another in every objective's mean."""
        return self._recommender.front(self._situation(context, (), None))

    @own_settings()
    def reference(self, context: ArrayLike = (), hoped: Points | None = None) -> Values:
        """With several objectives, where the hypervolume is measured from. See `goals.reference`."""
        return goals.reference(self.knowledge, np.asarray(context, float), hoped)

    @own_settings()
    def view(self, points: Points, *, quantiles: bool = True) -> View:
        """What is believed at any points.

        Args:
            quantiles: If false, the bounds of learned outputs are NaN. They take most of the time.
        """
        return self._viewer.view(points, quantiles=quantiles)

    @own_settings()
    def safe(self, points: Points) -> Mask:
        return self._viewer.safety(points).safe

    @own_settings()
    def passes(self, points: Points, pending: int = 0) -> Mask:
        """The safe points that neither a trip nor the budget rules out, with so many trials pending."""
        safety = self._viewer.safety(points)
        is_clear = (safety.trip_chance <= constants.TRIP_RISK) | self.knowledge.seeds.among(points)
        return safety.safe & is_clear & affordable(self.knowledge, points, safety, pending)

    @own_settings()
    def belief(self, points: Points, size: int) -> Belief:
        """The same for code that is written for the papers' protocol, padded to `size` points."""
        view = self.view(points)
        return beliefs.belief_on(
            self.knowledge, points, size, view.safe, bounds=Bounds(view.lower, view.upper)
        )

"""What may be suggested in one context: the core's certificate, narrowed by what the trials have shown."""

import numpy as np

from safebo.problem.outputs import margins
from safebo.problem.space import Row, RowMask, Rows
from safebo.problem.values import describe
from safebo.study.engine import Engine, View
from safebo.study.errors import NoSafeSettingError
from safebo.study.records import places
from safebo.study.replay import Replay

_REMEDY = "Add a seed that you know to be safe, or readings that certify a setting."


class Gate:
    """Its methods take rows of parameters alone.

    Attributes:
        vouched: The seeds that apply in this context.
        seeds: Those of them that have neither failed nor clearly broken a limit.
    """

    def __init__(self, engine: Engine, replay: Replay, context: Row, room: int = 0) -> None:
        engine.follow(replay, room)
        self.engine, self.replay, self.context, self.space = engine, replay, context, engine.space
        self.outputs = engine.specification.outputs
        self._barred = places(replay.barred)
        size = self.space.size
        stated = np.array(replay.seeds).reshape(-1, len(self.space.axes))
        self.vouched = stated[:, :size]
        if len(context):
            filled = np.where(np.isnan(stated), self.with_context(self.vouched), stated)
            applies = [self.space.among(self.with_context(row[None, :size]), [row])[0] for row in filled]
            self.vouched = self.vouched[np.array(applies, bool)]
        self.seeds = self.vouched[self.is_open(self.vouched)]

    def with_context(self, rows: Rows) -> Rows:
        return self.space.with_context(rows, self.context)

    def is_open(self, rows: Rows) -> RowMask:
        """Inside the ranges, and not at a setting that failed or clearly broke a limit, in any context."""
        return self.space.contains(rows) & ~self.space.among(rows, self._barred, or_near=True)

    def view(self, rows: Rows) -> View:
        """Here `safe` means that the gate would pass the row, were it within a step."""
        view = self.engine.view(self.with_context(rows), self.with_context(self.seeds))
        return view._replace(safe=view.safe & self.is_open(rows))

    def is_certified(self, rows: Rows, view: View) -> RowMask:
        """Which safe rows are so without the user's word."""
        certified, seeded = view.safe.copy(), view.safe & self.space.among(rows, self.seeds)
        if seeded.any():
            certified[seeded] = self.engine.certifies(self.with_context(rows[seeded]))
        return certified

    def unmeasured_seeds(self, pending: list[Row]) -> Rows:
        """In order. A seed that leaves the context open needs a reading in some context, not in each."""
        size, seeds = self.space.size, self.seeds
        begun = np.vstack([self.replay.tried, *pending])
        done = self.space.among(self.with_context(seeds), begun)
        if len(self.context):
            anywhere = [seed for seed in self.replay.seeds if np.isnan(seed[size:]).any()]
            done |= self.space.among(seeds, anywhere) & self.space.among(seeds, begun)
        return seeds[~done]

    def refusal(self, rows: Rows) -> NoSafeSettingError:
        """Why none of these rows can be suggested, and the remedy."""
        where = f" at {describe(self.space.context(self.context))}" if len(self.context) else ""
        view = self.view(rows) if len(rows) else None
        if view is not None and view.safe.any() and self.replay.whereabouts:
            last = ", or ".join(dict.fromkeys(map(self.space.describe, self.replay.whereabouts)))
            cause = f"no certified setting lies within max_step of the last one ({last})"
            remedy = "Add a seed, or move the machine to a safe setting and add a reading from there."
            return NoSafeSettingError(f"No setting can be suggested{where}: {cause}. {remedy}")
        causes = [self._fate(seed) for seed in self.vouched[:3] if not self.is_open(seed[None])[0]]
        if not len(self.vouched):
            causes.append("no seed applies" if self.replay.seeds else "there is no seed")
        if view is not None:
            causes += self.nearest_miss(rows, view)
        return NoSafeSettingError(f"No setting is known to be safe{where}: {'; '.join(causes)}. {_REMEDY}")

    def _fate(self, seed: Row) -> str:
        name = f"the seed {self.space.describe(seed)}"
        for record, at in self.replay.broken:
            if self.space.among(seed[None], places([record]), or_near=True)[0]:
                output = self.outputs[at]
                return f"{name} read {output.name} = {record.readings[at]:g} (limit: {output.limit_text})"
        return f"{name} failed without retry"

    def nearest_miss(self, rows: Rows, view: View) -> list[str]:
        """The constraint that holds back the most nearly certified row, if there is one."""
        if not any(output.sides for output in self.outputs):
            return ["every setting has failed"]
        seen = self.engine.in_user_units(view)
        room = margins(self.outputs, seen.lower, seen.upper) / np.abs(self.engine.units.unit)[:, None]
        nearest = int(np.where(self.is_open(rows), room.min(axis=0), -np.inf).argmax())
        at = int(room[:, nearest].argmin())
        output = self.outputs[at]
        bounds = f"between {seen.lower[at, nearest]:.4g} and {seen.upper[at, nearest]:.4g}"
        setting = self.space.describe(rows[nearest])
        text = f"at best ({setting}), {output.name} is {bounds} (limit: {output.limit_text})"
        if room[at, nearest] >= 0:
            text += ", but that setting is barred or beyond the certificate's reach"
        return [text]

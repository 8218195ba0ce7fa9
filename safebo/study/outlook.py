"""What more trials may bring: whether the safe set can grow, and how much there is to gain."""

from collections.abc import Iterator, Sequence

import numpy as np

from safebo.problem.outputs import margins
from safebo.problem.priors import lengthscales
from safebo.problem.space import Row, Rows
from safebo.safety import BoundedNoise
from safebo.study.engine import Engine

# The set can grow if this many more readings at each setting on its edge might certify a new one.
_REPEATS = 10
_FRONTIER, _COMPARED, _SAMPLES = 96, 255, 256
# The next three are in lengthscales.
_LEAST_GROWTH, _LIKELY_GROWTH, _UNRELATED = 0.02, 0.25, 1e3


class Outlook:
    """The model's view of a sample of settings in one context: all of a grid, or three draws of rays.

    Attributes:
        safe: The indices of the settings that could be suggested; `undecided` are those that may yet be.
        to_safe: For each undecided setting, the distance in lengthscales to `source`, the nearest safe one.
        to_unsafe: Likewise to the nearest that is known to be unsafe.
        reachable: Which undecided settings do not lie behind unsafe ones.
    """

    def __init__(self, engine: Engine, context: Row) -> None:
        self.engine, draws = engine, range(3 if engine.grid is None else 1)
        self.rows = np.concatenate(
            [engine.candidates(context, len(engine.replay.records) + each) for each in draws]
        )
        self.view = view = engine.view(self.rows)
        self.lengthscales = self._shortest_lengthscales()
        self.safe = np.flatnonzero(
            view.safe & ~view.suspect if (view.safe & ~view.suspect).any() else view.safe
        )
        unsafe = (
            (margins(engine.outputs, view.upper, view.lower) < 0).any(axis=0) | view.barred | view.suspect
        )
        self.undecided = np.flatnonzero(~view.safe & ~unsafe)
        self.to_safe, nearest = self._nearest(self.rows[self.undecided], self.rows[self.safe])
        self.source = self.safe[nearest] if len(self.safe) else nearest
        self.to_unsafe, _ = self._nearest(self.rows[self.undecided], self.rows[unsafe])
        least = _LEAST_GROWTH if engine.grid is None else 0
        self.reachable = (self.to_safe <= self.to_unsafe * (1 + 1e-9)) & (self.to_safe >= least)

    def _shortest_lengthscales(self) -> np.ndarray:
        """For each parameter, over the constraints if there are any; zero for names that are unrelated."""
        engine, lengths = self.engine, []
        for at, output in enumerate(engine.outputs):
            if output.sides or not any(each.sides for each in engine.outputs):
                lengths.append(lengthscales(engine.space, output, engine.replay.fits.get(output.name)))
                if output.learned:
                    stretch = engine.tuner.surrogate.hyperparameters(at).stretch[0]
                    lengths[-1] = lengths[-1] * np.where(engine.space.is_named, 1, stretch)
        return np.min(lengths, axis=0)[: engine.space.size]

    def _nearest(self, rows: Rows, others: Rows) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the distance in lengthscales to the nearest of `others`, and its index."""
        if not len(others) or not len(rows):
            return np.full(len(rows), np.inf), np.zeros(len(rows), int)
        space, distances, indices = self.engine.space, [], []
        rows, others = space.coordinates(rows), space.coordinates(others)
        for block in np.array_split(rows, 1 + len(rows) * len(others) // 2**21):
            squared = np.zeros((len(block), len(others)))
            for at, length in enumerate(self.lengthscales):
                apart = space.apart(at, block[:, at, None], others[:, at])
                squared += ((apart != 0 if space.is_named[at] else apart) / (length or 1 / _UNRELATED)) ** 2
            distances.append(np.sqrt(squared.min(axis=1)))
            indices.append(squared.argmin(axis=1))
        return np.concatenate(distances), np.concatenate(indices)

    @property
    def slopes(self) -> np.ndarray | None:
        """The certificate's Lipschitz constants in the optimizer's units, if it has any."""
        lipschitz = getattr(self.engine.tuner.tuning.certificate, "lipschitz", None)
        return None if lipschitz is None else np.asarray(lipschitz.constants)

    def prospects(self, which: np.ndarray) -> np.ndarray:
        """By output, the certified margin of some undecided settings after a lucky run of readings nearby."""
        engine, view, frontier, sources = self.engine, self.view, self.undecided[which], self.source[which]
        points, scales = engine.space.coordinates(self.rows), np.abs(engine.units.unit)[:, None]
        means, noise = margins(engine.outputs, view.mean, view.mean), view.noise_std[:, sources[:1]]
        learned = np.array([[output.learned] for output in engine.outputs])
        beta = np.where(
            learned,
            ((view.upper - view.lower) / np.maximum(2 * view.std, 1e-300))[:, frontier],
            engine.tuner.knowledge.beta[:, None],
        )
        certificate = engine.tuner.tuning.certificate
        if (slopes := self.slopes) is not None:
            norm = certificate.lipschitz.norm  # type: ignore[attr-defined]
            drops = np.linalg.norm(slopes[:, None] * (points[frontier] - points[sources]), ord=norm, axis=2)
            std = np.maximum(view.std[:, sources], 1e-12 * scales)
            doubt = beta * (std**-2.0 + _REPEATS / noise**2) ** -0.5
            if isinstance(certificate, BoundedNoise):
                doubt = np.asarray(certificate.noise_bound)[:, None] * scales - noise
            return (means[:, sources] + std - doubt) / scales - drops
        read = np.unique(sources)
        joint, count = (
            np.array([each for _, each in self._joint(points[np.concatenate([read, frontier])])]),
            len(read),
        )
        cross, floor = joint[:, :count, count:], 1e-12 * joint.max(axis=(1, 2))[:, None]
        among = (
            joint[:, :count, :count] + np.eye(count) * ((noise / scales) ** 2 / _REPEATS + floor)[:, :, None]
        )
        explained = np.maximum((cross * np.linalg.solve(among, cross)).sum(axis=1), 0)
        left = np.sqrt(np.maximum((view.std[:, frontier] / scales) ** 2 - explained, 0))
        return means[:, frontier] / scales + np.sqrt(explained) - beta * left

    def may_be_certified(self) -> np.ndarray:
        """The indices of some undecided settings that more readings at the edge might certify."""
        order = np.flatnonzero(self.reachable)[np.argsort(self.to_safe[self.reachable], kind="stable")]
        if not len(order) or not len(self.safe):
            return order[:0]
        # Settings at every distance are tried, since the nearest may all lie where the limit really is.
        least_likely_unsafe = np.argsort(
            self.view.chance.sum(axis=0)[self.undecided[order]].round(12), kind="stable"
        )
        tried = np.union1d(order[: _FRONTIER // 2], order[least_likely_unsafe[: _FRONTIER // 2]])
        return self.undecided[tried[(self.prospects(tried) >= 0).all(axis=0)]]

    def expected_gain(self, best: Row, frontier: np.ndarray) -> float:
        """By how much the best setting in or next to the safe set beats `best`, over joint samples."""
        engine, view = self.engine, self.view
        nearby = (
            self.undecided[self.reachable & (self.to_safe <= _LIKELY_GROWTH)] if len(frontier) else frontier
        )
        chosen = np.union1d(np.union1d(self.safe, frontier), nearby)
        hopes = (view.upper if engine.outputs[0].direction > 0 else -view.lower)[0, chosen]
        chosen = chosen[np.argsort(-hopes, kind="stable")[:_COMPARED]]
        # Unlike the newer generators, this one promises the same stream in every NumPy release.
        random, is_feasible = np.random.RandomState(0), np.ones((len(chosen) + 1, _SAMPLES), bool)
        # A limit that all of these settings are almost sure to keep is not worth sampling.
        outputs = [0, *(1 + np.flatnonzero(view.chance[1:, chosen].max(axis=1, initial=0) > 1 / _SAMPLES))]
        points, tuning = engine.space.coordinates(np.vstack([best, self.rows[chosen]])), engine.tuner.tuning
        for at, (mean, covariance) in zip(outputs, self._joint(points, outputs), strict=True):
            variances, directions = np.linalg.eigh(covariance)
            root = (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
            draws = mean[:, None] + root @ random.normal(size=is_feasible.shape)
            is_feasible &= (tuning.low[at] <= draws) & (draws <= tuning.high[at])
            if at == 0:
                gains = abs(engine.units.unit[0]) * (draws - draws[:1])
        return float(np.where(is_feasible, gains, 0).max(axis=0).clip(0).mean())

    def _joint(
        self, points: Rows, outputs: Sequence[int] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each output's mean and covariance in the tuner's units, under the GP that rules see."""
        for at in range(len(self.engine.outputs)) if outputs is None else outputs:
            gp = self.engine.tuner.surrogate.single_gp(at, points)
            yield gp.mean, gp.covariance(points)

    def risk_to_move(self) -> float | None:
        """The smallest `risk`, rounded up to two digits, at which a new setting would be certified."""
        engine, view = self.engine, self.view
        learned = np.array([output.learned and bool(output.sides) for output in engine.outputs])
        if not learned.any() or self.slopes is not None:
            return None
        keeps_fixed = (margins(engine.outputs, view.lower, view.upper)[~learned] >= 0).all(axis=0)
        is_open = ~view.safe & ~view.barred & ~view.suspect & view.in_reach & keeps_fixed & ~self.is_tried
        if engine.grid is None:
            is_open[self.undecided[self.to_safe < _LEAST_GROWTH]] = False
        least = view.chance[learned].sum(axis=0)[is_open].min(initial=1.0)
        if not engine.specification.risk < least < 0.99:
            return None
        digit = 10 ** (np.floor(np.log10(least)) - 1)
        return float(f"{(np.floor(least / digit) + 1) * digit:.2g}")

    @property
    def is_tried(self) -> np.ndarray:
        return self.engine.space.among(self.rows, self.engine.replay.tried)

"""Whether the readings make a fixed prior implausible, or needlessly timid, and which numbers would fit."""

import numpy as np

from safebo.gp.numpy_prior import Stretches
from safebo.problem.priors import NO_NOISE, lengthscales
from safebo.study.engine import Engine

_LEAST_READINGS, _MOST_READINGS = 8, 128
# Fewer surprises than this are taken for glitches, and say nothing about the prior.
_SURPRISES_THAT_COUNT = 3
# Factors on the stated values, the width of a log-normal prior on them, and the log odds that are clear.
_STRETCHES, _FACTORS = 2.0 ** np.arange(-4, 4.5), 2.0 ** np.arange(-7, 7.5, 0.5)
_LOG_WIDTH, _CLEAR_LOG_ODDS = 1.5, 7.0


def remarks(engine: Engine) -> list[str]:
    """One sentence for each fixed output whose readings clearly prefer another prior."""
    return [
        text
        for at, output in enumerate(engine.outputs)
        if not (output.learned or output.formula) and (text := _remark(engine, at))
    ]


def _remark(engine: Engine, at: int) -> str | None:
    output, verdicts, space = engine.outputs[at], engine.trials, engine.space
    doubted = verdicts.in_doubt[:, at] & verdicts.current
    rows = np.flatnonzero(verdicts.trusted[:, at] | (doubted & (doubted.sum() >= _SURPRISES_THAT_COUNT)))
    if len(rows) < _LEAST_READINGS:
        return None
    records = [engine.records[row] for row in rows[:: -(-len(rows) // _MOST_READINGS)]]
    residuals = (
        np.array([each.readings[at] for each in records]) - engine.units.origin[at]
    ) / engine.units.unit[at]
    if output.mean is None and not output.sides:
        residuals -= residuals[0]
    fit = engine.replay.fits.get(output.name)
    scale, noise = ((fit or vars(output))[name] for name in ("scale", "noise_std"))
    own = np.array([each.noise_std[at] for each in records])
    # Dividing by the noise makes it the identity, so one eigendecomposition serves every scale and noise.
    weights = 1 / np.maximum(np.where(np.isnan(own), noise, own) / abs(engine.units.unit[at]), NO_NOISE)
    points = space.coordinates(np.array([each.row for each in records]))
    prior = engine.tuner.surrogate.locate(at)[0].bank.prior
    covariances, _ = prior.covariance(points, points, Stretches(_STRETCHES, np.ones(points.shape[1])))
    variances, directions = np.linalg.eigh(covariances * weights * weights[:, None])
    squares = ((residuals * weights) @ directions)[:, None, None] ** 2
    totals = np.maximum(variances, 0)[:, None, None] * _FACTORS[:, None, None] ** 2 + _FACTORS[:, None] ** 2
    factors = np.meshgrid(_STRETCHES, _FACTORS, _FACTORS, indexing="ij")
    odds = -(squares / totals + np.log(totals)).sum(axis=3) / 2 - (np.log(factors) ** 2).sum(axis=0) / (
        2 * _LOG_WIDTH**2
    )
    stretch, scale_factor, noise_factor = (each.flat[odds.argmax()] for each in factors)
    if odds.max() - odds[(np.array(factors) == 1).all(axis=0)][0] < _CLEAR_LOG_ODDS:
        return None
    named = zip(space.axes, lengthscales(space, output, fit) * stretch, strict=True)
    lengths = ", ".join(f"{axis.name}: {length:.2g}" for axis, length in named if not axis.is_named)
    lengths = (
        f"lengthscale {{{lengths}}}"
        if isinstance(output.kernel, str)
        else f"{stretch:g} times its lengthscales"
    )
    fitting = (
        f"noise_std {noise * noise_factor:.2g}, scale {scale * scale_factor:.2g} and {lengths} would fit"
    )
    if max(noise_factor, scale_factor / stretch) > 1.5:
        remedy = "Amend it, or use learn=True."
        return f"The readings make the prior of {output.name} implausible: {fitting}. {remedy}"
    return f"The prior of {output.name} looks needlessly timid: {fitting} the readings so far."

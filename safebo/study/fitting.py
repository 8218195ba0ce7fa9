"""Fitting a study's hyperparameters, in the form that the log keeps."""

import math
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.problem import priors
from safebo.problem.specification import Specification
from safebo.study.replay import Replay

_LEAST_READINGS = 3


def fit_outputs(specification: Specification, replay: Replay, fit_noise: bool) -> dict[str, dict[str, Any]]:
    """Each fit starts from the stated values, so that repeating it cannot ratchet confidence up."""
    from safebo.gp.fitting import fit_hyperparameters  # SciPy is slow to import, and rarely needed.

    space, records = specification.space, replay.in_state("complete")
    units = priors.choose_units(specification.outputs, replay.first_readings())
    fits = {}
    for at, output in enumerate(specification.outputs):
        read = [record for record in records if not math.isnan(record.readings[at])]
        if output.learned or output.scale is None or len(read) < _LEAST_READINGS:
            continue
        fit: Any = fit_hyperparameters(
            priors.build_kernel(space, output),
            space.coordinates(np.array([record.row for record in read])),
            (np.array([record.readings[at] for record in read]) - units.origin[at]) / units.unit[at],
            noise_std=(output.noise_std or 0.0) / output.scale or priors.NO_NOISE,
            fit_noise=fit_noise,
        )
        kernel, fields = fit.kernel.kernel, dict[str, Any]()
        if isinstance(kernel, priors.NamedKernel):
            names = [axis.name for axis in space.axes if not axis.is_named]
            numeric: Any = kernel.numeric
            lengths = np.asarray(numeric.kernel.lengthscale).tolist() if names else []
            fields["lengthscale"] = dict(zip(names, lengths, strict=True))
        else:
            fields["kernel"] = priors.kernel_numbers(kernel)
        fits[output.name] = {
            "scale": output.scale * math.sqrt(fit.kernel.variance),
            "noise_std": output.scale * float(fit.noise_std) if fit_noise else output.noise_std,
            "at_bounds": bool(fit.at_bounds),
            **fields,
        }
    if not fits:
        raise InputError(
            f"No output has the {_LEAST_READINGS} readings that a fit needs. Run more trials first."
        )
    return fits

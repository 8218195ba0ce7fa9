"""Rates for active ranking: the four scenarios of Cheshire et al. (2023), and a needle in a haystack."""

import numpy as np
from jaxtyping import Float

from safebo._checks import check_count
from safebo.errors import unknown_name

__all__ = ["SCENARIOS", "scenario"]

SCENARIOS = ("steps", "quartic", "random", "swapped", "needle")


def scenario(name: int | str, seed: int = 0) -> Float[np.ndarray, " cells"]:
    """The rates of equally weighted cells, by number or by name. `seed` matters to scenario 3 alone.

    1. steps, K = 16: four cells each at 0, 0.28, 0.3 and 0.38. The paper does not give the block sizes.
    2. quartic, K = 64: 0.8((i - 1)/K)⁴ + 0.1.
    3. random, K = 64: (j/100)⁴ with j drawn from 0..99. As the paper prints them, the rates exceed 1.
    4. swapped, K = 16: 0.8(i - 1)/K + 0.1, except μ₇ = 0.6 and μ₈ = 0.25.
    5. needle, K = 256: 240 cells at 0.002, and 16 spread evenly over [0.98, 0.998].
    """
    check_count("seed", seed, minimum=0)
    numbered = {str(number): title for number, title in enumerate(SCENARIOS, start=1)}
    match numbered.get(str(name), name):
        case "steps":
            return np.repeat([0.0, 0.28, 0.3, 0.38], 4)
        case "quartic":
            return 0.8 * (np.arange(64) / 64) ** 4 + 0.1
        case "random":
            # NumPy keeps this generator's stream the same in every release, unlike default_rng's.
            return (np.random.RandomState(seed % 2**32).randint(100, size=64) / 100) ** 4
        case "swapped":
            rates = 0.8 * np.arange(16) / 16 + 0.1
            rates[6:8] = 0.6, 0.25
            return rates
        case "needle":
            return np.concatenate([np.full(240, 0.002), np.linspace(0.98, 0.998, 16)])
    raise unknown_name("scenario", name, [*numbered, *SCENARIOS])

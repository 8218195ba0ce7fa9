"""What trials have shown of the seeds: the settings that the user vouches for."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo.optimizer.axes import Axes

Seeds = Float[Array, "seeds dims"]
Flags = Bool[Array, " seeds"]

# An unread seed is not tried this near a reading in doubt that broke a limit, as a share of the ranges.
_TOO_NEAR = 0.05


class SeedRecord(eqx.Module):
    """Kept by an optimizer with safeguards.

    Attributes:
        read: Which outputs were read at each seed since the machine last changed.
        worked: Whether a trial at the seed has kept every limit.
        failures: How many have tripped since then.
        breached: Whether a reading in its neighbourhood has clearly broken a limit.
        suspicious: Whether a reading that is in doubt has broken a limit nearby.
        shaken: Whether a trial in its neighbourhood has tripped since the seed last worked.
    """

    read: Bool[Array, "seeds outputs"]
    worked: Flags
    failures: Int[Array, " seeds"]
    breached: Flags
    suspicious: Flags
    shaken: Flags

    @classmethod
    def empty(cls, seeds: int, outputs: int) -> Self:
        none = jnp.zeros(seeds, bool)
        return cls(jnp.zeros((seeds, outputs), bool), none, jnp.zeros(seeds, jnp.int32), none, none, none)

    @property
    def unread(self) -> Flags:
        return ~self.read.any(axis=1)

    @property
    def spared(self) -> Flags:
        """The seeds that a trip does not bar, since they have worked and have not failed twice since.

        Such a failure was probably chance. The seed stays safe, but is suggested only as a last resort.
        """
        return self.worked & (self.failures < 2) & ~self.breached

    @property
    def recovered(self) -> Flags:
        """The seeds that have worked since every trip in their neighbourhood.

        Such a trip bars its own setting, but not its surroundings. A study's first steps are shorter than a
        neighbourhood, so it could otherwise never leave the seed.
        """
        return self.spared & ~self.shaken

    def after(
        self,
        axes: Axes,
        seeds: Seeds,
        places: Float[Array, "2 dims"],
        margins: Array,
        is_read: Array,
        fate: Array,
    ) -> "SeedRecord":
        """Note a trial that was run at, and asked for at, these places.

        `fate` says whether it tripped, whether it barred its setting, and whether it is in doubt.
        """
        tripped, barred, in_doubt = fate
        here, violated = axes.same(seeds, places).any(axis=1), (margins < 0).any()
        works = here & ~tripped & ~violated
        nearby = axes.same(seeds, places, near=True, in_context=False).any(axis=1)
        distances = axes.distances(jnp.where(jnp.isnan(seeds), places[:1], seeds), places[:1])[:, 0]
        return SeedRecord(
            self.read | (here[:, None] & is_read[None]),
            self.worked | works,
            jnp.where(works, 0, self.failures + (here & tripped)),
            self.breached | (nearby & barred & ~tripped),
            self.suspicious | ((distances <= _TOO_NEAR) & in_doubt & violated),
            ~works & (self.shaken | (nearby & tripped)),
        )

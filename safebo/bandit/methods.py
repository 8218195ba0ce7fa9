"""The methods by name."""

from collections.abc import Mapping
from types import MappingProxyType

from safebo.bandit.active_rank import ActiveRank
from safebo.bandit.baselines import ActiveClassification, Naive, Passive
from safebo.bandit.certified import Certified
from safebo.bandit.state import Method
from safebo.errors import InputError, unknown_name

METHODS: Mapping[str, Method] = MappingProxyType(
    {
        "certified": Certified(),
        "active-rank": ActiveRank(),
        "active-rank-aggressive": ActiveRank(scale=0.1),
        "active-rank-proof": ActiveRank(
            margin=1 / 8, radius=6.0, gate=1 / 4, count_power=2.0, stream_power=2.0, population_labels=True
        ),
        "passive": Passive(),
        "naive": Naive(),
        "active-classification": ActiveClassification(),
    }
)


def named_method(name: object) -> Method:
    if isinstance(name, Method):
        raise InputError(
            "A Ranker takes its method by name, so that it can be saved. Choose from: "
            f"{', '.join(METHODS)}. Run a method of your own with safebo.bandit.ask and tell."
        )
    if not isinstance(name, str) or name not in METHODS:
        raise unknown_name("method", name, METHODS)
    return METHODS[name]

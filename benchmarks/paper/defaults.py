"""Choosing `finetune`'s defaults on some seeds, and confirming the choice on others, with both networks."""

import dataclasses
import inspect
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import finetuning
from benchmarks.finetuning_data import Data, small_mnist
from benchmarks.finetuning_results import final_accuracy, percent
from benchmarks.paper import pretrained
from benchmarks.paper.accuracy import points
from benchmarks.paper.claims import Check, Finding, clearly_above, fresh_seeds
from benchmarks.paper.lab import markdown_table
from safebo._files import write_atomically
from safebo.selection import finetune

CHOOSING, CONFIRMING = range(16), fresh_seeds(30)
# What `finetune` does when told nothing: batches of 10 at ρ = 1, from the whole pool and all the targets.
PROTOCOL = finetuning.Protocol(rounds=10, k=10, noise_std=1.0, candidates=3500, max_targets=30)


class Setting(NamedTuple):
    """Arguments of `finetune`."""

    rule: str
    condition_on_labelled: bool
    normalize: bool

    def __str__(self) -> str:
        return f"`{', '.join(f'{name}={value!r}' for name, value in self._asdict().items())}`"


SETTINGS = list(itertools.starmap(Setting, itertools.product(("vtl", "itl"), (True, False), (False, True))))


def _accuracy(networks: dict[str, Data], setting: Setting, seeds: range, out: Path) -> np.ndarray:
    """By network and seed."""
    protocol = dataclasses.replace(
        PROTOCOL, condition_on_labelled=setting.condition_on_labelled, normalize=setting.normalize
    )
    runs = (finetuning.compare(data, protocol, [setting.rule], seeds, out) for data in networks.values())
    return np.array([final_accuracy(results[setting.rule]) for results in runs])


def _table(networks: dict[str, Data], accuracies: dict[Setting, np.ndarray], chosen: Setting) -> str:
    rows = [
        [
            *(f"`{value}`" for value in setting),
            *map(percent, accuracy),
            percent(accuracy.mean(axis=0)),
            "chosen" if setting == chosen else points((accuracy - accuracies[chosen]).mean(axis=0)),
        ]
        for setting, accuracy in accuracies.items()
    ]
    return markdown_table([*(f"`{name}`" for name in Setting._fields), *networks, "both", "change"], rows)


def run(out: Path, quick: bool) -> list[Finding]:
    networks = {
        "from scratch": small_mnist(),
        "pretrained": pretrained.embedded_mnist(out.parent / "pretrained"),
    }
    choosing, confirming = (CHOOSING[:1], CONFIRMING[:1]) if quick else (CHOOSING, CONFIRMING)
    tried = {setting: _accuracy(networks, setting, choosing, out) for setting in SETTINGS}
    chosen = max(tried, key=lambda setting: tried[setting].mean())
    # The choice meets each setting that differs from it in one argument, and the first, which conditions as a
    # GP would.
    rivals = [each for each in SETTINGS if sum(a != b for a, b in zip(each, chosen, strict=True)) <= 1]
    confirmed = {
        each: _accuracy(networks, each, confirming, out) for each in dict.fromkeys([SETTINGS[0], *rivals])
    }
    sections = [
        f"Accuracy on the target digits after {PROTOCOL.rounds} rounds of {PROTOCOL.k} picks, ± one standard "
        f"error. The setting with the best mean of both networks on seeds {choosing[0]} to {choosing[-1]} is "
        "chosen:",
        _table(networks, tried, chosen),
        f"It then meets its neighbours on seeds {confirming[0]} to {confirming[-1]}:",
        _table(networks, confirmed, chosen),
    ]
    write_atomically(out / "defaults.md", "\n\n".join(sections).encode())
    parameters = inspect.signature(finetune).parameters
    default = Setting(*(parameters[name].default for name in Setting._fields))
    better = [
        f"{setting} on the network {name}"
        for setting, accuracy in confirmed.items()
        for name, theirs, ours in zip(networks, accuracy, confirmed[chosen], strict=True)
        if clearly_above(theirs, ours)
    ]
    return [
        Check("finetune", "The defaults are the chosen setting", f"chosen: {chosen}", default == chosen),
        Check(
            "finetune",
            "On fresh seeds, no neighbour of the chosen setting is clearly more accurate on either network",
            "; ".join(better) or f"none of {len(confirmed) - 1}",
            not better,
        ),
    ]

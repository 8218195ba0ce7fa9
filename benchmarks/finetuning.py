"""Active fine-tuning for a few target classes, with every selection rule.

    python -m benchmarks.finetuning                       # MNIST, a convolutional network from scratch
    python -m benchmarks.finetuning FOLDER --classes 0,1  # a linear head on a frozen network's embeddings

FOLDER holds embeddings.npy (one row per item) and labels.npy, as benchmarks.embed_images writes them.
An interrupted run resumes from --out.
"""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.finetuning_data import Data, Split, read_folder, small_mnist, split, thin
from benchmarks.finetuning_networks import Layers, convolutional, linear_head
from benchmarks.finetuning_results import Curve, Results, draw, run_cached, table
from safebo import SafeBOError
from safebo._checks import check_count
from safebo.errors import unknown_name
from safebo.selection import RULES, Model, class_probabilities, eig_scores, ensemble_embeddings, finetune
from safebo.selection.training import cross_entropy, padded, train

SEEDS, ENSEMBLE_SIZE = 10, 5
KNOWN = (*RULES, "eig")
COMPARED = tuple(rule for rule in RULES if rule not in ("mm-itl-top-b", "ctl-top-b"))


@dataclasses.dataclass(frozen=True)
class Protocol:
    """The defaults select as the paper's MNIST experiment does. The training is shorter than the paper's.

    `embedding` is one of `finetune`'s, or "ensemble". `removed_from_pool` is a share of every target class,
    and `removed_from_targets` a share of the classes `thinned`.
    """

    classes: tuple[str, ...] = ("3", "6", "9")
    targets: int = 30
    max_targets: int = 3
    candidates: int = 1000
    rounds: int = 100
    k: int = 1
    noise_std: float = 0.01
    embedding: str = "last-layer"
    normalize: bool = False
    condition_on_labelled: bool = False
    learning_rate: float = 0.01
    steps: int = 60
    minibatch: int = 16
    removed_from_pool: float = 0.0
    removed_from_targets: float = 0.0
    thinned: tuple[str, ...] = ()
    targets_in_pool: bool = False
    eig_learning_rate: float = 1e-3


FROZEN = Protocol(targets=100, max_targets=10, rounds=10, k=10, noise_std=1.0)  # As the paper's on CIFAR-100
_adam = functools.cache(optax.adam)  # The same object, so that runs share their compiled training.


def _as_published(protocol: Protocol, rule: str) -> Protocol:
    """Some baselines are defined on their own embedding, or measure distance from what is labelled."""
    if rule in ("max-distance", "typiclust", "probcover"):
        return dataclasses.replace(protocol, embedding="last-layer", condition_on_labelled=True)
    if rule == "kmeans++":  # BADGE reads a gradient's length as doubt.
        return dataclasses.replace(
            protocol, embedding="loss-gradient", normalize=False, condition_on_labelled=False
        )
    if rule in ("uncertainty", "undirected-itl"):  # At length 1, every row would be as uncertain as the next.
        return dataclasses.replace(protocol, normalize=False)
    if rule == "undirected-vtl":  # BAIT
        return dataclasses.replace(
            protocol, normalize=False, max_targets=protocol.candidates, condition_on_labelled=True
        )
    return protocol


def make_split(data: Data, protocol: Protocol, seed: int) -> Split:
    """The test set does not depend on the imbalance, nor on whether the targets are in the pool."""
    pool, targets, test = split(data.is_among(protocol.classes), protocol.targets, seed)
    random = np.random.default_rng([seed, 2])
    pool = thin(pool, data.labels, data.numbers(protocol.classes), protocol.removed_from_pool, random)
    thinned = data.numbers(protocol.thinned)
    targets = thin(targets, data.labels, thinned, protocol.removed_from_targets, random)
    return Split(np.concatenate([pool, targets]) if protocol.targets_in_pool else pool, targets, test)


def _network(data: Data, random: np.random.Generator) -> tuple[Model, Layers]:
    if data.inputs.ndim == 3:
        return convolutional(len(data.classes), random)
    return linear_head(data.inputs.shape[1], len(data.classes), random)


class _Ensemble:
    """Copies of the network, each with its own starting weights and minibatches, that serve to embed."""

    def __init__(self, data: Data, protocol: Protocol, random: np.random.Generator) -> None:
        self._data, self._protocol, self._random = data, protocol, random
        self._starts = self._members = [_network(data, random)[1] for _ in range(ENSEMBLE_SIZE)]

    def __call__(self, model: Model, params: Layers, inputs: np.ndarray) -> np.ndarray:
        return ensemble_embeddings(model, self._members, inputs)

    def retrain(self, model: Model, rows: np.ndarray) -> None:
        data, protocol = self._data, self._protocol
        capacity, optimizer = protocol.rounds * protocol.k, _adam(protocol.learning_rate)
        examples = padded(data.inputs[rows], capacity), padded(data.labels[rows], capacity)
        orders = self._random.integers(len(rows), size=(ENSEMBLE_SIZE, protocol.steps, protocol.minibatch))
        self._members = [
            train(model, cross_entropy, optimizer, start, examples, jax.numpy.asarray(order))[0]
            for start, order in zip(self._starts, orders, strict=True)
        ]


def run_once(data: Data, protocol: Protocol, rule: str, seed: int) -> Curve:
    """The seed fixes the split, the starting weights and the candidates, which all rules share."""
    return _run_on(data, make_split(data, protocol, seed), _as_published(protocol, rule), rule, seed)


def train_on_targets(data: Data, protocol: Protocol, seed: int) -> Curve:
    """The baseline that selects nothing: it is given the label of every target, and trains on those."""
    _, targets, test = make_split(data, protocol, seed)
    at_once = dataclasses.replace(protocol, rounds=1, k=len(targets))
    return _run_on(data, Split(targets, targets, test), at_once, "random", seed)


def _run_on(data: Data, rows: Split, protocol: Protocol, rule: str, seed: int) -> Curve:
    (pool, targets, test), wanted = rows, data.is_among(protocol.classes)
    random = np.random.default_rng([seed, 1])
    eig = functools.partial(eig_scores, learning_rate=protocol.eig_learning_rate)
    with jax.enable_x64(False):
        model, params = _network(data, random)
        ensemble = _Ensemble(data, protocol, random) if protocol.embedding == "ensemble" else None
        curve = Curve([], [], [])
        for step in finetune(
            model,
            params,
            data.inputs[pool],
            data.labels[pool],
            data.inputs[targets],
            rounds=protocol.rounds,
            k=protocol.k,
            rule=eig if rule == "eig" else rule,
            embedding=ensemble or protocol.embedding,
            normalize=protocol.normalize,
            condition_on_labelled=protocol.condition_on_labelled,
            max_candidates=protocol.candidates,
            optimizer=_adam(protocol.learning_rate),
            steps=protocol.steps,
            minibatch=protocol.minibatch,
            seed=seed,
            noise_std=protocol.noise_std,
            max_targets=protocol.max_targets,
        ):
            if ensemble:
                ensemble.retrain(model, pool[step.labelled])
            predicted = class_probabilities(model, step.params, data.inputs[test]).argmax(axis=1)
            curve.labels.append(len(step.labelled))
            curve.accuracy.append(float(np.mean(predicted == data.labels[test])))
            curve.hits.append(int(wanted[pool[step.labelled]].sum()))
    return curve


def compare(data: Data, protocol: Protocol, rules: Sequence[str], seeds: range, out: Path) -> Results:
    check_count("seeds", len(seeds))
    if unknown := [rule for rule in rules if rule not in KNOWN]:
        raise unknown_name("selection rule", unknown[0], KNOWN)
    protocols = {rule: dataclasses.asdict(_as_published(protocol, rule)) for rule in KNOWN}
    settings = {"experiment": "finetuning", "data": data.digest(), "protocols": protocols}
    return run_cached(functools.partial(run_once, data, protocol), rules, seeds, settings, out)


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--classes", type=_names, help="the target classes, such as 3,6,9")
    parser.add_argument("--rules", type=_names, default=(*COMPARED, "eig"))
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--out", type=Path, default=Path("results/finetuning"))
    fields = dataclasses.asdict(Protocol())
    for name, default in list(fields.items())[1:]:
        flag, frozen = f"--{name.replace('_', '-')}", getattr(FROZEN, name)
        note = f"default {default}" + (f", or {frozen} with a folder" if frozen != default else "")
        if isinstance(default, bool):
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=note)
        else:
            parse: Any = _names if isinstance(default, tuple) else type(default)
            parser.add_argument(flag, type=parse, help=note)
    options = parser.parse_args(arguments)
    if options.folder and not options.classes:
        parser.error("name the folder's target classes with --classes")
    if options.removed_from_targets and not options.thinned:
        parser.error("name the classes to remove from the targets with --thinned")
    given = {name: getattr(options, name) for name in fields if getattr(options, name) is not None}
    protocol = dataclasses.replace(FROZEN if options.folder else Protocol(), **given)
    try:
        data = read_folder(options.folder) if options.folder else small_mnist()
        results = compare(data, protocol, options.rules, range(options.seeds), options.out)
    except SafeBOError as error:
        sys.exit(str(error))
    draw(results, str(options.folder or "MNIST"), options.out / "finetuning.png")
    print(table(results))


if __name__ == "__main__":
    main()

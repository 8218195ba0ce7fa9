"""The active fine-tuning loop: embed, select, label, train, repeat."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Int, PyTree

from safebo._checks import check_count, check_finite
from safebo.errors import InputError, unknown_name
from safebo.selection.batch import Selection, as_indices, select
from safebo.selection.eig import eig_scores
from safebo.selection.embeddings import EMBEDDINGS, Model, as_examples, check_model, class_probabilities
from safebo.selection.laplace import laplace_embeddings
from safebo.selection.registry import RULES, find_rule
from safebo.selection.rows import as_matrix
from safebo.selection.training import Loss, check_classes, cross_entropy, padded, train

_ADAM = optax.adam(1e-3)  # One object, so that every call shares its compiled training.
_OPTIONS = ("noise_std", "max_targets", "min_gain", "allow_copies", "radius", "dtype")

_Scorer: TypeAlias = Callable[[Model, PyTree, Any, Any], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Round:
    """One round's picks, everything labelled so far, and the parameters trained on it."""

    number: int
    selection: Selection
    labelled: Int[np.ndarray, " labelled"]
    labels: np.ndarray
    params: PyTree
    loss: float


def finetune(
    model: Model,
    params: PyTree,
    pool: Any,
    labels: Any,
    targets: Any = None,
    *,
    rounds: int,
    k: int = 10,
    rule: str | _Scorer = "itl",
    embedding: str | Callable[[Model, PyTree, Any], Any] = "last-layer",
    normalize: bool = False,
    labelled: Any = (),
    condition_on_labelled: bool = False,
    max_candidates: int | None = None,
    optimizer: optax.GradientTransformation = _ADAM,
    loss: Loss | None = None,
    steps: int = 100,
    minibatch: int = 32,
    restart: bool = True,
    seed: int = 0,
    **options: Any,
) -> Iterator[Round]:
    """Yield a `Round` for each batch of `k` pool items selected, labelled and trained on.

    A round in which training has left every target's embedding at zero picks at random.

    Args:
        model, params: The network and its starting parameters.
        pool, targets: The network's inputs, one example along the first axis.
        labels: Every pool item's label, or a function from pool indices to their labels, which is asked
            once about each item.
        rounds: How many batches to select. `min_gain` may end the loop earlier.
        rule: One of `RULES`, "eig", or a function `(model, params, inputs, targets)` that gives a score for
            each input. The last two take the `k` best scores, and use no embedding.
        embedding: "last-layer", "loss-gradient", "tangent", "outputs", "laplace" (fitted to the items
            labelled so far), or a function `(model, params, inputs)`.
        normalize: Scale each embedding to length 1, so that `noise_std` keeps its meaning as they grow.
        labelled: Pool items to train on before the first round.
        condition_on_labelled: Condition on earlier rounds' picks. By default they are only excluded, and
            it is left to the new embeddings to show what the network has learned. With frozen embeddings
            and `min_gain`, turn it on, or the gains hardly fall from one round to the next.
        max_candidates: Embed only this many unlabelled items, drawn afresh each round.
        optimizer, steps, minibatch: Each round's training, from a fresh optimizer state.
        loss: `loss(outputs, label)` for one example. By default, cross-entropy on class numbers.
        restart: Train from the starting parameters each round, rather than from the last round's.
        options: Passed to `select`: noise_std, max_targets, min_gain, allow_copies, radius and dtype.
    """
    check_model(model)
    scorer = _scorer(rule)
    for name, count in {"rounds": rounds, "k": k, "steps": steps, "minibatch": minibatch}.items():
        check_count(name, count)
    check_count("seed", seed, minimum=0)
    if max_candidates is not None:
        check_count("max_candidates", max_candidates, minimum=k)
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise unknown_name("option", unknown[0], _OPTIONS)
    select([[0.0]], k=1, rule="random", **options)  # Checks their values before any label is asked for.
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError("optimizer must be one of optax's, such as optax.adam(1e-3).")
    embed = _embedder(model, embedding, normalize)
    pool = as_examples("pool", pool)
    targets = _target_examples(targets, pool, rule)
    first = as_indices("labelled", labelled, len(pool))
    capacity = len(first) + rounds * k
    if capacity > len(pool):
        raise InputError(
            f"{rounds} rounds of {k} need {rounds * k} unlabelled items, but the pool has "
            f"{len(pool) - len(first)}. Lower rounds or k."
        )
    classes = class_probabilities(model, params, pool[:1]).shape[1] if loss is None else None
    ask = _labeller(labels, len(pool), classes)

    def choose(current: PyTree, labelled: np.ndarray) -> Selection:
        random = np.random.default_rng([seed, len(labelled), 0])
        unlabelled = np.setdiff1d(np.arange(len(pool)), labelled)
        known = labelled if condition_on_labelled and scorer is None else labelled[:0]
        rows = np.union1d(known, random.permutation(unlabelled)[:max_candidates])
        inputs = pool if len(rows) == len(pool) else pool[rows]
        if scorer is not None:
            subset = None if targets is None else _subset(targets, options.get("max_targets"), random)
            return _best_scores(scorer(model, current, inputs, subset), rows, k, options.get("min_gain"))
        method, trained_on = find_rule(str(rule)), pool[labelled]
        needs_probabilities = method.needs_probabilities or (rule == "probcover" and loss is None)
        embedded = embed(current, inputs, trained_on) if method.needs_embeddings else np.ones((len(rows), 1))
        # `select` would name a row among this round's candidates, which the caller never sees.
        if len(broken := rows[~np.isfinite(embedded).all(axis=1)]):
            raise InputError(
                f"The embedding of pool item {broken[0]} holds NaN or infinity. Check the item and the model."
            )
        wanted = None if targets is None else embed(current, targets, trained_on)
        # Trained on a few labels, a network can be so sure of every target that its loss gradients vanish.
        is_blind = wanted is not None and len(labelled) > 0 and not wanted.any()
        selection = select(
            embedded,
            None if is_blind else wanted,
            k,
            "random" if is_blind else str(rule),
            chosen=np.searchsorted(rows, known),
            probabilities=class_probabilities(model, current, inputs) if needs_probabilities else None,
            seed=int(random.integers(2**31)),
            **options,
        )
        return Selection(rows[selection.indices], selection.gains)

    def fit(start: PyTree, labelled: np.ndarray, answers: np.ndarray) -> tuple[PyTree, float]:
        # Whole passes in random order, so that a short training still sees every example.
        random = np.random.default_rng([seed, len(labelled), 1])
        passes = np.tile(np.arange(len(labelled)), (-(-steps * minibatch // len(labelled)), 1))
        order = random.permuted(passes, axis=1).ravel()[: steps * minibatch].reshape(steps, minibatch)
        examples = padded(pool[labelled], capacity), padded(answers, capacity)
        trained, value = train(model, loss or cross_entropy, optimizer, start, examples, jnp.asarray(order))
        return trained, float(value)

    def loop() -> Iterator[Round]:
        labelled, answers = first, [ask(first)] if len(first) else []
        current, value = fit(params, labelled, answers[0]) if answers else (params, 0.0)
        for number in range(1, rounds + 1):
            # Checked after the round was yielded, so that the caller has the labels that it paid for.
            if not np.isfinite(value):
                raise InputError(
                    f"The training loss is {value}. Lower the learning rate, or check the inputs."
                )
            selection = choose(current, labelled)
            if not len(selection):
                return
            labelled = np.concatenate([labelled, selection.indices])
            answers.append(ask(selection.indices))
            known = np.concatenate(answers)
            current, value = fit(params if restart else current, labelled, known)
            yield Round(number, selection, labelled.copy(), known, current, value)

    return loop()


def _scorer(rule: Any) -> _Scorer | None:
    """The function that scores inputs, for a rule that needs the model itself. None for one of `select`."""
    if callable(rule):
        return rule
    if rule not in (names := (*RULES, "eig")):
        raise unknown_name("selection rule", rule, names)
    return eig_scores if rule == "eig" else None


def _subset(examples: Any, size: int | None, random: np.random.Generator) -> Any:
    return examples[np.sort(random.permutation(len(examples))[:size])]


def _best_scores(scores: Any, rows: Int[np.ndarray, " rows"], k: int, min_gain: float | None) -> Selection:
    scores = np.asarray(scores, dtype=np.float64)
    if scores.shape != rows.shape:
        raise InputError(
            f"The rule gave scores of shape {scores.shape} for {len(rows)} inputs. Give one each."
        )
    if len(broken := rows[~np.isfinite(scores)]):
        raise InputError(
            f"The score of pool item {broken[0]} is NaN or infinite. Check the inputs and the model."
        )
    best = np.argsort(-scores, kind="stable")[:k]
    best = best if min_gain is None else best[scores[best] >= min_gain]
    return Selection(rows[best], scores[best])


def _embedder(model: Model, embedding: Any, normalize: bool) -> Callable[[PyTree, Any, Any], np.ndarray]:
    if not callable(embedding) and embedding not in (names := (*EMBEDDINGS, "laplace")):
        raise unknown_name("embedding", embedding, names)

    def embed(params: PyTree, inputs: Any, trained_on: Any) -> np.ndarray:
        by_name = dict(EMBEDDINGS)
        by_name["laplace"] = functools.partial(laplace_embeddings, trained_on=trained_on)
        function = embedding if callable(embedding) else by_name[embedding]
        rows = np.asarray(as_matrix("The embedding", function(model, params, inputs)))
        if len(rows) != len(inputs):
            raise InputError(f"The embedding gave {len(rows)} rows for {len(inputs)} inputs. Give one each.")
        if not normalize:
            return rows
        # A confident model's loss gradient underflows when squared in float32.
        rows = rows.astype(np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.where(lengths > 0, lengths, 1)

    return embed


def _target_examples(targets: Any, pool: Any, rule: Any) -> Any:
    """The checked targets, or None for a rule that does without. A function of the user's may do either."""
    is_directed = targets is not None if callable(rule) else rule == "eig" or find_rule(rule).needs_targets
    if is_directed and targets is None:
        raise InputError(f"{rule} needs targets. Give some example inputs, or use undirected-vtl.")
    return as_examples("targets", targets, like=pool) if is_directed else None


def _labeller(labels: Any, count: int, classes: int | None) -> Callable[[np.ndarray], np.ndarray]:
    """A function from pool indices to checked labels."""

    def checked(answers: Any, expected: int) -> np.ndarray:
        check_finite("labels", answers)
        answers = np.asarray(answers)
        if answers.shape[:1] != (expected,):
            raise InputError(f"Got labels of shape {answers.shape} for {expected} items. Give one for each.")
        if classes is None:
            return answers
        check_classes(answers, classes)
        return answers.astype(np.int64)

    if callable(labels):
        return lambda indices: checked(labels(indices.copy()), len(indices))
    return checked(labels, count).__getitem__

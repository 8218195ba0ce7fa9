import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit, softmax
from scipy.stats import entropy

from safebo import InputError, select
from safebo.selection import (
    Model,
    class_probabilities,
    eig_scores,
    ensemble_embeddings,
    finetune,
    laplace_embeddings,
    last_layer_embeddings,
    loss_gradient_embeddings,
    output_embeddings,
    tangent_embeddings,
)

MODEL = Model(lambda params, x: jnp.tanh(x @ params["first"]), lambda params, hidden: hidden @ params["last"])
RANDOM = np.random.default_rng(0)
PARAMS = {"first": RANDOM.normal(0, 0.3, (4, 6)), "last": RANDOM.normal(0, 0.3, (6, 3))}
LABELS = np.arange(40) % 3
POOL = 3 * np.eye(4)[LABELS] + RANDOM.normal(0, 0.5, (40, 4))
TARGETS = 3 * np.eye(4)[[1, 1, 2]] + RANDOM.normal(0, 0.5, (3, 4))
HIDDEN = np.tanh(POOL @ PARAMS["first"])
ADAM = optax.adam(0.05)


def rounds(**options):
    defaults = {"model": MODEL, "params": PARAMS, "pool": POOL, "labels": LABELS, "targets": TARGETS}
    return finetune(**{**defaults, "rounds": 3, "k": 4, "optimizer": ADAM, "steps": 40, **options})


def test_last_layer_and_probabilities_survive_a_ragged_last_batch():
    np.testing.assert_allclose(last_layer_embeddings(MODEL, PARAMS, POOL, batch_size=16), HIDDEN)
    expected = softmax(HIDDEN @ PARAMS["last"], axis=1)
    np.testing.assert_allclose(class_probabilities(MODEL, PARAMS, POOL), expected)


@pytest.mark.parametrize("outputs", [3, 1])
def test_loss_gradient_is_autodiffs_at_the_predicted_label(outputs):
    last = PARAMS["last"][:, :outputs]

    def loss(last, hidden):
        logits = hidden @ last
        return jax.nn.softplus(-jnp.abs(logits[0])) if outputs == 1 else -jax.nn.log_softmax(logits).max()

    expected = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(last, HIDDEN).transpose(0, 2, 1).reshape(40, -1)
    np.testing.assert_allclose(loss_gradient_embeddings(MODEL, {**PARAMS, "last": last}, POOL), expected)


@pytest.mark.parametrize("output", [None, 2])
def test_tangent_kernel_matches_the_one_derived_by_hand(output):
    which = (HIDDEN @ PARAMS["last"]).argmax(axis=1) if output is None else np.full(40, output)
    back = (1 - HIDDEN**2) * PARAMS["last"].T[which]
    expected = (which[:, None] == which) * (HIDDEN @ HIDDEN.T) + (POOL @ POOL.T) * (back @ back.T)
    rows = tangent_embeddings(MODEL, PARAMS, POOL, output=output)
    np.testing.assert_allclose(rows @ rows.T, expected, atol=1e-12)


def test_the_sketch_keeps_inner_products_on_average():
    exact = tangent_embeddings(MODEL, PARAMS, POOL[:4])
    sketches = [tangent_embeddings(MODEL, PARAMS, POOL[:4], width=16, seed=seed) for seed in range(100)]
    assert sketches[0].shape == (4, 16)
    kernel = exact @ exact.T
    np.testing.assert_allclose(np.mean([s @ s.T for s in sketches], axis=0), kernel, atol=0.1 * kernel.max())


def test_an_ensembles_inner_products_are_the_covariance_of_its_outputs():
    lasts = np.random.default_rng(1).normal(size=(4, 6, 3))
    np.testing.assert_allclose(output_embeddings(MODEL, PARAMS, POOL), HIDDEN @ PARAMS["last"])
    rows = ensemble_embeddings(MODEL, [{**PARAMS, "last": last} for last in lasts], POOL)
    expected = sum(np.cov(HIDDEN @ lasts[:, :, output].T, bias=True) for output in range(3))
    np.testing.assert_allclose(rows @ rows.T, expected, atol=1e-12)


def head_loss(last, hidden, label):
    logits = hidden @ last
    return -jax.nn.log_softmax(jnp.append(0, logits) if len(logits) == 1 else logits)[label]


@pytest.mark.parametrize("outputs", [3, 1])
def test_laplace_inverts_autodiffs_hessian_where_it_is_a_kronecker_product(outputs):
    params = {**PARAMS, "last": PARAMS["last"][:, :outputs]}
    hessian = jax.jit(jax.hessian(head_loss))(params["last"], HIDDEN[0], 0).transpose(1, 0, 3, 2)
    precision = 3 * np.reshape(hessian, (6 * outputs, -1)) + 0.2 * np.eye(6 * outputs)
    gradients = loss_gradient_embeddings(MODEL, params, POOL)
    rows = laplace_embeddings(MODEL, params, POOL, trained_on=POOL[[0, 0, 0]], prior_precision=0.2)
    np.testing.assert_allclose(rows @ rows.T, gradients @ np.linalg.solve(precision, gradients.T), atol=1e-10)


@pytest.mark.parametrize("count", [0, 4, 40])
def test_laplace_is_the_dense_kronecker_formula(count):
    hidden, probabilities = HIDDEN[:count], softmax(HIDDEN @ PARAMS["last"], axis=1)[:count]
    precision = 0.5 * np.eye(18)
    for p in probabilities:
        precision += np.kron((np.diag(p) - np.outer(p, p)) / count, hidden.T @ hidden)
    gradients = loss_gradient_embeddings(MODEL, PARAMS, POOL)
    rows = laplace_embeddings(
        MODEL, PARAMS, POOL, trained_on=POOL[:count], prior_precision=0.5, batch_size=16
    )
    np.testing.assert_allclose(rows @ rows.T, gradients @ np.linalg.solve(precision, gradients.T), atol=1e-10)


@pytest.mark.parametrize("outputs", [3, 1])
def test_eig_is_the_entropy_lost_by_really_taking_each_step(outputs, monkeypatch):
    last, gradient = PARAMS["last"][:, :outputs], jax.jit(jax.grad(head_loss))
    target_hidden = np.tanh(TARGETS @ PARAMS["first"])

    def predict(hidden, last):
        return expit(hidden @ last * [-1, 1]) if outputs == 1 else softmax(hidden @ last, axis=-1)

    def doubt(last):
        return entropy(predict(target_hidden, np.asarray(last)), axis=1).mean()

    expected = [
        doubt(last)
        - sum(p * doubt(last - 0.3 * gradient(last, h, y)) for y, p in enumerate(predict(h, last)))
        for h in HIDDEN
    ]
    monkeypatch.setattr("safebo.selection.eig._BLOCK_ENTRIES", 200)
    scores = eig_scores(MODEL, {**PARAMS, "last": last}, POOL, TARGETS, learning_rate=0.3)
    np.testing.assert_allclose(scores, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (ensemble_embeddings, (PARAMS, POOL), {}, "must be a list"),
        (ensemble_embeddings, ([PARAMS], POOL), {}, "at least two"),
        (ensemble_embeddings, ([PARAMS, {"first": 0.0}], POOL), {}, "differ in structure"),
        (laplace_embeddings, (PARAMS, POOL), {"trained_on": [0, 1]}, "inputs of the model"),
        (laplace_embeddings, (PARAMS, POOL), {"trained_on": None}, "trained_on must be"),
        (laplace_embeddings, (PARAMS, POOL), {"trained_on": np.nan * POOL}, "NaN"),
        (laplace_embeddings, (PARAMS, POOL), {"trained_on": POOL, "prior_precision": 0}, "above zero"),
        (eig_scores, (PARAMS, POOL, TARGETS[:, :2]), {}, "inputs of the model"),
        (eig_scores, (PARAMS, POOL, TARGETS), {"learning_rate": -1}, "above zero"),
    ],
)
def test_bad_input_to_an_embedding_or_a_score_is_named(function, arguments, options, message):
    with pytest.raises(InputError, match=message):
        function(MODEL, *arguments, **options)


def test_eig_takes_the_best_scores_among_the_unlabelled():
    params, labelled = PARAMS, []
    for step in rounds(rule="eig"):
        order = np.argsort(-eig_scores(MODEL, params, POOL, TARGETS))
        labelled += [index for index in order if index not in labelled][:4]
        params = step.params
        assert step.labelled.tolist() == labelled


def test_a_scoring_function_gets_a_subset_of_the_targets_and_can_end_the_loop():
    sizes = []

    def first_feature(model, params, inputs, targets):
        sizes.append(len(targets))
        return inputs[:, 0]

    order = np.argsort(-POOL[:, 0])
    *_, last = rounds(rule=first_feature, max_targets=2, min_gain=POOL[order[5], 0])
    assert last.labelled.tolist() == order[:6].tolist()
    assert sizes == [2, 2, 2]
    with pytest.raises(InputError, match="Give one each"):
        next(rounds(rule=lambda *_: [1.0], targets=None))
    with pytest.raises(InputError, match="pool item 39 is NaN"):
        next(rounds(rule=lambda *_: [0.0] * 39 + [np.nan]))


def test_the_laplace_prior_is_fitted_to_what_is_labelled():
    first, second, _ = rounds(embedding="laplace", rule="vtl")
    embed = functools.partial(laplace_embeddings, MODEL, first.params, trained_on=POOL[first.labelled])
    expected = select(embed(POOL), embed(TARGETS), 4, exclude=first.labelled)
    np.testing.assert_allclose(second.selection.gains, expected.gains)


@pytest.mark.parametrize("condition", [True, False])
def test_each_round_selects_on_the_last_rounds_embeddings(condition):
    params, labelled = PARAMS, []
    for step in rounds(rule="itl", noise_std=0.3, condition_on_labelled=condition):
        pool, targets = (np.tanh(x @ np.asarray(params["first"])) for x in (POOL, TARGETS))
        expected = select(pool, targets, 4, "itl", 0.3, **{"chosen" if condition else "exclude": labelled})
        params, labelled = step.params, labelled + expected.indices.tolist()
        assert step.labelled.tolist() == labelled
        assert step.labels.tolist() == LABELS[labelled].tolist()
    assert step.number == 3
    assert class_probabilities(MODEL, params, TARGETS).argmax(axis=1).tolist() == [1, 1, 2]


@pytest.mark.parametrize("restart", [True, False])
def test_training_is_gradient_descent_on_what_is_labelled(restart):
    def squared(outputs, label):
        return (outputs - label) ** 2

    values, weights = POOL @ [1.0, 2, 3, 4], np.zeros(4)
    model = Model(lambda weights, x: x, jnp.dot)
    options = {"optimizer": optax.sgd(0.01), "loss": squared, "steps": 2, "minibatch": 12, "restart": restart}
    for step in rounds(model=model, params=weights, labels=values, **options):
        weights, x = np.zeros(4) if restart else weights, POOL[step.labelled]
        if step.number == 2:  # 12 is not a whole number of passes over 8.
            weights = np.asarray(step.params)
            continue
        for _ in range(2):
            weights = weights - 0.02 * x.T @ (x @ weights - values[step.labelled]) / len(x)
        np.testing.assert_allclose(step.params, weights)


@pytest.mark.parametrize("rule", ["vtl", "random", "min-margin", "probcover"])
def test_each_label_is_asked_for_once_and_a_run_resumes_exactly(rule):
    asked = []

    def ask(indices):
        asked.extend(indices)
        return LABELS[indices].tolist()

    options = {"rule": rule, "max_candidates": 32, "max_targets": 2, "condition_on_labelled": False}
    first, second, third = rounds(labels=ask, **options)
    assert asked == third.labelled.tolist()
    assert len(set(asked)) == 12
    *_, resumed = rounds(labelled=first.labelled, rounds=2, **options)
    assert resumed.labelled.tolist() == asked
    assert resumed.loss == third.loss != second.loss


def test_only_the_candidates_are_embedded_and_then_normalized():
    sizes = []

    def embedding(model, params, inputs):
        sizes.append(len(inputs))
        return 50 * inputs

    settings = {"embedding": embedding, "max_candidates": 10, "normalize": True, "rule": "uncertainty"}
    list(rounds(**settings))
    steps = list(rounds(**settings, condition_on_labelled=True))
    assert sizes == [10, 10, 10, 10, 14, 18]
    assert steps[0].selection.gains[0] == pytest.approx(1)


def test_an_equinox_module_trains_and_compiles_once():
    traces = []

    def head(network, hidden):
        traces.append(1)
        return network.layers[1](hidden)

    model = Model(lambda network, x: network.activation(network.layers[0](x)), head)
    network = eqx.nn.MLP(4, 3, 6, depth=1, key=jax.random.key(0))
    counts = [(len(traces), step) for step in rounds(model=model, params=network, embedding="tangent")]
    assert counts[0][0] == counts[-1][0]
    assert counts[-1][1].loss < 0.1


def test_min_gain_ends_the_loop():
    assert list(rounds(min_gain=1e9)) == []


def test_labels_are_handed_over_before_a_diverged_run_stops():
    loop = rounds(params={**PARAMS, "last": np.nan * PARAMS["last"]})
    assert len(next(loop).labels) == 4
    with pytest.raises(InputError, match="training loss is nan"):
        next(loop)


def test_a_broken_item_is_named_by_its_place_in_the_pool():
    pool = np.where(np.arange(40)[:, None] == 39, np.nan, POOL)
    with pytest.raises(InputError, match="pool item 39 "):
        list(rounds(pool=pool, max_candidates=32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": jnp.dot}, "Model"),
        ({"pool": [[1, 2], [3]]}, "different shapes"),
        ({"rounds": 11}, "need 44 unlabelled items"),
        ({"embedding": "last"}, "Unknown embedding"),
        ({"noise": 1}, "Did you mean 'noise_std'"),
        ({"noise_std": -1, "labelled": [0], "labels": lambda _: 1 / 0}, "above zero"),
        ({"targets": None}, "needs targets"),
        ({"targets": None, "rule": "eig"}, "needs targets"),
        ({"rule": "EIG"}, "Did you mean 'eig'"),
        ({"targets": TARGETS[:, :2]}, "inputs of the model"),
        ({"labels": LABELS + 1}, "A label is 3"),
        ({"labels": LABELS[:5]}, "for 40 items"),
        ({"labels": np.eye(3)[LABELS]}, "whole class number"),
        ({"max_candidates": 2}, "at least 4"),
        ({"optimizer": optax.adam}, "optax"),
    ],
)
def test_bad_input_is_refused_before_the_first_round(change, message):
    with pytest.raises(InputError, match=message):
        rounds(**change)


def test_a_network_that_grows_sure_of_every_target_does_not_end_the_loop():
    def vanishing(model, params, inputs):
        return last_layer_embeddings(model, params, inputs) * (params is PARAMS)

    first, _, last = rounds(embedding=vanishing)
    assert first.labelled.tolist() == next(rounds()).labelled.tolist()
    assert len(set(last.labelled)) == 12
    with pytest.raises(InputError, match="row of zeros"):
        next(rounds(embedding=vanishing, params=dict(PARAMS)))

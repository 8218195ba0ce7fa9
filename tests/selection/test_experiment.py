"""The experiment script, on a folder of embeddings, and its network."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import finetuning
from benchmarks.finetuning_data import Data, split
from benchmarks.finetuning_networks import _convolve, _max_pool
from safebo import InputError
from safebo.plotting.selection import plot_learning_curves


@pytest.fixture
def command(tmp_path):
    labels = np.arange(80) % 4
    np.save(tmp_path / "labels.npy", np.array(["ant", "bee", "cat", "dog"])[labels])
    np.save(
        tmp_path / "embeddings.npy", np.eye(6)[labels] + np.random.default_rng(0).normal(0, 0.05, (80, 6))
    )
    settings = "--rules vtl,random --seeds 2 --targets 3 --rounds 2 --k 4"
    return [str(tmp_path), "--out", str(tmp_path / "out"), *settings.split()]


def test_a_folder_is_compared_and_resumed_under_the_same_settings_only(
    command, tmp_path, capsys, monkeypatch
):
    finetuning.main([*command, "--classes", "bee"])
    table = capsys.readouterr().out
    assert "| `vtl` | 100.0 ± 0.0% | 100.0 ± 0.0% |" in table
    assert "| `random` | 100" not in table
    assert (tmp_path / "out" / "finetuning.png").exists()

    monkeypatch.setattr(finetuning, "run_once", lambda *_: 1 / 0)
    monkeypatch.setattr(finetuning, "draw", lambda *_: None)
    finetuning.main([*command, "--classes", "bee"])
    assert capsys.readouterr().out == table
    with pytest.raises(ZeroDivisionError):
        finetuning.main([*command, "--classes", "cat"])


def test_an_unknown_class_is_named(command):
    with pytest.raises(SystemExit, match="No item has the label 'eel'"):
        finetuning.main([*command, "--classes", "eel"])


def test_the_split_is_disjoint_and_tests_on_the_target_classes():
    wanted = np.arange(100) % 2 == 0
    pool, targets, test = split(wanted, 5, seed=0)
    assert len({*pool, *targets, *test}) == 70 + 5 + len(test)
    assert wanted[[*targets, *test]].all()


def test_imbalance_removes_its_share_of_the_named_classes_and_leaves_the_test_set():
    data = Data(np.empty((2000, 1)), np.arange(2000) % 4, list("abcd"))
    protocol = finetuning.Protocol(classes=("a", "b"), targets=60)
    changes = {"removed_from_pool": 0.8, "removed_from_targets": 0.5, "thinned": ("b",)}
    plain, thinned, inside = (
        finetuning.make_split(data, dataclasses.replace(protocol, **change), seed=0)
        for change in ({}, changes, {"targets_in_pool": True})
    )
    for part, kept in [("pool", [0.2, 0.2, 1, 1]), ("targets", [1, 0.5, 1, 1])]:
        before, after = (np.bincount(data.labels[getattr(s, part)], minlength=4) for s in (plain, thinned))
        np.testing.assert_allclose(after, before * kept, atol=0.9)
    assert set(inside.pool) == {*plain.pool, *plain.targets}
    assert plain.test.tolist() == thinned.test.tolist() == inside.test.tolist()


def test_convolution_and_pooling_equal_xlas():
    random = np.random.default_rng(0)
    image, kernel = random.standard_normal((8, 8, 2)), random.standard_normal((3, 3, 2, 4))
    convolved = jax.lax.conv_general_dilated(
        image[None], kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )[0]
    expected = jax.lax.reduce_window(convolved, -jnp.inf, jax.lax.max, (2, 2, 1), (2, 2, 1), "VALID")
    np.testing.assert_allclose(jax.jit(lambda: _max_pool(_convolve(image, kernel)))(), expected)


def test_learning_curves_list_the_best_rule_first():
    curves = {"random": [[0.1, 0.2]], "vtl": [[0.1, 0.9]]}
    legend = plot_learning_curves([5, 10], curves, curves).axes[1].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["vtl", "random"]
    with pytest.raises(InputError, match="one row per seed"):
        plot_learning_curves([5], curves, curves)

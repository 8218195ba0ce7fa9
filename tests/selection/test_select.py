"""What `select` promises whatever the rule and wherever the embeddings come from."""

import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from safebo import InputError, select
from safebo.selection import RULES, load


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["plain", "repeated", "constant", "zero"])
def test_every_rule_can_take_each_allowed_row_once(case, probabilities, rule, kind):
    pool, targets = case()
    pool = {"plain": pool, "repeated": pool[np.arange(40) % 4], "constant": 0 * pool + 0.3, "zero": 0 * pool}[
        kind
    ]
    pool.flags.writeable = targets.flags.writeable = False
    options = {"chosen": [1, 5], "exclude": [0, 5, 7], "probabilities": probabilities, "seed": 3}
    selection = select(pool, targets, 36, rule, **options)
    assert sorted(selection.indices) == sorted(set(range(40)) - {0, 1, 5, 7})
    assert not np.isnan(selection.gains).any()
    assert selection.indices.tolist() == select(pool, targets, 36, rule, **options).indices.tolist()


class Tensor:
    """Like PyTorch's: NumPy can read it only once it is detached."""

    def __init__(self, array, attached=True):
        self.array, self.attached, self.dtype = array, attached, array.dtype

    def detach(self):
        return Tensor(self.array, attached=False)

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        assert not self.attached
        return self.array


SOURCES = {
    "list": np.ndarray.tolist,
    "jax": jnp.asarray,
    "jax-bfloat16": lambda rows: jnp.asarray(rows, dtype=jnp.bfloat16),
    "float16": lambda rows: rows.astype(np.float16),
    "int8": lambda rows: rows.astype(np.int8),
    "big-endian": lambda rows: rows.astype(">f4"),
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "tensor": Tensor,
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("rule", ["vtl", "itl"])
def test_any_array_gives_the_same_picks(case, monkeypatch, source, large, rule):
    pool, targets = (np.round(20 * rows) for rows in case())
    expected = select(pool, targets, 8, rule, 10, chosen=[2])
    if large:
        monkeypatch.setattr("safebo.selection.rows._CONVERT_ONCE_BYTES", 0)
        monkeypatch.setattr("safebo.selection.rows._BLOCK_ENTRIES", 1)
    selection = select(SOURCES[source](pool), SOURCES[source](targets), 8, rule, 10, chosen=[2])
    assert selection.indices.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(selection.gains, expected.gains)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_mapped_pool_is_not_copied(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("safebo.selection.rows._CONVERT_ONCE_BYTES", 2**16)
    rows = np.random.default_rng(0).standard_normal((8000, 512), dtype=np.float32)
    np.save(tmp_path / "pool.npy", rows)
    pool = load(tmp_path / "pool.npy")
    select(pool, rows[7:8], 3, dtype=dtype)
    tracemalloc.start()
    selection = select(pool, rows[7:8], 3, dtype=dtype)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert selection.indices[0] == 7
    assert peak < rows.nbytes / 4


def test_float64_is_used_without_changing_the_callers_setting(case):
    expected = select(*case(), 5)
    with jax.enable_x64(False):
        selection = select(*case(), 5)
        assert jnp.ones(1).dtype == jnp.float32
    assert type(selection.indices) is type(selection.gains) is np.ndarray
    assert selection.gains.tolist() == expected.gains.tolist()


def test_min_gain_stops_before_the_first_poor_pick(case):
    whole = select(*case(), 10)
    threshold = whole.gains[:4].min()
    assert whole.gains[4] < threshold
    assert select(*case(), 10, min_gain=threshold).indices.tolist() == whole.indices[:4].tolist()
    assert len(select(*case(), 10, min_gain=1e9)) == 0


def test_excluded_rows_are_not_conditioned_on(case):
    pool, targets = case()
    mask = np.arange(40) >= 8
    assert select(pool, targets, 5, exclude=mask).gains == pytest.approx(select(pool[:8], targets, 5).gains)
    assert select(pool, targets, 5, chosen=[3, 3]).gains == pytest.approx(
        select(pool, targets, 5, chosen={3}).gains
    )


def test_targets_are_subsampled_afresh_for_each_seed_and_batch():
    pool = np.eye(40)
    served = [
        frozenset(select(pool, pool[:20], 3, max_targets=3, seed=seed, chosen=chosen).indices)
        for seed in range(3)
        for chosen in ([], [39], [39, 38])
    ]
    assert len(set(served)) == 9
    assert all(max(rows) < 20 for rows in served)
    assert select(pool, pool[:20], 5, max_targets=3).gains.tolist() == pytest.approx([0.5, 0.5, 0.5, 0, 0])


def test_progress_goes_to_standard_error_and_is_not_redrawn_in_a_log(case, capsys):
    select(*case(), 20, progress=True)
    captured = capsys.readouterr()
    assert captured.err == "".join(f"vtl: {picks}/20 picks\n" for picks in range(2, 21, 2))
    assert captured.out == ""


def with_entry(value):
    pool = np.ones((40, 6))
    pool[17, 2] = value
    return pool


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": np.ones((3, 5))}, "6 numbers and the targets' have 5"),
        ({"pool": with_entry(np.nan)}, "pool holds NaN or infinity in row 17"),
        ({"targets": with_entry(np.inf)}, "targets holds NaN or infinity in row 17"),
        ({"pool": with_entry(1e200)}, "Row 17 of pool is too large"),
        ({"pool": with_entry(1e50), "dtype": "float32"}, "Row 17 of pool is too large for float32"),
        ({"k": 41}, "k = 41, but the pool has only 40 rows"),
        ({"k": 39, "chosen": [0], "exclude": [1]}, "only 38 rows that are neither"),
        ({"k": 0}, "k must be a whole number"),
        ({"k": 2.5}, "k must be a whole number"),
        ({"targets": None}, "vtl needs targets"),
        ({"targets": np.ones((0, 6))}, "targets is empty"),
        ({"targets": np.zeros((2, 6))}, "Every target is a row of zeros"),
        ({"targets": np.ones(6)}, "reshape"),
        ({"pool": np.ones((40, 2, 3))}, "one row per item"),
        ({"pool": [[1, 2], [3]]}, "different lengths"),
        ({"pool": [["a"]]}, "real numbers"),
        ({"pool": np.ones((40, 6), complex)}, "real numbers"),
        ({"pool": "pool.npy"}, "not a path"),
        ({"pool": scipy.sparse.eye(6)}, "sparse"),
        ({"pool": np.ma.masked_invalid(with_entry(np.nan))}, "masked"),
        ({"rule": "vlt"}, "Did you mean 'vtl'"),
        ({"noise_std": 0}, "above zero"),
        ({"noise_std": np.nan}, "NaN"),
        ({"noise_std": [1, 2]}, "single number"),
        ({"noise_std": 1e200}, "must lie between"),
        ({"noise_std": 1e-4, "dtype": "float32"}, "use float64"),
        ({"noise_std": 1e-12}, "lost in the rounding of float64"),
        ({"chosen": [40]}, "names row 40"),
        ({"exclude": [-1]}, "names row -1"),
        ({"chosen": [0.5]}, "row numbers or a mask"),
        ({"chosen": [True, False]}, "row numbers or a mask"),
        ({"max_targets": 0}, "max_targets"),
        ({"seed": -1}, "seed"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"rule": "min-margin"}, "needs probabilities"),
        ({"probabilities": np.ones((40, 3))}, "softmax"),
        ({"probabilities": np.full((39, 2), 0.5)}, "Give 40 rows"),
    ],
)
def test_bad_input_names_its_cause(case, change, message):
    pool, targets = case()
    with pytest.raises(InputError, match=message):
        select(**{"pool": pool, "targets": targets, "k": 5, **change})


def test_a_state_beyond_the_machines_memory_is_refused(case, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 10)
    with pytest.raises(InputError, match="max_targets"):
        select(*case(), 5)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: pickle.dump(np.ones((2, 2)), file), "is a pickle"),
        (lambda file: np.save(file, np.array([{}, {}])), "pickled objects"),
        (lambda file: np.savez(file, np.ones(2)), "archive"),
        (lambda file: file.write(b"1,2\n3,4\n"), "not a .npy file"),
        (lambda file: None, "is empty"),
        (lambda file: (np.save(file, np.ones((9, 9))), file.truncate(300)), "cut short"),
        (lambda file: (np.save(file, np.ones((9, 9))), file.truncate(30)), "cut short"),
    ],
)
def test_load_refuses_what_is_not_a_plain_array(tmp_path, write, message):
    with (tmp_path / "pool.npy").open("wb") as file:
        write(file)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "pool.npy")


@pytest.mark.parametrize("name", ["chosen", "exclude"])
def test_a_mask_of_whole_numbers_is_not_read_as_rows_0_and_1(case, name):
    with pytest.raises(InputError, match=f"{name} is a 0 or a 1 for each row"):
        select(*case(), 5, **{name: np.arange(40) % 2})

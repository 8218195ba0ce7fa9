"""Formulas against the same expressions in NumPy, and their slopes against finite differences."""

import numpy as np
import pytest

from safebo import InputError
from safebo.formula import Formula

COLUMNS = {"p": 0, "lambda": 1, "flow rate": 2, "v": [3, 4, 5], "w": [6, 7], "μ": 8}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-p**2 + 2*lambda/`flow rate` - 1e-1", lambda x: -(x[0] ** 2) + 2 * x[1] / x[2] - 0.1),
        ("sqrt(mean((v - p)**2) + 0.05**2)", lambda x: np.sqrt(((x[3:6] - x[0]) ** 2).mean(0) + 0.05**2)),
        ("max(abs(v - 1)) * min(w)", lambda x: np.abs(x[3:6] - 1).max(0) * x[6:8].min(0)),
        (
            "sum(max(v, p, 1)) + min(p, v[2])",
            lambda x: np.maximum(x[3:6], x[0]).clip(1).sum(0) + x[[0, 5]].min(0),
        ),
        ("exp(sin(p))\n + log(cos(\u00b5) + 2)", lambda x: np.exp(np.sin(x[0])) + np.log(np.cos(x[8]) + 2)),
        ("p**lambda + (-p)**3 + 2**+w[0]", lambda x: x[0] ** x[1] - x[0] ** 3 + 2 ** x[6]),
        ("sum(v / sum(v) * v)", lambda x: (x[3:6] ** 2).sum(0) / x[3:6].sum(0)),
    ],
)
def test_values_and_slopes(text, expected):
    formula, table = Formula(text, COLUMNS), np.random.default_rng(0).uniform(0.5, 1.5, (9, 20))
    value, slopes = formula.linearize(table[formula.columns])
    assert value == pytest.approx(expected(table), rel=1e-12)
    steps = 1e-6 * np.eye(9)[formula.columns, :, None]
    differences = [(expected(table + step) - expected(table - step)) / 2e-6 for step in steps]
    assert slopes == pytest.approx(np.array(differences), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p + lamda", "Unknown name 'lamda'. Did you mean 'lambda'"),
        ("tan(p)", "Unknown function 'tan'"),
        ("open('notes')", "Unknown function 'open'"),
        ("p.real", "may not"),
        ("[p for p in v]", "cannot be read"),
        ("p + 'text'", "may not"),
        ("p % 2", "may not"),
        ("p ^ 2", r"Write \*\*"),
        ("p² + 1", "cannot be read"),
        ("p <= 3", "compares"),
        ("p # + lambda", "cannot be read"),
        ("2 p", "cannot be read"),
        ("", "Give text"),
        ("1 + 2", "is a constant"),
        ("v - p", "gives 3 numbers"),
        ("sum(v + w)", "combines 2 elements with 3"),
        ("v[3]", r"v\[0\] to v\[2\]"),
        ("v[-1]", r"v\[0\] to v\[2\]"),
        ("p[0]", "has no elements"),
        ("sqrt(p, p)", "2 arguments"),
        ("p + 1e999", "too large"),
        pytest.param("+".join("p" * 4000), "too deeply|cannot be read", id="deep"),
        pytest.param("p" + " " * 10_000, "at most 10,000", id="long"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        Formula(text, COLUMNS)


def test_a_formula_without_a_value_neither_raises_nor_hangs():
    value, slopes = Formula("log(p) + 0 * 9**9**9**9", COLUMNS).linearize(np.array([[-1.0, 1.0]]))
    assert np.isnan(value).all()
    assert np.isfinite(slopes).all()

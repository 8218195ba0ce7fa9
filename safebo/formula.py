"""Formulas that users write, with their values and slopes.

The text is parsed into a list of NumPy operations from the tables below. It is never executed.
"""

import ast
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from safebo.errors import InputError, unknown_name

Inputs = Float[np.ndarray, "inputs *batch"]
Result = Float[np.ndarray, "*batch"]
Columns = Mapping[str, int | Sequence[int]]

_LONGEST = 10_000
_NAME = re.compile(r"`([^`]*)`|(?<![\w.])([^\W\d]\w*)")


class _Operation(NamedTuple):
    """Values have their elements along the first axis. `slopes` takes the result, and then the arguments."""

    value: Callable[..., Any]
    slopes: Callable[..., tuple[Any, ...]]


def _shared(is_chosen: np.ndarray) -> tuple[np.ndarray]:
    return (is_chosen / is_chosen.sum(axis=0),)


_OPERATORS: dict[type, _Operation] = {
    ast.Add: _Operation(np.add, lambda y, a, b: (1, 1)),
    ast.Sub: _Operation(np.subtract, lambda y, a, b: (1, -1)),
    ast.Mult: _Operation(np.multiply, lambda y, a, b: (b, a)),
    ast.Div: _Operation(np.divide, lambda y, a, b: (1 / b, -y / b)),
    ast.Pow: _Operation(np.power, lambda y, a, b: (b * a ** (b - 1), y * np.log(a))),
    ast.USub: _Operation(np.negative, lambda y, a: (-1,)),
    ast.UAdd: _Operation(np.positive, lambda y, a: (1,)),
}
# By far the most common power, and many times faster than the general one.
_SQUARE = _Operation(np.square, lambda y, a: (2 * a,))
_ELEMENTWISE = {
    "abs": _Operation(np.abs, lambda y, a: (np.sign(a),)),
    "sqrt": _Operation(np.sqrt, lambda y, a: (0.5 / y,)),
    "exp": _Operation(np.exp, lambda y, a: (y,)),
    "log": _Operation(np.log, lambda y, a: (1 / a,)),
    "sin": _Operation(np.sin, lambda y, a: (np.cos(a),)),
    "cos": _Operation(np.cos, lambda y, a: (-np.sin(a),)),
}
_REDUCTIONS = {
    "min": _Operation(lambda a: a.min(axis=0)[None], lambda y, a: _shared(a == y)),
    "max": _Operation(lambda a: a.max(axis=0)[None], lambda y, a: _shared(a == y)),
    "sum": _Operation(lambda a: a.sum(axis=0)[None], lambda y, a: (1,)),
    "mean": _Operation(lambda a: a.mean(axis=0)[None], lambda y, a: (1 / len(a),)),
}
_PAIRWISE = {
    "min": _Operation(np.minimum, lambda y, a, b: (a <= b, a > b)),
    "max": _Operation(np.maximum, lambda y, a, b: (a >= b, a < b)),
}
_FUNCTIONS = [*_ELEMENTWISE, *_REDUCTIONS]
_GRAMMAR = (
    "Use numbers, names (in backticks if they hold spaces or signs), name[3], + - * / **, and the functions "
    f"{', '.join(_FUNCTIONS)}."
)
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Subscript, ast.Name, ast.Constant, ast.Load, *_OPERATORS)


def parse(text: Any) -> tuple[ast.expr, dict[str, str]]:
    """The tree of a formula, and what each name in that tree stands for. Only its syntax is checked."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f'The formula is {text!r:.60}. Give text, such as "p - losses".')
    if len(text) > _LONGEST:
        raise InputError(f"The formula has {len(text):,} characters. Give at most {_LONGEST:,}.")
    names: dict[str, str] = {}

    # With stand-ins for all names, one may be a word of Python's, such as lambda.
    def stand_in(match: re.Match[str]) -> str:
        if match[2] is not None and not match[2].isidentifier():
            return "?"
        names[key := f"_{len(names)}"] = match[2] or match[1]
        return f" {key} "

    source, refusal = " ".join(_NAME.sub(stand_in, text).split()), f"The formula {text!r:.80}"
    if "^" in source:
        raise InputError(f"{refusal} has a ^. Write ** for a power.")
    if re.search("[<>=≤≥]", source):
        raise InputError(f"{refusal} compares. Give one side as the formula, and its limit as a keyword.")
    try:
        tree = ast.parse(source.replace("#", "?"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{refusal} cannot be read. {_GRAMMAR}") from None
    for node in ast.walk(tree):
        is_other_constant = isinstance(node, ast.Constant) and type(node.value) not in (int, float)
        if is_other_constant or not isinstance(node, _SYNTAX) or not _is_named(node, names):
            raise InputError(f"{refusal} has something that a formula may not. {_GRAMMAR}")
        if isinstance(node, ast.Call) and (name := names[ast.unparse(node.func)]) not in _FUNCTIONS:
            raise unknown_name("function", name, _FUNCTIONS)
    return tree, names


def _is_named(node: ast.AST, names: Mapping[str, str]) -> bool:
    """Only a name may be called or indexed."""
    if not isinstance(node, ast.Call | ast.Subscript | ast.Name):
        return True
    head = (
        node.func if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
    )
    return isinstance(head, ast.Name) and head.id in names


class _Step(NamedTuple):
    """A number, some columns, or an operation on the results of earlier steps."""

    what: float | np.ndarray | _Operation
    size: int = 1
    arguments: tuple[int, ...] = ()


class Formula:
    """One number, as a function of some columns of a table. It is NaN or infinite where it has no value.

    Args:
        columns: For each name that it may use, its column, or those of its elements.
        kind: What a message calls those names.

    Attributes:
        columns: Those that it uses, in rising order. Its inputs are these, along their first axis.
    """

    def __init__(self, text: str, columns: Columns, kind: str = "name") -> None:
        tree, self._names = parse(text)
        self.text, self._known, self._kind, self._steps = text, dict(columns), kind, list[_Step]()
        try:
            size = self._steps[self._add(tree)].size
        except RecursionError:
            raise InputError("The formula is nested too deeply. Shorten it, as with sum or mean.") from None
        used = [step.what for step in self._steps if isinstance(step.what, np.ndarray)]
        if not used:
            raise InputError(f"The formula {text!r:.80} is a constant. Use a {kind} in it.")
        if size > 1:
            raise InputError(
                f"The formula {text!r:.80} gives {size} numbers. Make them one, with sum, mean, min or max."
            )
        self.columns: Int[np.ndarray, " inputs"] = np.unique(np.concatenate(used))

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text, self._known, self._kind)

    def _add(self, node: ast.expr) -> int:
        """Append the steps that compute a node, and return the place of the last."""
        match node:
            case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=2)):
                return self._apply(_SQUARE, self._add(node.left))
            case ast.BinOp():
                return self._apply(_OPERATORS[type(node.op)], self._add(node.left), self._add(node.right))
            case ast.UnaryOp():
                return self._apply(_OPERATORS[type(node.op)], self._add(node.operand))
            case ast.Call(func=ast.Name(id=key)):
                return self._call(self._names[key], [self._add(each) for each in node.args])
            case ast.Constant(value=int(number) | float(number)):
                if number > np.finfo(float).max.item():
                    raise InputError("A number in the formula is too large. Check it.")
                return self._append(_Step(float(number)))
        columns = self._columns_of(node)
        return self._append(_Step(columns, len(columns)))

    def _append(self, step: _Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _apply(self, operation: _Operation, *arguments: int) -> int:
        sizes = sorted({self._steps[each].size for each in arguments} - {1})
        if len(sizes) > 1:
            raise InputError(
                f"The formula {self.text!r:.80} combines {sizes[0]} elements with {sizes[1]}. Give both "
                "sides one size."
            )
        return self._append(_Step(operation, max(sizes, default=1), arguments))

    def _call(self, name: str, arguments: list[int]) -> int:
        if len(arguments) == 1 and name in _ELEMENTWISE:
            return self._apply(_ELEMENTWISE[name], *arguments)
        if len(arguments) == 1:
            return self._append(_Step(_REDUCTIONS[name], 1, tuple(arguments)))
        if not arguments or name not in _PAIRWISE:
            raise InputError(f"{name} is given {len(arguments)} arguments in the formula. Give it one.")
        result, *others = arguments
        for other in others:
            result = self._apply(_PAIRWISE[name], result, other)
        return result

    def _columns_of(self, node: ast.expr) -> np.ndarray:
        name = self._names[ast.unparse(node.value if isinstance(node, ast.Subscript) else node)]
        form = unicodedata.normalize("NFKC", name)
        alike = [each for each in self._known if unicodedata.normalize("NFKC", each) == form]
        if name not in self._known and len(alike) != 1:
            raise unknown_name(self._kind, name, self._known)
        columns = np.array(self._known[name if name in self._known else alike[0]])
        if not isinstance(node, ast.Subscript):
            return np.atleast_1d(columns)
        if not columns.ndim:
            raise InputError(f"{name} is one number, and has no elements. Remove its brackets.")
        index = node.slice.value if isinstance(node.slice, ast.Constant) else None
        if not isinstance(index, int) or index >= len(columns):
            raise InputError(
                f"The formula asks for an element that {name} lacks. Give one from {name}[0] to "
                f"{name}[{len(columns) - 1}]."
            )
        return columns[[index]]

    def _results(self, inputs: Inputs) -> list[np.ndarray]:
        results: list[np.ndarray] = []
        for what, _, arguments in self._steps:
            if isinstance(what, _Operation):
                results.append(what.value(*(results[each] for each in arguments)))
            elif isinstance(what, np.ndarray):
                results.append(inputs[np.searchsorted(self.columns, what)])
            else:
                results.append(np.full((1,) * inputs.ndim, what))
        return results

    @np.errstate(all="ignore")
    def value(self, inputs: Inputs) -> Result:
        return self._results(inputs)[-1][0]

    @np.errstate(all="ignore")
    def linearize(self, inputs: Inputs) -> tuple[Result, Inputs]:
        """The value, and its slope along each input. A slope that does not exist is given as zero."""
        results, slopes = self._results(inputs), np.zeros(inputs.shape)
        # Each step feeds exactly one other, so the chain rule is a single pass from the end.
        weights = {len(results) - 1: np.ones_like(results[-1])}
        for at, (what, _, arguments) in reversed(list(enumerate(self._steps))):
            weight = weights.pop(at)
            if isinstance(what, np.ndarray):
                slopes[np.searchsorted(self.columns, what)] += np.where(np.isfinite(weight), weight, 0)
            elif isinstance(what, _Operation):
                partials = what.slopes(results[at], *(results[each] for each in arguments))
                for each, partial in zip(arguments, partials, strict=True):
                    product, size = weight * partial, self._steps[each].size
                    product = product.sum(axis=0)[None] if size < len(product) else product
                    weights[each] = np.broadcast_to(product, (size, *product.shape[1:]))
        return results[-1][0], slopes

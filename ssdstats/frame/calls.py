"""Function calls in a formula, such as log(x) or I(x^2). They are interpreted, never executed."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.bases import BASES, Expansion
from ssdstats.rows.cells import Values, level_key, number_label, to_factor

_MATHS: dict[str, Callable[..., Any]] = {
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "sqrt", "abs")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor")},
    "pmin": np.minimum,
    "pmax": np.maximum,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
_FACTORS = ("factor", "C", "as_factor", "relevel")
OFFSET = "offset"
CBIND = "cbind"
FUNCTIONS = ("I", OFFSET, CBIND, *_MATHS, *_FACTORS, *BASES)

Reader = Callable[[str, bool], Values]


@dataclass(frozen=True)
class Call:
    """A call, as Python source in which _0, _1, ... stand for the columns it reads."""

    source: str
    columns: tuple[str, ...]
    label: str = field(compare=False)  # as written

    @property
    def tree(self) -> ast.Call:
        try:
            tree = ast.parse(self.source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise SsdError(f"Cannot read {self.label} in the formula.") from None
        assert isinstance(tree, ast.Call)
        return tree

    @property
    def function(self) -> str:
        return self.source.partition("(")[0].strip()

    def evaluate(self, read: Reader, training: bool) -> Values:
        """The call's values. For a basis such as poly(x, 2), those of x; see `learn_basis`."""
        tree = self.tree
        interpreter = _Interpreter(self, read, training)
        if self.function in BASES and tree.args:
            return Values(interpreter.numbers(interpreter.column(tree.args[0])))
        return interpreter.column(tree)

    def arguments(self, read: Reader, count: int) -> list[Array]:
        """For a call that only marks a role, as offset() does: the numbers that it is given."""
        tree = self.tree
        if len(tree.args) != count or tree.keywords:
            raise SsdError(f"{self.label} must have {count} argument(s), without names.")
        interpreter = _Interpreter(self, read, training=False)
        return [interpreter.numbers(interpreter.column(node)) for node in tree.args]

    @property
    def argument_labels(self) -> list[str]:
        sources = map(ast.unparse, self.tree.args)
        return [re.sub(r"\b_(\d+)", lambda m: self.columns[int(m[1])], own) for own in sources]

    def learn_basis(self, numbers: Array, frequency: Array) -> Expansion:
        basis = BASES[self.function]
        tree = self.tree
        try:
            options = dict(zip(basis.arguments, tree.args[1:], strict=False))
            options |= {str(word.arg): word.value for word in tree.keywords}
            given = len(tree.args) - 1 + len(tree.keywords)
            if len(options) < given or not options.keys() <= set(basis.arguments):
                names = listing(name.replace("_", ".") for name in basis.arguments)
                raise ValueError(f"its arguments are {names}")
            constants = {name: ast.literal_eval(node) for name, node in options.items()}
            with np.errstate(all="ignore"):
                return basis.learn(numbers, frequency, **constants)
        except (TypeError, ValueError, OverflowError) as error:
            raise SsdError(f"Cannot compute {self.label}: {error}.") from error


@dataclass(frozen=True)
class _Interpreter:
    """Raises TypeError for anything outside the small language of formulas."""

    call: Call
    read: Reader
    training: bool

    def column(self, node: ast.AST) -> Values:
        label = self.call.label
        try:
            with np.errstate(all="ignore"):
                values = self.value(node)
        except (TypeError, IndexError, OverflowError, RecursionError):
            raise SsdError(f"Cannot compute {label}: check its arguments.") from None
        if not np.ndim(values.numbers):
            raise SsdError(f"{label} uses no column.")
        return values

    def value(self, node: ast.AST, as_factor: bool = False) -> Values:
        match node:
            case ast.Name(id=name):
                return self.read(self.call.columns[int(name[1:])], as_factor)
            case ast.Constant(value=str(text)):
                return Values(np.array(0.0), (text,))
            case ast.Constant(value=int(number) | float(number)):
                return Values(np.array(float(number)), logical=isinstance(number, bool))
            case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
                return self.value(inner, as_factor)
            case ast.Call(func=ast.Name(id=name), args=[inner, *more]) if name in _FACTORS:
                factor = to_factor(self.value(inner, as_factor=True))
                more += [keyword.value for keyword in node.keywords if keyword.arg == "ref"]
                if len(more) != (name == "relevel") or len(node.keywords) > len(more):
                    raise TypeError
                return self._relevel(factor, self.value(more[0])) if more else factor
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _MATHS:
                if len(args) > (2 if name in ("log", "pmin", "pmax") else 1):
                    raise TypeError
                return self._apply(_MATHS[name], [self.value(arg) for arg in args])
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
                operands = [self.value(a), self.value(b)]
                if isinstance(op, ast.Eq | ast.NotEq) and isinstance(b, ast.Constant):
                    operands = self._against_level(*operands)
                return self._apply(self._operator(op), operands)
            case ast.UnaryOp(op=unary, operand=inner):
                return self._apply(self._operator(unary), [self.value(inner)])
            case ast.BoolOp(op=joiner, values=[first, *others]):
                result = self.value(first)
                for other in others:
                    result = self._apply(self._operator(joiner), [result, self.value(other)])
                return result
        raise TypeError

    @staticmethod
    def _operator(op: ast.AST) -> Callable[..., Any]:
        if type(op) not in _OPERATORS:
            raise TypeError
        return _OPERATORS[type(op)]

    def numbers(self, values: Values) -> Array:
        if values.levels is not None:
            found = listing(values.levels, 3, quote=True)
            raise SsdError(f"{self.call.label} needs numbers, but finds text: {found}.")
        return values.numbers

    def _apply(self, function: Callable[..., Any], operands: list[Values]) -> Values:
        numbers = np.broadcast_arrays(*map(self.numbers, operands))
        result = np.asarray(function(*numbers))
        missing = np.isnan(numbers).any(axis=0)
        broken = ~np.isfinite(result) & ~missing
        if broken.any():
            raise SsdError(
                f"{self.call.label} gives {result[broken][0]} in {broken.sum():,} row(s), first "
                f"at the value {numbers[0][broken][0]:g} (columns: {listing(self.call.columns)})."
            )
        return Values(np.where(missing, np.nan, result), logical=result.dtype == bool)

    def _place(self, factor: Values, constant: Values) -> int:
        keys = [level_key(level) for level in factor.levels or ()]
        key = level_key(
            constant.levels[0] if constant.levels else number_label(float(constant.numbers))
        )
        if key not in keys and self.training:  # New data may simply lack the level.
            found = listing(factor.levels or (), quote=True)
            raise SsdError(f"{self.call.label} names a level that is not among {found}.")
        return keys.index(key) if key in keys else -1

    def _against_level(self, column: Values, constant: Values) -> list[Values]:
        if column.levels is None:
            return [column, constant]
        return [Values(column.numbers), Values(np.array(float(self._place(column, constant))))]

    def _relevel(self, factor: Values, reference: Values) -> Values:
        levels = factor.levels or ()
        first = self._place(factor, reference)
        if first < 0:
            return factor
        codes = np.where(factor.numbers == first, 0, factor.numbers + (factor.numbers < first))
        order = (levels[first], *levels[:first], *levels[first + 1 :])
        return replace(factor, numbers=codes, levels=order, declared=True)

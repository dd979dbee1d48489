"""What a formula's operators do to its terms, and how many columns that may come to."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from ssdstats.errors import SsdError
from ssdstats.numerics.columns import check_size

MOST_MODEL_COLUMNS = 1_000_000
Term = tuple[int, ...]  # variables, ascending


def check_width(columns: float, rows: int) -> None:
    if columns > MOST_MODEL_COLUMNS:
        raise SsdError(
            f"The formula expands to about {columns:,.0f} model columns; the limit is "
            f"{MOST_MODEL_COLUMNS:,}. Use lower-order interactions, or screen main effects first."
        )
    check_size(rows, int(columns))


def expand_terms(skeleton: str, dot: Sequence[Term], rows: int) -> dict[Term, None]:
    """The terms, in order, of a right side that spells variable 3 "v3", and "." "dot"."""
    try:
        return _Expander(dot, rows).expand(_syntax_tree(skeleton))
    except RecursionError:
        raise SsdError("The formula nests its terms too deeply.") from None


@lru_cache(maxsize=64)
def _syntax_tree(skeleton: str) -> Any:
    if skeleton.isalnum():  # A lone term, as in "y ~ .", need not wait for the parser to load.
        return SimpleNamespace(token=skeleton)
    import formulaic  # Whole, or a second thread could find its submodules half imported.

    try:
        tree = formulaic.parser.DefaultFormulaParser(include_intercept=False).get_ast(skeleton)
    except formulaic.errors.FormulaicError:
        tree = None
    if tree is None:
        raise SsdError(
            "Cannot read the right side of the formula. Join terms with +, check the brackets, "
            "and put a name with spaces in backticks."
        )
    return tree


@dataclass(frozen=True)
class _Expander:
    """Term algebra that checks the size of each product before forming it."""

    dot: Sequence[Term]
    rows: int

    def expand(self, node: Any) -> dict[Term, None]:
        steps = []
        # A long sum nests deeply on the left, so it is unwound and not recursed into.
        while len(getattr(node, "args", ())) == 2 and node.operator.symbol in "+-":
            steps.append((node.operator.symbol, node.args[1]))
            node = node.args[0]
        if len(getattr(node, "args", ())) == 1:
            steps.append((node.operator.symbol, node.args[0]))
            terms: dict[Term, None] = {}
        else:
            terms = self._product(node)
        for symbol, operand in reversed(steps):
            others = self.expand(operand)
            if symbol == "+":
                terms |= others
                continue
            if () in others:
                raise SsdError("Models here always have an intercept; remove '- 1' or '+ 0'.")
            for term in others:
                terms.pop(term, None)
        return terms

    def _product(self, node: Any) -> dict[Term, None]:
        if not hasattr(node, "args"):
            if node.token == "dot":
                return dict.fromkeys(self.dot)
            if node.token != "1" and not node.token.startswith("v"):
                raise SsdError(f"{node.token} is not a term. Put a name like that in backticks.")
            return {() if node.token == "1" else (int(node.token[1:]),): None}
        symbol = node.operator.symbol
        left = self.expand(node.args[0])
        if symbol in ("^", "**"):
            return self._power(left, str(node.args[1]))
        right = self.expand(node.args[1])
        if symbol == ":":
            return self._cross(left, right)
        if symbol == "*":
            return left | right | self._cross(left, right)
        outer, inner = (left, right) if symbol == "/" else (right, left)
        nested = self._cross({tuple(sorted({v for term in outer for v in term})): None}, inner)
        return outer | nested if symbol == "/" else nested

    def _cross(self, left: dict[Term, None], right: dict[Term, None]) -> dict[Term, None]:
        check_width(len(left) * len(right) / (2 if left == right else 1), self.rows)
        return dict.fromkeys(tuple(sorted({*a, *b})) for a in left for b in right)

    def _power(self, terms: dict[Term, None], exponent: str) -> dict[Term, None]:
        if not exponent.isdecimal() or int(exponent) < 1:
            raise SsdError("'^' in a formula needs a whole number; for arithmetic, write I(x^0.5).")
        sizes = range(1, min(int(exponent), len(terms)) + 1)
        check_width(sum(math.comb(len(terms), size) for size in sizes[:20]), self.rows)
        groups = (group for size in sizes for group in itertools.combinations(terms, size))
        return dict.fromkeys(tuple(sorted({v for term in group for v in term})) for group in groups)

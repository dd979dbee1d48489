"""What a formula's operators do to its terms, and how many columns that may come to."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ssdstats.errors import SsdError
from ssdstats.frame.syntax import CALL, DOT, NAME, NUMBER, TEXT, Node
from ssdstats.numerics.columns import check_size

MOST_MODEL_COLUMNS = 1_000_000
Term = tuple[int, ...]  # variables, ascending
Terms = dict[Term, None]  # an ordered set
_INTERCEPT: Term = ()
_NO_INTERCEPT = "Models here always have an intercept; remove '- 1' or '+ 0'."
_PRODUCTS = (":", "*", "/", "%in%")


def check_width(columns: float, rows: int) -> None:
    if columns > MOST_MODEL_COLUMNS:
        raise SsdError(
            f"The formula expands to about {columns:,.0f} model columns; the limit is "
            f"{MOST_MODEL_COLUMNS:,}. Use lower-order interactions, or screen main effects first."
        )
    check_size(rows, int(columns))


def _unbracketed(node: Node) -> Node:
    return _unbracketed(node.args[0]) if node.is_operator("(") else node


def _is_variable(node: Node) -> bool:
    """As in R, so is a comparison in brackets."""
    operators = ("+", "-", "(", "^", *_PRODUCTS)
    return node.kind in (NAME, CALL) or (bool(node.args) and node.value not in operators)


@dataclass(frozen=True)
class Expander:
    """Term algebra that checks the size of each product before forming it."""

    number_of: Callable[[Node], int]  # a variable's
    dot: Callable[[], Iterable[int]]
    rows: int

    def expand(self, node: Node) -> Terms:
        """The terms in order, with () for the intercept."""
        if node.kind == DOT:
            return dict.fromkeys(zip(self.dot(), strict=True))
        if node.kind in (NUMBER, TEXT):
            return self._constant(node)
        if node.is_operator("|"):
            raise SsdError(
                f"The formula has '|' in {node.text[:40]!r}. There are no random effects here: "
                "adjust for a group with factor(g). For 'or', write I(a | b)."
            )
        if _is_variable(node):
            return {(self.number_of(node),): None}
        if node.value in ("+", "-", "("):
            return self._sum([node] if node.value == "-" else node.args)
        return self._power(node) if node.value == "^" else self._product(node)

    def _constant(self, node: Node) -> Terms:
        if node.value == 0:
            raise SsdError(_NO_INTERCEPT)
        if node.value != 1:
            raise SsdError(
                f"{node.text} is not a term. Put arithmetic in I(), and such a name in backticks."
            )
        return {_INTERCEPT: None}

    def _sum(self, parts: Iterable[Node]) -> Terms:
        terms: Terms = {}
        for part in parts:
            if not part.is_operator("-"):
                terms |= self.expand(part)
                continue
            for term in self.expand(part.args[0]):
                if term == _INTERCEPT:
                    raise SsdError(_NO_INTERCEPT)
                terms.pop(term, None)
        return terms

    def _product(self, node: Node) -> Terms:
        symbol = node.value
        names_a_column = any(own.kind in (NAME, DOT) for own in node.args[1].walk())
        if symbol == "%in%" and not names_a_column:
            raise SsdError(f"Between terms, %in% nests one in another. Write I({node.text}).")
        left, right = map(self.expand, node.args)
        if _INTERCEPT in left | right:
            raise SsdError(f"In a formula, '{symbol}' crosses terms. Write I({node.text}).")
        if symbol == ":":
            return self._cross(left, right)
        if symbol == "*":
            return left | right | self._cross(left, right)
        outer, inner = (left, right) if symbol == "/" else (right, left)
        nested = self._cross({tuple(sorted({v for term in outer for v in term})): None}, inner)
        return outer | nested if symbol == "/" else nested

    def _cross(self, left: Terms, right: Terms) -> Terms:
        check_width(len(left) * len(right) / (2 if left == right else 1), self.rows)
        return dict.fromkeys(tuple(sorted({*a, *b})) for a in left for b in right)

    def _power(self, node: Node) -> Terms:
        base, exponent = map(_unbracketed, node.args)
        power = float(exponent.value) if exponent.kind == NUMBER else 0.0
        if power < 1 or power % 1:
            raise SsdError(
                f"'^' in a formula needs a whole number; for arithmetic, write I({node.text})."
            )
        if _is_variable(base):
            raise SsdError(
                f"In a formula, '^' crosses terms, so {node.text} would be just {base.text}. "
                f"For a power, write I({node.text})."
            )
        terms = self.expand(base)
        sizes = range(1, min(int(power), len(terms)) + 1)
        check_width(sum(math.comb(len(terms), size) for size in sizes[:20]), self.rows)
        groups = (group for size in sizes for group in itertools.combinations(terms, size))
        return dict.fromkeys(tuple(sorted({v for term in group for v in term})) for group in groups)

"""From a formula's text and a table's columns to a Formula, with R's meaning."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import polars as pl

from ssdstats.errors import SsdError
from ssdstats.frame.algebra import Expander
from ssdstats.frame.bases import BASES
from ssdstats.frame.calls import LOGICAL, Call
from ssdstats.frame.formula import Formula, Variable, columns_of, is_cbind, is_surv, label_of
from ssdstats.frame.functions import OFFSET, STRATA, check_known
from ssdstats.frame.syntax import (
    CALL,
    DOT,
    NAME,
    NUMBER,
    OPERATOR,
    Node,
    has_one_tilde,
    read_expression,
)
from ssdstats.frame.table import Header

_CONSTANTS: dict[str, tuple[str, str | float]] = {  # unless the table has a column of that name
    **dict.fromkeys(("TRUE", "True", "T"), (LOGICAL, 1.0)),
    **dict.fromkeys(("FALSE", "False", "F"), (LOGICAL, 0.0)),
    "NA": (LOGICAL, "nan"),  # As a float it would not equal itself.
    "Inf": (NUMBER, math.inf),
    "pi": (NUMBER, math.pi),
}
_BAD_RESPONSE = (
    "The left of '~' must be one column, or a call such as I(stage > 2) or cbind(ok, bad). "
    "Put a name with spaces or symbols in backticks."
)


def parse(text: str, header: Header, reserved: Iterable[str] = ()) -> Formula:
    """Read a formula against a table's columns. `reserved` columns are left out of "."."""
    if not has_one_tilde(text):
        raise SsdError(f"The formula {text[:80]!r} needs one '~', as in 'death ~ age + sex'.")
    if text.lstrip().startswith("~"):
        raise SsdError(_BAD_RESPONSE)
    left, right = read_expression(text).args
    if left.kind == CALL and left.value in BASES:  # scale(y) is then worked out as it is read.
        left = Node(OPERATOR, "(", (left,), text=left.text)
    response = _variable(left, header)
    if not columns_of(response):
        raise SsdError(_BAD_RESPONSE)
    right, offsets, strata = _without_fixtures(right, header)
    if strata is not None and not is_surv(response):
        raise SsdError("strata() is for a Surv() response. To adjust for a group, write factor(g).")
    fixed = (response, *offsets, *filter(None, [strata]))
    roles = (name for variable in fixed for name in columns_of(variable))
    numbering = _Numbering(header, left_out={*roles, *reserved})
    expanded = Expander(numbering.number_of, numbering.dot, header.table.height).expand(right)
    terms = sorted(filter(None, expanded), key=len)
    variables = list(numbering.numbers)
    formula = Formula(response, variables, terms, frozenset(numbering.named), offsets, strata)
    if len(terms) != len(variables) or len(terms and terms[-1]) > 1:
        formula = formula.with_terms(terms)[0]
    for variable in numbering.named.intersection(formula.variables):
        _check_predictor(variable, response)
    return formula


def starts_with_surv(text: object) -> bool:
    return isinstance(text, str) and re.match(r"\s*(\w+::)?Surv\s*\(", text) is not None


def parse_call(text: str, columns: Iterable[str]) -> Call:
    """One call as it was written, given the columns that it reads."""
    return _call(read_expression(text), Header(pl.DataFrame(schema=list(columns))))


def _check_predictor(variable: Variable, response: Variable) -> None:
    """The n of cbind(ok, n - ok) may be a predictor, but ok may not."""
    used = set(columns_of(variable))
    counts = response.argument_labels if is_cbind(response) or is_surv(response) else ()
    if used.issuperset(columns_of(response)) or not used.isdisjoint(counts):
        raise SsdError(f"The response also appears as a predictor, in {label_of(variable)!r}.")


def _calls(node: Node, *functions: str) -> bool:
    return node.kind == CALL and node.value in functions


def _without_fixtures(right: Node, header: Header) -> tuple[Node, tuple[Call, ...], Call | None]:
    """The rest of the right side, the offsets, and all the strata as one."""
    parts = right.args if right.is_operator("+") else (right,)
    offsets = dict.fromkeys(_call(part, header) for part in parts if _calls(part, OFFSET))
    others = tuple(part for part in parts if not _calls(part, OFFSET, STRATA))
    strata = None
    if args := tuple(arg for part in parts if _calls(part, STRATA) for arg in part.args):
        text = f"{STRATA}({', '.join(arg.text for arg in args)})"
        strata = _call(read_expression(text), header)
    return Node(OPERATOR, "+", others), tuple(offsets), strata


@dataclass
class _Numbering:
    """Variables are numbered in order of appearance."""

    header: Header
    left_out: set[str]
    numbers: dict[Variable, int] = field(default_factory=dict)
    named: set[Variable] = field(default_factory=set)

    def number_of(self, node: Node) -> int:
        if _calls(node, OFFSET, STRATA):
            raise SsdError(f"{node.text} must be added to the formula by itself, with '+'.")
        variable = _variable(node, self.header)
        if node.kind == OPERATOR:  # In brackets, it stays one term in any formula made from this.
            variable = _call(Node(OPERATOR, "(", (node,), text=f"({node.text})"), self.header)
        self.named.add(variable)
        return self.numbers.setdefault(variable, len(self.numbers))

    def dot(self) -> list[int]:
        numbers = self.numbers
        left_out = self.left_out
        fresh = [name for name in self.header.names if name not in left_out and name not in numbers]
        known = [v for name, v in numbers.items() if isinstance(name, str) and name not in left_out]
        first = len(numbers)
        numbers.update(zip(fresh, itertools.count(first)))
        return [*known, *range(first, len(numbers))]


def _variable(node: Node, header: Header) -> Variable:
    return _column(node, header) if node.kind == NAME else _call(node, header)


def _column(node: Node, header: Header) -> str:
    name = str(node.value)
    unescaped = re.sub(r"\\([`\\])", r"\1", name) if "\\" in name else name
    return header.find(unescaped if header.match(unescaped) is not None else name)


def _call(node: Node, header: Header) -> Call:
    tree = _resolved(node, header)
    columns = dict.fromkeys(str(own.value) for own in tree.walk() if own.kind == NAME)
    return Call(tree, tuple(columns))


def _resolved(node: Node, header: Header) -> Node:
    """With each name made a column's or a constant."""
    if node.kind == DOT:
        raise SsdError("'.' stands for terms, so it cannot be the response or be inside a call.")
    if node.kind == CALL:
        check_known(str(node.value), len(node.args))
    if node.kind != NAME:
        return replace(node, args=tuple(_resolved(arg, header) for arg in node.args))
    if node.text in _CONSTANTS and header.match(node.text) is None:
        return replace(node, kind=_CONSTANTS[node.text][0], value=_CONSTANTS[node.text][1])
    return replace(node, value=_column(node, header))

"""From a formula's text to its terms, with R's meaning.

Names and calls are swapped for placeholders before formulaic parses the operators, so no
column name is ever read as syntax.
"""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import polars as pl

from ssdstats.errors import SsdError, listing
from ssdstats.frame.algebra import Term, expand_terms
from ssdstats.frame.calls import FUNCTIONS, OFFSET, Call
from ssdstats.frame.formula import NAME, Formula, Variable, columns_of, is_cbind, label_of, quote
from ssdstats.frame.table import Header

_TOKEN = re.compile(
    rf"`(?P<quoted>(?:[^`\\]|\\.)*)`|(?P<text>\"[^\"]*\"|'[^']*')|(?P<word>%in%|\*\*)"
    rf"|(?P<function>{NAME})\s*\(|(?P<keyword>{NAME})\s*=(?!=)|(?P<name>{NAME})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?!\w))|(?P<digits>\d[\w.]*)|(?P<other>\S)",
    re.DOTALL,
)
_AS_PYTHON = {"^": "**", "&": " and ", "|": " or "}
_TILDE = ("other", "~")
Piece = tuple[str, Any]  # a kind of token and its text, or "variable" and a Variable


def parse(text: str, header: Header, reserved: Iterable[str] = ()) -> Formula:
    """Read a formula against a table's columns. `reserved` columns are left out of "."."""
    pieces = _scan(text, header)
    if pieces.count(_TILDE) != 1:
        raise SsdError(f"The formula {text[:80]!r} needs one '~', as in 'death ~ age + sex'.")
    middle = pieces.index(_TILDE)
    response = _response(pieces[:middle])
    right, offsets = _without_offsets(pieces[middle + 1 :])
    roles = (name for variable in (response, *offsets) for name in columns_of(variable))
    variables, terms = _terms(right, header, left_out={*roles, *reserved})
    named = frozenset(piece for kind, piece in right if kind == "variable")
    formula = Formula(response, variables, terms, named, offsets)
    if len(terms) != len(variables) or len(terms and terms[-1]) > 1:
        formula = formula.with_terms(terms)[0]
    for variable in named.intersection(formula.variables):
        _check_predictor(variable, response)
    return formula


def parse_call(text: str, columns: Iterable[str]) -> Call:
    """One call as it was written, given the columns that it reads."""
    match _scan(text, Header(pl.DataFrame(schema=list(columns)))):
        case [("variable", Call() as call)]:
            return call
    raise SsdError(f"{text[:80]!r} is not a call.")


def _check_predictor(variable: Variable, response: Variable) -> None:
    """The n of cbind(ok, n - ok) may be a predictor, but ok may not."""
    used = set(columns_of(variable))
    counts = response.argument_labels if is_cbind(response) else ()
    if used.issuperset(columns_of(response)) or not used.isdisjoint(counts):
        raise SsdError(f"The response also appears as a predictor, in {label_of(variable)!r}.")


def _response(pieces: list[Piece]) -> Variable:
    match pieces:
        case [("variable", variable)]:
            return variable
        case [("variable", str(part)), ("other", "/"), ("variable", str(whole))]:
            return Call("I( _0 / _1 )", (part, whole), f"{quote(part)}/{quote(whole)}")
    raise SsdError(
        "The left of '~' must be one column, or a call such as I(stage > 2) or cbind(ok, bad). "
        "Put a name with spaces or symbols in backticks."
    )


def _without_offsets(pieces: list[Piece]) -> tuple[list[Piece], tuple[Call, ...]]:
    """Each offset gives way to a 1, which adds no term."""
    rest = list(pieces)
    offsets = []
    depth = 0
    texts = ["+", *(piece for _, piece in pieces), "+"]
    for k, (before, piece, after) in enumerate(zip(texts, texts[1:], texts[2:], strict=False)):
        depth += (piece == "(") - (piece == ")")
        if isinstance(piece, Call) and piece.function == OFFSET:
            if depth or before != "+" or after not in ("+", "-"):
                raise SsdError(f"{piece.label} must be added to the formula by itself, with '+'.")
            offsets.append(piece)
            rest[k] = ("number", "1")
    return rest, tuple(dict.fromkeys(offsets))


def _terms(
    pieces: list[Piece], header: Header, left_out: set[str]
) -> tuple[list[Variable], list[Term]]:
    """The variables in order of appearance, and the terms with main effects first."""
    number: dict[Variable, int] = {}
    skeleton = []
    dot: list[Term] = []
    for kind, piece in pieces:
        if kind == "variable":
            piece = f"v{number.setdefault(piece, len(number))}"
        elif piece == ".":
            fresh = [name for name in header.names if name not in left_out and name not in number]
            known = [
                number[name] for name in number if isinstance(name, str) and name not in left_out
            ]
            dot = list(zip([*known, *range(len(number), len(number) + len(fresh))], strict=False))
            number.update(zip(fresh, itertools.count(len(number))))
            piece = "dot"
        elif kind not in ("number", "word") and piece not in tuple("+-*:^/()"):
            raise SsdError(
                f"The formula has {piece!r} where a term or operator belongs. Put a name with "
                "symbols in backticks, and arithmetic in I()."
            )
        skeleton.append(piece)
    terms = expand_terms(" ".join(skeleton), dot, header.table.height)
    return list(number), sorted(filter(None, terms), key=len)


def _scan(text: str, header: Header) -> list[Piece]:
    tokens = iter(_TOKEN.finditer(text))
    pieces: list[Piece] = []
    for token in tokens:
        kind = str(token.lastgroup)
        if kind == "function":
            pieces.append(("variable", _scan_call(text, token, tokens, header)))
        elif kind in ("quoted", "name", "digits"):
            pieces.append(("variable", _column(token, header)))
        else:
            pieces.append((kind, token.group()))
    return pieces


def _column(token: re.Match[str], header: Header) -> str:
    name = token.group() if token["quoted"] is None else token["quoted"]
    unescaped = re.sub(r"\\([`\\])", r"\1", name)
    return header.find(unescaped if header.match(unescaped) is not None else name)


def _scan_call(text: str, first: re.Match[str], tokens: Any, header: Header) -> Call:
    source = []
    depth = 0
    columns: dict[str, int] = {}
    for token in itertools.chain([first], tokens):
        kind = token.lastgroup
        piece = token.group()
        if kind == "function":
            name = token["function"].removeprefix("np.").replace(".", "_")
            if name not in FUNCTIONS:
                known = listing((own.replace("_", ".") for own in FUNCTIONS), 30)
                raise SsdError(f"Formulas do not support {token['function']}(). They know {known}.")
            piece = name + "("
        elif piece in ("TRUE", "FALSE", "True", "False") and header.match(piece) is None:
            piece = piece.title()
        elif kind in ("quoted", "name", "digits"):
            piece = f" _{columns.setdefault(_column(token, header), len(columns))} "
        elif piece == "!" and text[token.end() : token.end() + 1] != "=":
            piece = " not "
        elif kind == "other":
            piece = _AS_PYTHON.get(piece, piece)
        source.append(piece)
        depth += (kind == "function" or piece == "(") - (piece == ")")
        if not depth:
            return Call("".join(source), tuple(columns), text[first.start() : token.end()])
    raise SsdError(f"The formula does not close the bracket of {first.group()!r}.")

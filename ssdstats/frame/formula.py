"""From a formula's text to its terms, with R's meaning.

Names and calls are swapped for placeholders before formulaic parses the operators, so no
column name is ever read as syntax.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.algebra import Term, expand_terms
from ssdstats.frame.calls import FUNCTIONS, Call
from ssdstats.frame.table import Header, nearest_name

Variable = str | Call  # A string is a column's name.
TermKey = frozenset[Variable]  # A term, in any formula.

_NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*"
_TOKEN = re.compile(
    rf"`(?P<quoted>(?:[^`\\]|\\.)*)`|(?P<text>\"[^\"]*\"|'[^']*')|(?P<word>%in%|\*\*)"
    rf"|(?P<function>{_NAME})\s*\(|(?P<keyword>{_NAME})\s*=(?!=)|(?P<name>{_NAME})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?!\w))|(?P<digits>\d[\w.]*)|(?P<other>\S)",
    re.DOTALL,
)
_AS_PYTHON = {"^": "**", "&": " and ", "|": " or "}


def quote(variable: Variable) -> str:
    """A variable as a formula must spell it."""
    if isinstance(variable, Call):
        return variable.label
    if re.fullmatch(_NAME, variable):
        return variable
    return "`" + re.sub(r"([`\\])", r"\\\1", variable) + "`"


def label_of(variable: Variable) -> str:
    return variable.label if isinstance(variable, Call) else variable


def columns_of(variable: Variable) -> tuple[str, ...]:
    return variable.columns if isinstance(variable, Call) else (variable,)


@dataclass(frozen=True, eq=False)
class Formula:
    response: Variable
    variables: Sequence[Variable]
    terms: Sequence[Term]  # main effects first
    named: frozenset[Variable]  # the variables written out, not just reached through "."

    @cached_property
    def main_effect(self) -> Array:
        """Each term's variable, or -1 for an interaction."""
        return np.array([-1 if term[1:] else term[0] for term in self.terms], np.int64)

    @cached_property
    def degree(self) -> Array:
        """How many variables each term crosses."""
        degree, crossed = np.ones(len(self.terms), np.int64), np.flatnonzero(self.main_effect < 0)
        degree[crossed] = [len(self.terms[t]) for t in crossed.tolist()]
        return degree

    @cached_property
    def calls(self) -> list[int]:
        if all(isinstance(variable, str) for variable in self.named):
            return []
        return [v for v, variable in enumerate(self.variables) if isinstance(variable, Call)]

    @cached_property
    def variable_labels(self) -> list[str]:
        """Plain names, but in backticks where one could pass for the intercept or another term."""
        calls = {variable.label for variable in self.named if isinstance(variable, Call)}
        crossed = len(self.terms) > 0 and len(self.terms[-1]) > 1
        return [
            f"`{name}`"
            if isinstance(name, str)
            and (name in calls or name == "Intercept" or (crossed and ":" in name))
            else label_of(name)
            for name in self.variables
        ]

    @cached_property
    def labels(self) -> list[str]:
        names = self.variable_labels
        return [":".join([names[v] for v in term]) for term in self.terms]

    def code(self, term: int) -> str:
        return ":".join(quote(self.variables[v]) for v in self.terms[term])

    def text(self, terms: Iterable[int]) -> str:
        return f"{quote(self.response)} ~ {' + '.join(map(self.code, terms)) or '1'}"

    @cached_property
    def place(self) -> dict[Term, int]:
        return {term: t for t, term in enumerate(self.terms)}

    @cached_property
    def parents(self) -> list[tuple[int, int]]:
        """Pairs of an interaction and a term that it contains."""
        return [
            (t, self.place[part])
            for t in np.flatnonzero(self.main_effect < 0).tolist()
            for size in range(1, len(self.terms[t]))
            for part in itertools.combinations(self.terms[t], size)
            if part in self.place
        ]

    @cached_property
    def keys(self) -> list[TermKey]:
        return [frozenset(self.variables[v] for v in term) for term in self.terms]

    def keys_of(self, chosen: Array) -> frozenset[TermKey]:
        variables, terms = self.variables, np.flatnonzero(chosen).tolist()
        return frozenset(frozenset(variables[v] for v in self.terms[t]) for t in terms)

    def flags_of(self, keys: frozenset[TermKey]) -> Array:
        return np.array([key in keys for key in self.keys], bool)

    def joined(self, other: "Formula") -> "Formula":
        """The terms of both, all as if written out."""
        variables = list(dict.fromkeys([*self.variables, *other.variables]))
        number = {variable: v for v, variable in enumerate(variables)}
        keys = dict.fromkeys([*self.keys, *other.keys])
        terms = sorted((tuple(sorted(number[own] for own in key)) for key in keys), key=len)
        return Formula(other.response, variables, terms, frozenset(variables))

    def with_parents(self, chosen: Array) -> Array:
        """Flag also the terms that the flagged interactions contain, along the last axis."""
        if not self.parents:
            return chosen
        closed = chosen.copy()
        term, parent = self._parent_pairs
        *rows, pairs = np.nonzero(chosen[..., term])
        closed[(*rows, parent[pairs])] = True
        return closed

    @cached_property
    def _parent_pairs(self) -> Array:
        return np.array(self.parents).T

    def shiftable(self, term: Term) -> Term:
        """The variables of an interaction whose zero can move without changing the model.

        Shifting them adds lower terms to the product, which the formula must already hold.
        """
        lower, shiftable = [term], []
        for v in term:
            without = [tuple(u for u in other if u != v) for other in lower]
            if all(not other or other in self.place for other in without):
                lower += without
                shiftable.append(v)
        return tuple(shiftable)

    def with_terms(self, terms: Iterable[Term]) -> tuple["Formula", list[int]]:
        """The formula of these terms alone, and the old numbers of its variables."""
        terms = list(terms)
        used = sorted({v for term in terms for v in term})
        number = {old: new for new, old in enumerate(used)}
        renumbered = [tuple([number[v] for v in term]) for term in terms]
        return Formula(
            self.response, [self.variables[v] for v in used], renumbered, self.named
        ), used

    def find_terms(self, names: str | Iterable[str] | None, role: str) -> Array:
        """Flag the terms named, by label or as a formula would spell them."""
        flags = np.zeros(len(self.terms), bool)
        if names is None:
            return flags
        if not isinstance(names, Iterable):
            raise SsdError(f"{role} must be a term's name or a list of them, not {names!r}.")
        lookup = dict(zip(self.labels, range(flags.size), strict=True))
        for name in [names] if isinstance(names, str) else names:
            if name not in lookup:
                lookup = {_spelling(self.code(t)): t for t in range(flags.size)} | lookup
            found = lookup.get(name, lookup.get(_spelling(str(name))))
            if found is None:
                hint = (
                    f" The nearest is {nearest_name(str(name), self.labels)!r}." if lookup else ""
                )
                raise SsdError(f"{role} names {name!r}, which is not a term of the model.{hint}")
            flags[found] = True
        return flags


def _spelling(code: str) -> str:
    return ":".join(sorted(re.sub(r"[\s`]", "", code).split(":")))


def parse(text: str, header: Header, rows: int, reserved: Iterable[str] = ()) -> Formula:
    """Read a formula against a table's columns. `reserved` columns are left out of "."."""
    pieces = _scan(text, header)
    if pieces.count(("other", "~")) != 1:
        raise SsdError(f"The formula {text[:80]!r} needs one '~', as in 'death ~ age + sex'.")
    if pieces.index(("other", "~")) != 1 or pieces[0][0] != "variable":
        raise SsdError(
            "The left of '~' must be one column, or a call such as I(stage > 2). "
            "Put a name with spaces or symbols in backticks."
        )
    response = pieces[0][1]
    left_out = {*columns_of(response), *reserved}
    number: dict[Variable, int] = {}
    skeleton, dot, named = [], [], set()
    for kind, piece in pieces[2:]:
        if kind == "variable":
            named.add(piece)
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
    terms = expand_terms(" ".join(skeleton), dot, rows)
    formula = Formula(
        response, list(number), sorted(filter(None, terms), key=len), frozenset(named)
    )
    if len(formula.terms) != len(number) or len(formula.terms and formula.terms[-1]) > 1:
        formula = formula.with_terms(formula.terms)[0]
    for variable in named.intersection(formula.variables):
        if set(columns_of(response)) <= set(columns_of(variable)):
            raise SsdError(f"The response also appears as a predictor, in {label_of(variable)!r}.")
    return formula


def _scan(text: str, header: Header) -> list[tuple[str, Any]]:
    tokens = iter(_TOKEN.finditer(text))
    pieces: list[tuple[str, Any]] = []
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
    source, depth = [], 0
    columns: dict[str, int] = {}
    for token in itertools.chain([first], tokens):
        kind, piece = token.lastgroup, token.group()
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

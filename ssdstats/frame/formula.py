"""The Formula: a response, variables, the terms made of them, and offsets."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.frame.algebra import Term
from ssdstats.frame.calls import Call
from ssdstats.frame.functions import CBIND, SURV
from ssdstats.frame.syntax import NAME_PATTERN
from ssdstats.frame.table import nearest_name

Variable = str | Call  # A string is a column's name.
TermKey = frozenset[Variable]  # A term, in any formula.


def quote(variable: Variable) -> str:
    """A variable as a formula must spell it."""
    if isinstance(variable, Call):
        return variable.label
    if re.fullmatch(NAME_PATTERN, variable):
        return variable
    return "`" + re.sub(r"([`\\])", r"\\\1", variable) + "`"


def label_of(variable: Variable) -> str:
    return variable.label if isinstance(variable, Call) else variable


def columns_of(variable: Variable) -> tuple[str, ...]:
    return variable.columns if isinstance(variable, Call) else (variable,)


def is_cbind(variable: Variable) -> TypeGuard[Call]:
    return isinstance(variable, Call) and variable.function == CBIND


def is_surv(variable: Variable) -> TypeGuard[Call]:
    return isinstance(variable, Call) and variable.function == SURV


@dataclass(frozen=True, eq=False)
class Formula:
    response: Variable
    variables: Sequence[Variable]
    terms: Sequence[Term]  # main effects first
    named: frozenset[Variable]  # the variables written out, not just reached through "."
    offsets: tuple[Call, ...] = ()  # Their sum is added to the linear predictor.
    strata: Call | None = None  # each with its own baseline hazard

    @property
    def fixtures(self) -> tuple[Call, ...]:
        """What stands on the right of every model, but is no term."""
        return (*self.offsets, *filter(None, [self.strata]))

    @property
    def columns(self) -> set[str]:
        """All that it reads from a table."""
        variables = (self.response, *self.variables, *self.fixtures)
        return {name for variable in variables for name in columns_of(variable)}

    @cached_property
    def main_effect(self) -> Array:
        """Each term's variable, or -1 for an interaction."""
        return np.array([-1 if term[1:] else term[0] for term in self.terms], np.int64)

    @cached_property
    def degree(self) -> Array:
        """How many variables each term crosses."""
        degree = np.ones(len(self.terms), np.int64)
        crossed = np.flatnonzero(self.main_effect < 0)
        degree[crossed] = [len(self.terms[t]) for t in crossed.tolist()]
        return degree

    @cached_property
    def calls(self) -> list[int]:
        if all(isinstance(variable, str) for variable in self.named):
            return []
        return [v for v, variable in enumerate(self.variables) if isinstance(variable, Call)]

    @cached_property
    def computed(self) -> Array:
        """Flags the terms that are not a column as it stands."""
        flags = self.main_effect < 0
        return flags | np.isin(self.main_effect, self.calls) if self.calls else flags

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
        parts = [*map(self.code, terms), *map(quote, self.fixtures)]
        return f"{quote(self.response)} ~ {' + '.join(parts) or '1'}"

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
        variables = self.variables
        terms = np.flatnonzero(chosen).tolist()
        return frozenset(frozenset(variables[v] for v in self.terms[t]) for t in terms)

    def flags_of(self, keys: frozenset[TermKey]) -> Array:
        return np.array([key in keys for key in self.keys], bool)

    def joined(self, other: Formula) -> Formula:
        """The terms of both, all as if written out, with the other's response and offsets."""
        variables = list(dict.fromkeys([*self.variables, *other.variables]))
        number = {variable: v for v, variable in enumerate(variables)}
        keys = dict.fromkeys([*self.keys, *other.keys])
        terms = sorted((tuple(sorted(number[own] for own in key)) for key in keys), key=len)
        return replace(other, variables=variables, terms=terms, named=frozenset(variables))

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
        lower = [term]
        shiftable = []
        for v in term:
            without = [tuple(u for u in other if u != v) for other in lower]
            if all(not other or other in self.place for other in without):
                lower += without
                shiftable.append(v)
        return tuple(shiftable)

    def with_terms(self, terms: Iterable[Term]) -> tuple[Formula, list[int]]:
        """The formula of these terms alone, and the old numbers of its variables."""
        terms = list(terms)
        used = sorted({v for term in terms for v in term})
        number = {old: new for new, old in enumerate(used)}
        renumbered = [tuple([number[v] for v in term]) for term in terms]
        variables = [self.variables[v] for v in used]
        return replace(self, variables=variables, terms=renumbered), used

    def find_terms(self, names: str | Iterable[str] | None, role: str) -> Array:
        """Flag the terms named, by label or as a formula would spell them."""
        flags = np.zeros(len(self.terms), bool)
        if names is None:
            return flags
        if not isinstance(names, Iterable):
            raise SsdError(f"{role} must be a term's name or a list of them, not {names!r}.")
        flags[self.numbers_of([names] if isinstance(names, str) else names, role)] = True
        return flags

    def numbers_of(self, names: Iterable[str], role: str) -> list[int]:
        count = len(self.terms)
        lookup = dict(zip(self.labels, range(count), strict=True))
        numbers = []
        for name in names:
            if name not in lookup:
                lookup = {_spelling(self.code(t)): t for t in range(count)} | lookup
            found = lookup.get(name, lookup.get(_spelling(str(name))))
            if found is None:
                hint = (
                    f" The nearest is {nearest_name(str(name), self.labels)!r}." if lookup else ""
                )
                raise SsdError(f"{role} names {name!r}, which is not a term of the model.{hint}")
            numbers.append(found)
        return numbers


def _spelling(code: str) -> str:
    return ":".join(sorted(re.sub(r"[\s`]", "", code).split(":")))

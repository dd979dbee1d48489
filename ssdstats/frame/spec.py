"""The ModelSpec: a formula and all that was learnt from the rows, but no rows."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.algebra import Term, check_width
from ssdstats.frame.bases import Expansion
from ssdstats.frame.formula import Formula, Variable
from ssdstats.frame.scope import Memory
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import (
    check_size,
    column_values,
    indicator_store,
    join_columns,
    pick_columns,
    store_blocks,
)
from ssdstats.numerics.regression import with_intercept
from ssdstats.rows.cells import as_codes

_MANY_LEVELS = 8  # From this many columns, a factor's are sparse.


@dataclass(frozen=True)
class Factor:
    """A level's code is its place in `levels`."""

    levels: tuple[str, ...]
    seen: tuple[int, ...]  # in the training rows; the first is the reference
    commonest: int
    logical: bool = False

    def name(self, code: int) -> str:
        return self.levels[code]

    def codes(self, values: Array) -> Array:
        """A gap, or a level that the training rows lack, is taken for their commonest."""
        lookup = np.full(len(self.levels) + 1, self.commonest)
        lookup[list(self.seen)] = self.seen
        return lookup[as_codes(values, -1)]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec:
    """How variables become model columns. Variable v is column v + 1 of a store."""

    formula: Formula
    memory: dict[Variable, Memory]  # how to read the variables and offsets from new rows
    factors: dict[int, Factor]
    bases: dict[int, Expansion]
    imputes: bool
    centred_in: dict[int, Term]  # for an interaction, the variables that enter less their means
    means: dict[int, Array]  # of those variables' columns; for a factor, by code

    def _dummies(self, term: Term, v: int) -> list[int]:
        """R's rule: drop the reference level if the rest of the term is in the model."""
        rest = tuple(other for other in term if other != v)
        seen = self.factors[v].seen
        return list(seen[1:] if not rest or rest in self.formula.place else seen)

    def choices(self, term: Term, v: int) -> list[int]:
        """What a variable brings to a term's columns: levels, or columns of its basis."""
        if v in self.factors:
            return self._dummies(term, v)
        return list(range(self.bases[v].width if v in self.bases else 1))

    def _suffixes(self, term: Term, v: int) -> list[str]:
        choices = self.choices(term, v)
        if v in self.factors:
            factor = self.factors[v]
            if factor.logical and len(choices) < len(factor.seen):
                return [""] * len(choices)
            mark = "T." if len(choices) < len(factor.seen) else ""
            return [f"[{mark}{factor.name(code)}]" for code in choices]
        return [f"[{k + 1}]" for k in choices] if len(choices) > 1 else [""]

    @cached_property
    def _single(self) -> Array:
        """The terms that are one numeric variable as it stands."""
        numeric = np.ones(len(self.formula.variables) + 1, bool)
        numeric[[*self.factors, *self.bases, -1]] = False
        return numeric[self.formula.main_effect]

    @cached_property
    def widths(self) -> Array:
        widths = np.ones(len(self.formula.terms))
        if self.factors or self.bases:
            for t in np.flatnonzero(~self._single).tolist():
                term = self.formula.terms[t]
                widths[t] = math.prod(len(self.choices(term, v)) for v in term)
        check_width(widths.sum(), rows=1)
        return widths.astype(np.int64)

    @cached_property
    def owner(self) -> Array:
        """Each column's term; -1 for the intercept."""
        return np.append(-1, np.repeat(np.arange(self.widths.size), self.widths))

    @cached_property
    def starts(self) -> Array:
        """Each term's first column."""
        return 1 + np.cumsum(self.widths) - self.widths

    @cached_property
    def names(self) -> list[str]:
        labels = self.formula.variable_labels
        names = ["Intercept"]
        for term, single in zip(self.formula.terms, self._single.tolist(), strict=True):
            if single:
                names.append(labels[term[0]])
                continue
            parts = [[labels[v] + suffix for suffix in self._suffixes(term, v)] for v in term]
            names += map(":".join, itertools.product(*parts))
        return names

    def encode(self, store: Columns, gaps: Array) -> Columns:
        """The intercept and the model columns. Numeric main effects share the store's memory."""
        rows = store.narrow.shape[1]
        check_size(rows, self.owner.size - 1)
        main_effect = self.formula.main_effect
        shared = self._single & ~np.append(gaps, True)[main_effect]
        listed = np.isin(main_effect, list(self.factors)) & (self.widths >= _MANY_LEVELS)
        source = np.append(main_effect + 1, 0)[self.owner]
        stores = [store]
        derived = np.flatnonzero(~with_intercept(shared | listed)[self.owner])
        if derived.size:
            blocks = self._derive(store, gaps, np.flatnonzero(~shared & ~listed))
            source[derived] = store.slot.size + np.arange(derived.size)
            stores.append(store_blocks(blocks, derived.size, rows)[0])
        in_lists = np.flatnonzero(np.append(listed, False)[self.owner])
        source[in_lists] = store.slot.size + derived.size + np.arange(in_lists.size)
        for t in np.flatnonzero(listed).tolist():
            (v,) = term = self.formula.terms[t]
            stores.append(indicator_store(self.values(store, gaps, v), self._dummies(term, v)))
        return pick_columns(join_columns(*stores), source)

    def _derive(self, store: Columns, gaps: Array, terms: Array) -> Iterator[Array]:
        crossed: dict[int, Array] = {}  # Interactions read the same variables again and again.
        for t in terms.tolist():
            term = self.formula.terms[t]
            parts = []
            for v in term:
                values = crossed[v] if v in crossed else self.values(store, gaps, v)
                if len(term) > 1:
                    crossed[v] = values
                if v in self.factors:
                    values = (values == np.array(self._dummies(term, v))[:, None]).view(np.int8)
                if v in self.centred_in.get(t, ()):
                    values = values - self.means[v][self.choices(term, v), None]
                parts.append(values)
            for leading in itertools.product(*parts[:-1]):
                with np.errstate(over="ignore"):
                    yield math.prod(leading, start=parts[-1])

    def missing(self, store: Columns, gaps: Array, columns: Array) -> Array:
        """Flags (columns, rows) where `encode` could give only a placeholder."""
        flags = np.zeros((columns.size, store.narrow.shape[1]), bool)
        for own, t in zip(flags, self.owner[columns].tolist(), strict=True):
            for v in self.formula.terms[t] if t >= 0 else ():
                if gaps[v]:
                    own |= np.isnan(column_values(store, v + 1))
        return flags

    def values(self, store: Columns, gaps: Array, v: int) -> Array:
        """A factor's codes, or a number's columns."""
        if v in self.factors:
            return self.factors[v].codes(column_values(store, v + 1))
        numbers = column_values(store, v + 1)
        numbers = np.nan_to_num(numbers) if gaps[v] else numbers
        with np.errstate(over="ignore"):
            return self.bases[v].columns(numbers) if v in self.bases else numbers[None]

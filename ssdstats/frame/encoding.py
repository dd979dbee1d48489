"""From variables to model columns, by rules learnt on the training rows alone."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.algebra import Term, check_width
from ssdstats.frame.calls import BASES, Call
from ssdstats.frame.formula import Formula
from ssdstats.kernels.columns import Columns
from ssdstats.numerics.columns import column_values, join_columns, pick_columns, store_blocks
from ssdstats.numerics.resample import weighted_median

MISSING_LEVEL = "(missing)"


@dataclass(frozen=True, eq=False)
class Encoding:
    """Imputation, contrasts and bases. Variable v is column v + 1 of a store."""

    formula: Formula
    levels: dict[int, tuple[str, ...]]
    training: Columns
    gaps: Array
    weights: Array
    centres: bool = False  # whether interactions are products of centred columns

    @cached_property
    def _level_counts(self) -> dict[int, Array]:
        """Missing values count as one more level."""
        return {
            v: np.bincount(self._codes(self.training, v), self.weights, len(levels) + 1)
            for v, levels in self.levels.items()
        }

    @cached_property
    def seen(self) -> dict[int, list[int]]:
        """Each factor's levels in the training rows; the first is the reference."""
        return {v: np.flatnonzero(counts).tolist() for v, counts in self._level_counts.items()}

    def level_name(self, v: int, code: int) -> str:
        return (*self.levels[v], MISSING_LEVEL)[code]

    def _codes(self, store: Columns, v: int) -> Array:
        return np.nan_to_num(column_values(store, v + 1), nan=len(self.levels[v])).astype(np.int64)

    def _filled(self, store: Columns, gaps: Array, v: int) -> Array:
        numbers = column_values(store, v + 1)
        if not gaps[v]:
            return numbers
        known = column_values(self.training, v + 1)
        present = ~np.isnan(known)
        median = weighted_median(known[present], self.weights[present]) if present.any() else 0.0
        return np.where(np.isnan(numbers), median, numbers)

    @cached_property
    def _bases(self) -> dict[int, tuple[Call, dict[str, Any], int]]:
        bases = {}
        for v in self.formula.calls:
            call = self.formula.variables[v]
            if isinstance(call, Call) and call.function in BASES:
                state: dict[str, Any] = {}
                width = len(call.expand(self._filled(self.training, self.gaps, v), state))
                bases[v] = (call, state, width)
        return bases

    def _dummies(self, term: Term, v: int) -> list[int]:
        """R's rule: drop the reference level if the rest of the term is in the model."""
        rest = tuple(other for other in term if other != v)
        return self.seen[v][1:] if not rest or rest in self.formula.place else self.seen[v]

    def choices(self, term: Term, v: int) -> list[int]:
        """What a variable brings to a term's columns: levels, or columns of its basis."""
        if v in self.levels:
            return self._dummies(term, v)
        return list(range(self._bases[v][2] if v in self._bases else 1))

    @cached_property
    def centred_in(self) -> dict[int, Term]:
        """For each interaction, the variables that enter it less their means."""
        if not self.centres:
            return {}
        interactions = np.flatnonzero(self.formula.main_effect < 0).tolist()
        centred = {t: self.formula.shiftable(self.formula.terms[t]) for t in interactions}
        return {t: variables for t, variables in centred.items() if variables}

    @cached_property
    def means(self) -> dict[int, Array]:
        """Of each centred variable's columns; for a factor, the share of each level."""
        means, shares = {}, self.weights / self.weights.sum()
        for v in set().union(*self.centred_in.values()):
            if v in self.levels:
                means[v] = self._level_counts[v] / self.weights.sum()
            else:  # Measuring from the first row leaves a constant at exactly 0.
                values = self._values(self.training, self.gaps, v)
                means[v] = values[:, 0] + (values - values[:, :1]) @ shares
        return means

    def _suffixes(self, term: Term, v: int) -> list[str]:
        if v in self.levels:
            codes = self._dummies(term, v)
            mark = "T." if len(codes) < len(self.seen[v]) else ""
            return [f"[{mark}{self.level_name(v, code)}]" for code in codes]
        width = self._bases[v][2] if v in self._bases else 1
        return [f"[{k + 1}]" for k in range(width)] if width > 1 else [""]

    @cached_property
    def _single(self) -> Array:
        """The terms that are one numeric variable as it stands."""
        numeric = np.ones(len(self.formula.variables) + 1, bool)
        numeric[[*self.levels, *self._bases, -1]] = False
        return numeric[self.formula.main_effect]

    @cached_property
    def widths(self) -> Array:
        widths = np.ones(len(self.formula.terms))
        if self.levels or self._bases:
            for t in np.flatnonzero(~self._single).tolist():
                term = self.formula.terms[t]
                widths[t] = math.prod(len(self._suffixes(term, v)) for v in term)
        check_width(widths.sum(), self.weights.size)
        return widths.astype(np.int64)

    @cached_property
    def owner(self) -> Array:
        return np.append(-1, np.repeat(np.arange(self.widths.size), self.widths))

    @cached_property
    def starts(self) -> Array:
        """Each term's first column."""
        return 1 + np.cumsum(self.widths) - self.widths

    @cached_property
    def names(self) -> list[str]:
        labels, names = self.formula.variable_labels, ["Intercept"]
        for term in self.formula.terms:
            parts = [[labels[v] + suffix for suffix in self._suffixes(term, v)] for v in term]
            names += map(":".join, itertools.product(*parts))
        return names

    def encode(self, store: Columns, gaps: Array) -> Columns:
        """The intercept and the model columns. Numeric main effects share the store's memory."""
        main_effect = self.formula.main_effect
        shared = self._single & ~np.append(gaps, True)[main_effect]
        source = np.append(main_effect + 1, 0)[self.owner]
        derived = np.flatnonzero(~np.append(shared, True)[self.owner])
        if derived.size:
            blocks = self._derive(store, gaps, np.flatnonzero(~shared))
            added = store_blocks(blocks, derived.size, store.narrow.shape[1])[0]
            source[derived] = store.slot.size + np.arange(derived.size)
            store = join_columns(store, added)
        return pick_columns(store, source)

    def _derive(self, store: Columns, gaps: Array, terms: Array) -> Iterator[Array]:
        crossed: dict[int, Array] = {}  # Interactions read the same variables again and again.
        for t in terms.tolist():
            term, parts = self.formula.terms[t], []
            for v in term:
                values = crossed[v] if v in crossed else self._values(store, gaps, v)
                if len(term) > 1:
                    crossed[v] = values
                if v in self.levels:
                    values = (values == np.array(self._dummies(term, v))[:, None]).view(np.int8)
                if v in self.centred_in.get(t, ()):
                    values = values - self.means[v][self.choices(term, v), None]
                parts.append(values)
            for leading in itertools.product(*parts[:-1]):
                with np.errstate(over="ignore"):
                    yield math.prod(leading, start=parts[-1])

    def _values(self, store: Columns, gaps: Array, v: int) -> Array:
        if v in self.levels:
            codes, counts = self._codes(store, v), self._level_counts[v]
            # A level that the training rows lack is taken for their commonest.
            return np.where(counts[codes] > 0, codes, counts.argmax())
        numbers = self._filled(store, gaps, v)
        if v in self._bases:
            call, state, _ = self._bases[v]
            return call.expand(numbers, state)
        return numbers[None]

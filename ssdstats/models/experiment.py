"""A frame whose factors all have few levels, as experimenters look at it: on the coded scale."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.numerics.regression import dense, inverse_of
from ssdstats.rows.cells import Values

MOST_LEVELS = 10
_MOST_TERMS = 5000
_LEAST_LEFT = 1e-9  # of a term's variance, once the others are allowed for


class Levels(NamedTuple):
    codes: Array  # of the rows
    labels: list[str]
    values: Array


@dataclass(frozen=True, eq=False)
class Experiment:
    frame: ModelFrame
    levels: dict[int, Levels]  # by variable; a kept covariate of many values has none

    @classmethod
    def of(cls, frame: ModelFrame) -> Experiment | None:
        """None if a candidate has many values, or if mean responses would mislead."""
        formula = frame.formula
        has_means = not (frame.family.censored or formula.offsets or frame.has_gaps)
        if not has_means or not 0 < frame.keep.size <= _MOST_TERMS:
            return None
        candidates = {v for t in np.flatnonzero(~frame.keep).tolist() for v in formula.terms[t]}
        levels = {}
        for v, variable in enumerate(formula.variables):
            values, codes = np.unique(frame.values(v), return_inverse=True)
            if values.size <= MOST_LEVELS:
                logical = variable in frame.memory and frame.memory[variable].logical
                reading = Values(values, frame.levels.get(v), logical=logical)
                levels[v] = Levels(codes, list(map(reading.label, values.tolist())), values)
            elif v in candidates:
                return None
        return cls(frame, levels) if levels else None

    def mean_response(self, *variables: int) -> Array:
        """At each combination of levels; NaN where there is no run."""
        shape = [len(self.levels[v].labels) for v in variables]
        cells = np.ravel_multi_index([self.levels[v].codes for v in variables], shape)
        weights = self.frame.observations.weights
        totals = np.bincount(cells, weights, math.prod(shape))
        sums = np.bincount(cells, weights * self.frame.y, totals.size)
        return (sums / np.where(totals, totals, np.nan)).reshape(shape)

    def change(self, t: int) -> str:
        """What a term's coded effect compares, if it is a main effect."""
        v, *others = self.frame.formula.terms[t]
        if others or v not in self.levels:
            return ""
        labels = self.levels[v].labels
        is_range = v in self.frame.levels and len(labels) > 2
        return f"range of {len(labels)}" if is_range else f"{labels[0]} to {labels[-1]}"

    def coded_effects(self, slopes: Array) -> Array:
        """Of each term, from slopes on the data's own scale: twice its coefficient, once coded.

        A factor's main effect of several columns has the range of its levels' effects.
        """
        spec = self.frame.spec
        effects = np.full(spec.widths.size, np.nan)
        for t, term in enumerate(spec.formula.terms):
            own = slopes[spec.starts[t] : spec.starts[t] + spec.widths[t]]
            if any(v in spec.bases or v not in self.levels for v in term):
                continue
            if own.size == 1:
                spans = (1 if v in spec.factors else np.ptp(self.levels[v].values) for v in term)
                effects[t] = 2 * own[0] * math.prod(span / 2 for span in spans)
            elif len(term) == 1:
                effects[t] = np.ptp(np.append(0, own))
        return effects

    def contrast_sizes(self, chosen: Array) -> Array:
        """Each term's least-squares effect on the response, allowing for the others chosen.

        In an orthogonal two-level design it is the usual difference of means. Elsewhere it is
        scaled to vary as that would on noise, for each column. NaN if the others determine it.
        """
        frame = self.frame.centred
        basis = frame.basis
        columns = np.arange(basis.columns.size)
        problem = basis.orthonormal
        observations = frame.observations
        response = observations.weights * (frame.y - observations.mean) / observations.total
        scores = dense(problem, columns) @ response
        inside = basis.positions(chosen[basis.terms])
        shared = basis.products_between(inside, columns) / problem.total
        inverse = inverse_of(shared[:, inside])
        slopes = inverse @ scores[inside]
        sizes = np.full(chosen.size, np.nan)
        for i, t in enumerate(basis.terms.tolist()):
            if chosen[t]:
                own = np.flatnonzero(basis.owner[inside] == i)
                contrast, variance = slopes[own], inverse[np.ix_(own, own)]
            else:
                overlap = shared[:, basis.span(i)]
                contrast = scores[basis.span(i)] - slopes @ overlap
                variance = np.eye(contrast.size) - overlap.T @ inverse @ overlap
            shares, directions = np.linalg.eigh(variance)
            if (usable := shares > _LEAST_LEFT).any():
                sizes[t] = 2 * np.sqrt(
                    np.mean((contrast @ directions)[usable] ** 2 / shares[usable])
                )
        return sizes

"""The two steps of the Gauss-Dantzig selector: a frame's program, and refits of its solutions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.models.unpenalized import fit_selection
from ssdstats.numerics.criteria import AUTO, Criterion, evidence_cost
from ssdstats.numerics.dantzig import DantzigProgram
from ssdstats.numerics.least_squares import compress, nested_losses
from ssdstats.numerics.regression import cross_products, evaluate, inverse_of
from ssdstats.numerics.ties import at_least, first_least, strongest_first

_LEAST_CAP = 1 / 2  # of the rows, for the columns of a refit
# Of the charge for searching all subsets, since the path offers far fewer models. More costs
# power when half the runs' worth of effects are active, and less takes too much noise.
_SEARCH_SHARE = 0.45


def _candidates(frame: ModelFrame, products: Array, signs: Array) -> Array:
    """A row per candidate, as a combination of the regression's columns.

    Mostly it is one of them. But a factor brings the indicator of every level, the reference
    too, so that no level is special; in an interaction, of every combination of levels.
    """
    basis = frame.basis
    spec = frame.spec
    first = basis.first_alias
    free = ~basis.keep & ((first == np.arange(first.size)) | (signs[basis.terms[first]] != 0))
    scale = frame.regression.problem.scale
    spread = np.divide(1, scale, out=np.zeros(scale.size), where=scale > 0)
    rows = []
    for t in basis.terms[free].tolist():
        term = frame.formula.terms[t]
        block: Array = np.ones((1, 1))
        for v in term:
            own = np.eye(len(spec.choices(term, v)))
            if v in spec.factors and 1 < len(own) < len(spec.factors[v].seen):
                own = np.vstack([own, -np.ones(len(own))])
            block = np.kron(block, own)
        span = slice(spec.starts[t], spec.starts[t] + spec.widths[t])
        block = block * spread[span]
        block = block[block.any(axis=1)]
        block /= np.abs(block).max(axis=1, keepdims=True)
        variance = np.einsum("ij,jk,ik->i", block, products[span, span], block)
        usable = variance > 1e-12
        rows.append(np.zeros((usable.sum(), scale.size)))
        rows[-1][:, span] = block[usable] / np.sqrt(variance[usable, None])
    return np.vstack([np.empty((0, scale.size)), *rows])


def program_of(
    frame: ModelFrame, by_degree: bool, signs: Array
) -> tuple[Array, Array, DantzigProgram]:
    """The candidates, their terms, and their program after the kept terms are fitted.

    With `by_degree` an interaction is shortened, and so has to show more than a main effect.
    """
    regression = frame.regression
    basis = frame.basis
    problem = regression.problem
    columns = np.arange(regression.owner.size)
    products = cross_products(problem, columns) / problem.total
    score = evaluate(problem, columns, np.zeros(columns.size)).score / problem.total
    mix = _candidates(frame, products, signs)
    owner = regression.owner[np.abs(mix).argmax(axis=1)]
    if by_degree:
        mix /= np.sqrt(regression.degree[owner, None])
    kept = basis.columns[basis.positions(basis.keep)]
    inverse = inverse_of(products[np.ix_(kept, kept)])
    share = products[:, kept] @ inverse
    program = DantzigProgram(
        correlation=mix @ (products - share @ products[kept]) @ mix.T,
        score=mix @ (score - share @ score[kept]),
        variance=1 - float(score[kept] @ inverse @ score[kept]),
        rows=problem.total,
        signs=signs[owner],
    )
    return mix, owner, program


@dataclass(frozen=True, eq=False)
class Refits:
    """Least-squares fits of the terms with the largest Dantzig coefficients."""

    frame: ModelFrame
    criterion: str
    threshold: float | None
    heredity: str
    signs: Array  # of the terms

    @cached_property
    def _main_effects(self) -> Array:
        """Pairs of an interaction and a main effect in it, as two rows."""
        formula = self.frame.formula
        pairs = [(t, parent) for t, parent in formula.parents if formula.degree[parent] == 1]
        return np.array(pairs, np.int64).reshape(-1, 2).T

    def _with_heredity(self, sizes: Array) -> Array:
        """Sizes such that every cut through them obeys heredity. A kept term's is infinite."""
        sizes = np.where(self.frame.keep, np.inf, sizes)
        heredity = self.heredity
        if heredity == "strong":
            for term, parent in self.frame.formula.parents:
                sizes[parent] = max(sizes[parent], sizes[term])
        elif heredity == "weak":
            term, parent = self._main_effects
            support = np.where(np.isin(np.arange(sizes.size), term) & ~self.frame.keep, 0, np.inf)
            np.maximum.at(support, term, sizes[parent])
            sizes = np.minimum(sizes, support)
        return sizes

    @cached_property
    def _problem(self) -> Problem:
        return compress(self.frame.basis.problem)

    def best(self, sizes: Array) -> tuple[Array, float]:
        """The best model that a cut through the terms' sizes gives, and its criterion."""
        basis = self.frame.basis
        threshold = self.threshold
        least = (threshold or 0) * sizes.max(initial=0)
        sizes = self._with_heredity(np.where(at_least(sizes, least), sizes, 0.0))[basis.terms]
        always = np.isinf(sizes)
        order = strongest_first(np.where(always, 0, sizes))[: np.count_nonzero(sizes[~always])]
        first = basis.positions(always)
        widths = first.size - 1 + np.append(0, np.cumsum(basis.widths[order]))
        # A cut falls between two different sizes; with a threshold, only after the last.
        cuts = np.append(True, ~at_least(np.append(sizes[order][1:], 0), sizes[order]))
        cuts[:-1] &= threshold is None
        cuts &= widths <= max(self._criterion.column_cap(_LEAST_CAP), widths[0])
        counts = np.flatnonzero(cuts)
        if not counts.size:
            return basis.for_all_terms(sizes > 0), np.inf
        spans = (np.arange(basis.starts[i], basis.starts[i + 1]) for i in order[: counts[-1]])
        columns = np.concatenate([first, *spans])
        losses = nested_losses(self._problem, columns)[widths[: counts[-1] + 1]]
        values = self._values(losses[counts], widths[counts], counts, losses[0], widths[0])
        while True:
            best = first_least(values)
            model = always.copy()
            model[order[: counts[best]]] = True
            model = basis.for_all_terms(model)
            if values[best] == np.inf or self._keeps_signs(model):
                return model, float(values.min())
            values[best] = np.inf

    def _keeps_signs(self, model: Array) -> bool:
        """Least squares may reverse what the program held."""
        if not self.signs.any():
            return True
        estimate = fit_selection(self.frame, model)
        owner = self.frame.regression.owner[estimate.columns[1:]]
        return bool(np.all(self.signs[owner] * estimate.beta[1:] >= 0))

    @cached_property
    def _criterion(self) -> Criterion:
        return Criterion(self.frame.regression, self.criterion)

    def _values(
        self, losses: Array, columns: Array, terms: Array, base_loss: float, base_columns: int
    ) -> Array:
        criterion = self._criterion
        rows = self.frame.n
        if criterion.name == AUTO:
            unexplained = np.maximum(losses / max(base_loss, 1e-300), PERFECT_FIT)
            cost = evidence_cost(unexplained, columns - base_columns, rows - 1 - base_columns)
            return cost + _SEARCH_SHARE * criterion.search_cost(terms)
        # Hurvich and Tsai's correction. Without it, a few runs reward any near-perfect fit.
        parameters = columns + 2
        correction = 2 * parameters * (parameters + 1) / np.maximum(rows - parameters - 1, 0.5)
        return criterion.value(losses, columns + 1, terms) + correction

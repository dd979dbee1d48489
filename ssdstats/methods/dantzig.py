"""The Gauss-Dantzig selector (Candes and Tao 2007; Phoa, Pan and Xu 2009)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ssdstats.errors import SsdError, check_between, check_choice
from ssdstats.frame.build import Keep, model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.compiler import Array
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.ranking import PERFECT_FIT
from ssdstats.methods.heredity import heredity_name
from ssdstats.numerics.criteria import AUTO, CRITERIA, CRITERION_NAMES, Criterion, evidence_cost
from ssdstats.numerics.dantzig import DantzigProgram
from ssdstats.numerics.parallel import Run
from ssdstats.numerics.regression import (
    compress,
    cross_products,
    evaluate,
    inverse_of,
    nested_losses,
)
from ssdstats.numerics.ties import at_least, first_least, strongest_first
from ssdstats.report import plots
from ssdstats.report.model import Model
from ssdstats.report.model_result import ModelResult
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

MOST_COLUMNS = 1000
_LEAST_CAP = 1 / 2  # of the rows, for the columns of a refit
# Of the charge for searching all subsets, since the path offers far fewer models. More costs
# power when half the runs' worth of effects are active, and less takes too much noise.
_SEARCH_SHARE = 0.45


def _candidates(frame: ModelFrame, products: Array) -> Array:
    """A row per candidate, as a combination of the regression's columns.

    Mostly it is one of them. But a factor brings the indicator of every level, the reference
    too, so that no level is special; in an interaction, of every combination of levels.
    """
    basis, encoding = frame.basis, frame.encoding
    free = ~basis.keep & (basis.twin == np.arange(basis.terms.size))
    scale = frame.regression.problem.scale
    spread = np.divide(1, scale, out=np.zeros(scale.size), where=scale > 0)
    rows = []
    for t in basis.terms[free].tolist():
        term = frame.formula.terms[t]
        block: Array = np.ones((1, 1))
        for v in term:
            own = np.eye(len(encoding.choices(term, v)))
            if 1 < len(own) < len(encoding.seen.get(v, ())):
                own = np.vstack([own, -np.ones(len(own))])
            block = np.kron(block, own)
        span = slice(encoding.starts[t], encoding.starts[t] + encoding.widths[t])
        block = block * spread[span]
        block = block[block.any(axis=1)]
        block /= np.abs(block).max(axis=1, keepdims=True)
        variance = np.einsum("ij,jk,ik->i", block, products[span, span], block)
        usable = variance > 1e-12
        rows.append(np.zeros((usable.sum(), scale.size)))
        rows[-1][:, span] = block[usable] / np.sqrt(variance[usable, None])
    return np.vstack([np.empty((0, scale.size)), *rows])


def _program(frame: ModelFrame, by_degree: bool) -> tuple[Array, Array, DantzigProgram]:
    """The candidates, their terms, and their program after the kept terms are fitted.

    With `by_degree` an interaction is shortened, and so has to show more than a main effect.
    """
    regression, basis, problem = frame.regression, frame.basis, frame.regression.problem
    columns = np.arange(regression.owner.size)
    products = cross_products(problem, columns) / problem.total
    score = evaluate(problem, columns, np.zeros(columns.size))[1] / problem.total
    mix = _candidates(frame, products)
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
    )
    return mix, owner, program


@dataclass(frozen=True, eq=False)
class _Refits:
    """Least-squares fits of the terms with the largest Dantzig coefficients."""

    frame: ModelFrame
    options: "Dantzig"

    @cached_property
    def _main_effects(self) -> Array:
        """Pairs of an interaction and a main effect in it, as two rows."""
        formula = self.frame.formula
        pairs = [(t, parent) for t, parent in formula.parents if formula.degree[parent] == 1]
        return np.array(pairs, np.int64).reshape(-1, 2).T

    def _with_heredity(self, sizes: Array) -> Array:
        """Sizes such that every cut through them obeys heredity. A kept term's is infinite."""
        sizes, heredity = np.where(self.frame.keep, np.inf, sizes), self.options.heredity_rule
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
        basis, threshold = self.frame.basis, self.options.threshold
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
        losses = nested_losses(self._problem, np.concatenate([first, *spans]))[
            widths[: counts[-1] + 1]
        ]
        values = self._values(losses[counts], widths[counts], counts, losses[0], widths[0])
        always[order[: counts[first_least(values)]]] = True
        return basis.for_all_terms(always), float(values.min())

    @cached_property
    def _criterion(self) -> Criterion:
        return Criterion(self.frame.regression, self.options.criterion)

    def _values(
        self, losses: Array, columns: Array, terms: Array, base_loss: float, base_columns: int
    ) -> Array:
        criterion, rows = self._criterion, self.frame.n
        if criterion.name == AUTO:
            unexplained = np.maximum(losses / max(base_loss, 1e-300), PERFECT_FIT)
            cost = evidence_cost(unexplained, columns - base_columns, rows - 1 - base_columns)
            return cost + _SEARCH_SHARE * criterion.search_cost(terms)
        # Hurvich and Tsai's correction. Without it, a few runs reward any near-perfect fit.
        parameters = columns + 2
        correction = 2 * parameters * (parameters + 1) / np.maximum(rows - parameters - 1, 0.5)
        return criterion.value(losses, columns + 1, terms) + correction


@dataclass(frozen=True)
class Dantzig:
    criterion: str = AUTO
    threshold: float | None = None
    heredity: str | bool = "weak"

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        if self.threshold is not None:
            check_between("threshold", self.threshold, 0, 1, closed=True)
        heredity_name(self.heredity)

    @property
    def heredity_rule(self) -> str:
        return heredity_name(self.heredity)

    def __call__(self, frame: ModelFrame, run: Run) -> "DantzigResult":
        if frame.family != "gaussian":
            raise SsdError(
                "dantzig is for a continuous response (family='gaussian'). For yes/no, use "
                "bayes_screen."
            )
        if frame.encoding.owner.size > MOST_COLUMNS + 1:
            raise SsdError(f"dantzig takes at most {MOST_COLUMNS:,} columns. Use penalized().")
        frame = frame.centred
        mix, owner, program = _program(frame, by_degree=self.heredity_rule != "none")
        refits, steps = _Refits(frame, self), []
        with run.bar("Dantzig path", None, unit=" steps") as advance:
            for bound, beta in program.path():
                sizes = np.zeros(frame.keep.size)
                np.maximum.at(sizes, owner, np.abs(beta))
                steps.append((bound, beta, sizes > 0, *refits.best(sizes)))
                advance(1)
        bounds, slopes, entered, models, values = map(np.array, zip(*steps, strict=True))
        index, y_scale = first_least(values), frame.regression.y_scale
        model = Model.of_selection(frame, models[index])
        return DantzigResult(
            sample=frame.sample,
            chosen=models[index] & model.terms,
            selector=self,
            origin=frame,
            model=model,
            scores=np.where(entered.any(axis=0), bounds[entered.argmax(axis=0)], 0.0),
            cautions=model.cautions(),
            bounds=bounds * y_scale,
            slopes=slopes @ mix * y_scale,
            models=models,
            values=values,
            index=index,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DantzigResult(ModelResult):
    """The result of `dantzig`. Plots: "profile", "forest"."""

    selector: Dantzig
    bounds: Array
    slopes: Array
    models: Array
    values: Array
    index: int
    method = "dantzig"

    @property
    def _title(self) -> str:
        return "Gauss-Dantzig selector"

    @property
    def path(self) -> pl.DataFrame:
        """A row per bound `delta`: the `terms` that pass, and their refit's `criterion`."""
        terms = [self._names(np.flatnonzero(model)) for model in self.models]
        criterion = np.where(np.isfinite(self.values), self.values, np.nan)
        table = {
            "delta": self.bounds,
            "terms": pl.Series(terms, dtype=pl.List(pl.String)),
            "criterion": criterion,
        }
        return pl.DataFrame(table, nan_to_null=True)

    def _figures(self) -> dict[str, Any]:
        figures = super()._figures()
        r_squared = 1 - figures["deviance"] / figures["null_deviance"]
        return figures | {"r_squared": r_squared, "delta": self.bounds[self.index]}

    def _blocks(self) -> Iterable[Block]:
        name = self.selector.criterion
        label = "marginal likelihood" if name == AUTO else CRITERION_NAMES[name]
        yield self._answer(f" by {label}, with R2 = {self._figures()['r_squared']:.4f}")
        yield from self._model_blocks()

    def _plots(self) -> Plots:
        names, title = (
            self.frame.encoding.names,
            "Dantzig profile: lasting effects are the active ones",
        )
        return {
            "profile": lambda ax: plots.paths(
                ax, title, "delta", self.bounds, self.slopes, names, self.index, log=False
            )
        } | super()._plots()


def dantzig(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    criterion: str = AUTO,
    threshold: float | None = None,
    heredity: str | bool = "weak",
    keep: Keep = None,
    weights: str | None = None,
    missing: str | None = None,
    progress: bool = True,
) -> DantzigResult:
    """Select terms for a continuous response with the Gauss-Dantzig selector.

    For 40 or more bounds delta, find the coefficients of least absolute sum whose residuals
    have a covariance of at most delta with every standardized column. Drop the small ones,
    refit by least squares, and keep the best refit.

    Args:
        criterion: Chooses among the refits. "auto" is their marginal likelihood, with a charge
            for the search. "ebic", "bic" and "aic" each get the correction of AICc.
        threshold: Coefficients under this share of the largest are dropped. By default every
            cut is tried.
        heredity: An interaction needs one parent ("weak"), brings all ("strong"), or stands
            alone ("none"). Unless "none", it must also show more than a main effect would.

    >>> runs = ssd.load_design("cyclic_12x22").data
    >>> runs = runs.with_columns(y=8 * pl.col("x3") - 5 * pl.col("x9") + pl.int_range(12) % 2)
    >>> ssd.dantzig("y ~ .", runs).selected
    ('x3', 'x9')
    """
    method, run = Dantzig(criterion, threshold, heredity), Run(progress=progress)
    return announce(method(model_frame(formula, data, family, None, keep, weights, missing), run))

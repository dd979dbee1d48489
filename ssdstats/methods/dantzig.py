"""The Gauss-Dantzig selector (Candes and Tao 2007; Phoa, Pan and Xu 2009)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.errors import SsdError, check_between, check_choice
from ssdstats.frame.build import Keep, model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.kernels.compiler import Array
from ssdstats.numerics.criteria import CRITERIA, CRITERION_NAMES, Criterion
from ssdstats.numerics.likelihood import maximize
from ssdstats.numerics.parallel import Run
from ssdstats.numerics.regression import cross_products, evaluate, inverse_of
from ssdstats.numerics.ties import at_least, first_least
from ssdstats.report import plots
from ssdstats.report.model import Model
from ssdstats.report.model_result import ModelResult
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

MOST_COLUMNS = 1000
_STEPS = 40


def solve_dantzig(correlation: Array, pull: Array, bound: float, start: Array) -> Array:
    """Least |beta|_1 with |pull - correlation @ beta| <= bound everywhere.

    Few columns and constraints matter, so the program is solved on those that did at `start`,
    and widened until it is both feasible and optimal for all.
    """
    from scipy.optimize import linprog

    slack = np.abs(pull - correlation @ start)
    used = (start != 0) | (slack >= min(bound, slack.max()))
    while True:
        block, target = correlation[np.ix_(used, used)], pull[used]
        program = linprog(
            np.ones(2 * target.size),
            np.block([[block, -block], [-block, block]]),
            np.append(bound + target, bound - target),
            method="highs-ds",
            options={"presolve": False},
        )
        if not program.success:
            raise SsdError(f"The Dantzig program failed: {program.message}")
        beta, dual = np.zeros(pull.size), np.zeros(pull.size)
        beta[used] = np.subtract(*program.x.reshape(2, -1))
        dual[used] = np.subtract(*program.ineqlin.marginals.reshape(2, -1))
        wanted = (np.abs(pull - correlation @ beta) > bound + 1e-8) | (
            np.abs(correlation @ dual) > 1 + 1e-8
        )
        if not (wanted & ~used).any():
            return np.where(np.abs(beta) > 1e-9, beta, 0.0)
        used |= wanted


def _reduced(frame: ModelFrame) -> tuple[Array, Array, Array]:
    """The candidates, and their correlations and pull after the kept terms are fitted.

    A candidate is a combination of the regression's columns. Mostly it is one of them, but a
    factor adds the indicator of its reference level, so that no level is special.
    """
    regression, basis, problem = frame.regression, frame.basis, frame.regression.problem
    columns = np.arange(regression.owner.size)
    products = cross_products(problem, columns) / problem.total
    score = evaluate(problem, columns, np.zeros(columns.size))[1] / problem.total
    free = ~basis.keep & (basis.twin == np.arange(basis.terms.size))
    candidates = list(np.eye(columns.size)[basis.columns[basis.positions(free)[1:]]])
    for t in basis.terms[free & (basis.widths > 1)]:
        if frame.formula.main_effect[t] in frame.levels:
            rest = -np.divide(
                regression.owner == t,
                problem.scale,
                out=np.zeros(columns.size),
                where=problem.scale > 0,
            )
            candidates.append(rest / np.sqrt(rest @ products @ rest))
    mix, kept = (
        np.array(candidates).reshape(-1, columns.size),
        basis.columns[basis.positions(basis.keep)],
    )
    share = products[:, kept] @ inverse_of(products[np.ix_(kept, kept)])
    return (
        mix,
        mix @ (products - share @ products[kept]) @ mix.T,
        mix @ (score - share @ score[kept]),
    )


def _small_sample_charge(parameters: int, n: int) -> float:
    """Hurvich and Tsai's correction. Without it, a few runs reward any near-perfect fit."""
    return 2 * parameters * (parameters + 1) / max(n - parameters - 1, 0.5)


@dataclass(frozen=True)
class Dantzig:
    criterion: str = "ebic"
    threshold: float = 0.1

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        check_between("threshold", self.threshold, 0, 1, closed=True)

    def __call__(self, frame: ModelFrame, run: Run) -> "DantzigResult":
        if frame.family != "gaussian":
            raise SsdError(
                "dantzig is for a continuous response (family='gaussian'). For yes/no, use "
                "bayes_screen."
            )
        if frame.encoding.owner.size > MOST_COLUMNS + 1:
            raise SsdError(f"dantzig takes at most {MOST_COLUMNS:,} columns. Use penalized().")
        frame = frame.centred
        regression, (mix, correlation, pull) = frame.regression, _reduced(frame)
        bounds = max(np.abs(pull).max(initial=0), 1e-9) * np.linspace(1, 0, _STEPS, endpoint=False)
        slopes, models = np.zeros((_STEPS, pull.size)), np.tile(frame.keep, (_STEPS, 1))
        values = np.full(_STEPS, np.inf)
        with run.bar("Dantzig path", _STEPS) as advance:
            for k, bound in enumerate(bounds):
                if k and pull.size:
                    slopes[k] = solve_dantzig(correlation, pull, bound, slopes[k - 1])
                sizes = np.abs(slopes[k])
                large = (sizes > 0) & at_least(sizes, self.threshold * sizes.max(initial=0))
                models[k] |= regression.terms_of(np.flatnonzero(mix[large].any(axis=0)))
                refit = regression.columns_of(models[k])
                if k and np.array_equal(models[k], models[k - 1]):
                    values[k] = values[k - 1]
                elif not k or 2 * (refit.size - 1) <= frame.n:
                    loss, count = (
                        maximize(regression.problem, refit).loss,
                        np.sum(models[k] & ~frame.keep),
                    )
                    values[k] = Criterion(regression, self.criterion).value(loss, refit.size, count)
                    values[k] += _small_sample_charge(refit.size + 1, frame.n)
                advance(1)
        index, entered = first_least(values), models & ~frame.keep
        model = Model.of_selection(frame, models[index])
        return DantzigResult(
            sample=frame.sample,
            chosen=models[index] & model.terms,
            selector=self,
            origin=frame,
            model=model,
            scores=np.where(entered.any(axis=0), bounds[entered.argmax(axis=0)], 0.0),
            cautions=model.cautions(),
            bounds=bounds * regression.y_scale,
            slopes=slopes @ mix * regression.y_scale,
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
        yield self._answer(
            f" by {CRITERION_NAMES[self.selector.criterion]}, with R2 = "
            f"{self._figures()['r_squared']:.4f}"
        )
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
    criterion: str = "ebic",
    threshold: float = 0.1,
    keep: Keep = None,
    weights: str | None = None,
    missing: str | None = None,
    progress: bool = True,
) -> DantzigResult:
    """Select terms for a continuous response with the Gauss-Dantzig selector.

    For each of 40 bounds delta, find the coefficients of least absolute sum whose residuals
    have a covariance of at most delta with every standardized column. Drop the small ones,
    refit by least squares, and keep the best refit with at most half as many columns as rows.

    Args:
        criterion: "ebic", "bic" or "aic", to choose among the refits. Each gets the
            small-sample correction of AICc.
        threshold: Coefficients under this share of the largest are dropped.

    >>> runs = ssd.load_design("cyclic_12x22").data
    >>> runs = runs.with_columns(y=8 * pl.col("x3") - 5 * pl.col("x9") + pl.int_range(12) % 2)
    >>> ssd.dantzig("y ~ .", runs).selected
    ('x3', 'x9')
    """
    method, run = Dantzig(criterion, threshold), Run(progress=progress)
    return announce(method(model_frame(formula, data, family, None, keep, weights, missing), run))

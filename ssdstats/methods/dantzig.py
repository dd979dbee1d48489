"""The Gauss-Dantzig selector (Candes and Tao 2007; Phoa, Pan and Xu 2009)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice
from ssdstats.families.table import require
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.frame.sampling import refuse_design
from ssdstats.methods.by_term import ByTerm, check_signs, settled_signs, values_of
from ssdstats.methods.dantzig_steps import Refits, program_of
from ssdstats.methods.heredity import heredity_name
from ssdstats.models.assembly import cautions_of
from ssdstats.models.unpenalized import fit_selection
from ssdstats.numerics.criteria import AUTO, CRITERIA, CRITERION_NAMES
from ssdstats.numerics.ties import first_least
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Dantzig:
    criterion: str = AUTO
    threshold: float | None = None
    heredity: str | bool = "weak"
    signs: ByTerm | None = None

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        if self.threshold is not None:
            check_between("threshold", self.threshold, 0, 1, closed=True)
        heredity_name(self.heredity)
        check_signs(self.signs)

    def __call__(self, frame: ModelFrame, run: Run) -> DantzigResult:
        advice = "It is for a continuous response; for yes/no, use bayes_screen."
        require(frame.family, lambda family: family.least_squares, "dantzig", advice)
        refuse_design(frame.observations, "dantzig")
        if frame.spec.owner.size > MOST_COLUMNS + 1:
            raise SsdError(f"dantzig takes at most {MOST_COLUMNS:,} columns. Use penalized().")
        frame = frame.centred
        searched = frame.filled_once
        heredity = heredity_name(self.heredity)
        selector = replace(self, signs=settled_signs(frame, self.signs))
        signs = values_of(frame, selector.signs, 0.0)
        if signs[frame.keep].any():
            raise SsdError("dantzig fits a kept term freely, so signs= cannot name one.")
        mix, owner, program = program_of(searched, heredity != "none", signs)
        refits = Refits(searched, self.criterion, self.threshold, heredity, signs)
        steps = []
        with run.bar("Dantzig path", None, unit=" steps") as advance:
            for bound, beta in program.path():
                sizes = np.zeros(frame.keep.size)
                np.maximum.at(sizes, owner, np.abs(beta))
                steps.append((bound, beta, sizes > 0, *refits.best(sizes)))
                advance(1)
        bounds, slopes, entered, models, values = map(np.array, zip(*steps, strict=True))
        index = first_least(values)
        y_scale = frame.regression.y_scale
        estimate = fit_selection(frame, models[index])
        return DantzigResult(
            sample=frame.sample,
            chosen=models[index] & frame.regression.terms_of(estimate.columns),
            selector=selector,
            origin=frame,
            estimate=estimate,
            scores=np.where(entered.any(axis=0), bounds[entered.argmax(axis=0)], 0.0),
            cautions=cautions_of(frame, estimate),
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
        names = self.frame.spec.names
        title = "Dantzig profile: lasting effects are the active ones"
        return {
            "profile": lambda ax: plots.paths(
                ax, title, "delta", self.bounds, self.slopes, names, choice=self.index, log=False
            )
        } | super()._plots()


@public
def dantzig(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    criterion: str = AUTO,
    threshold: float | None = None,
    heredity: str | bool = "weak",
    signs: Mapping[str, int] | None = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    missing: str | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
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
        signs: +1 or -1 for each term whose direction is known, as in `penalized`.

    >>> runs = ssd.load_design("cyclic_12x22").data
    >>> runs = runs.with_columns(y=8 * pl.col("x3") - 5 * pl.col("x9") + pl.int_range(12) % 2)
    >>> ssd.dantzig("y ~ .", runs).selected
    ('x3', 'x9')
    """
    method = Dantzig(criterion, threshold, heredity, signs)
    run = Run(seed, n_jobs, progress)
    frame = model_frame(
        formula,
        data,
        family=family,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        missing=missing,
        seed=seed,
    )
    return announce(method(frame, run))

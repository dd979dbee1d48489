"""Rounds of voting: each method votes for the terms that it finds significant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.families.family import Family
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.penalized_result import PenalizedResult
from ssdstats.numerics.criteria import AUTO
from ssdstats.numerics.design_effects import criterion_for
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.numerics.wald import wald_tests
from ssdstats.parallel import Run
from ssdstats.report.model_result import ModelResult
from ssdstats.report.model_tables import side_by_side
from ssdstats.report.summary import Table
from ssdstats.workflows.selectors import selector

PAPER_METHODS: tuple[str, ...] = ("logistic", "scad", "lasso", "hard")
SUBSET_METHODS = ("bic", "aic")
_SUBSET_SECONDS = 3.0
_GCV_UP_TO = 0.1  # in gamma. The votes' own tests restrain GCV until the columns crowd the rows.


def fit_method(method: str, frame: ModelFrame, run: Run, tune: str = "gcv") -> ModelResult:
    """One voter's fit. `tune` is the paper's "gcv", or "auto" to depart from it as columns crowd.

    Each term is judged on its own merit: heredity is imposed on the survivors, not on a voter.
    """
    frame = frame.centred
    crowded = tune == AUTO and criterion_for(frame.basis).gamma > _GCV_UP_TO
    if method in SUBSET_METHODS:
        voter = selector("best_subset", criterion=method, top=1, time_limit=_SUBSET_SECONDS)
    elif method in PENALTIES:
        voter = selector(method, tune=AUTO if crowded else "gcv", heredity=False)
    elif frame.regression.wide:
        criterion = AUTO if crowded else "bic"
        voter = selector("stepwise", direction="forward", criterion=criterion, heredity=False)
    else:
        voter = selector("glm")
    return cast(ModelResult, voter(frame, run))


def method_label(method: str, family: Family) -> str:
    if method in SUBSET_METHODS:
        return f"Best {method.upper()}"
    return PENALTIES[method].label if method in PENALTIES else family.model_name


@dataclass(frozen=True, eq=False)
class Round:
    """The methods' fits to the candidates. Arrays cover all the terms of the whole frame."""

    candidates: Array
    fitted: Array  # the candidates and their parents
    fits: dict[str, ModelResult]
    alpha: float

    @classmethod
    def held(
        cls,
        frame: ModelFrame,
        candidates: Array,
        methods: Sequence[str],
        alpha: float,
        run: Run,
        *,
        tune: str = "gcv",
    ) -> Round:
        fitted = frame.formula.with_parents(candidates)
        frame = frame if fitted.all() else frame.with_terms(fitted)
        fits = {method: fit_method(method, frame, run, tune) for method in methods}
        return cls(candidates, fitted, fits, alpha)

    @cached_property
    def p_values(self) -> Array:
        """(methods, terms): the Wald test, or NaN for a term that the fit leaves out."""
        p = np.full((len(self.fits), self.candidates.size), np.nan)
        for row, fit in zip(p, self.fits.values(), strict=True):
            if fit.estimate.converged:
                tested = wald_tests(fit.frame.regression, fit.estimate)[1]
                row[self.fitted] = np.where(fit.chosen, tested, np.nan)
        return np.where(self.candidates, p, np.nan)

    @property
    def votes(self) -> Array:
        return self.p_values <= self.alpha

    def passed(self, rule: str = "any", share: float = 1.0) -> Array:
        """The terms that have the votes needed, at this share of alpha."""
        votes = self.p_values <= share * self.alpha
        return np.asarray(votes.any(axis=0) if rule == "any" else votes.all(axis=0))

    @property
    def least_p(self) -> Array:
        return np.fmin.reduce(self.p_values, axis=0, initial=1.0)

    @property
    def separated(self) -> bool:
        return any(fit.estimate.firth for fit in self.fits.values())

    @property
    def stand_in(self) -> str:
        """What cast the unpenalized vote, if not maximum likelihood."""
        fit = self.fits.get("logistic")
        if fit is None:
            return ""
        if fit.method == "stepwise":
            scarce = "events" if fit.frame.family.censored else "rows"
            return f"forward selection, as columns outnumber {scarce}"
        return "Firth's fit, because of separation" if fit.estimate.firth else ""


def votes_frame(key: str, rounds: dict[int, Round], labels: Sequence[str]) -> pl.DataFrame:
    """Every vote, under each round's number in the column `key`."""
    terms = pl.Series(labels, dtype=pl.String)
    return pl.concat(
        pl.DataFrame({"term": terms, "p_value": p, "vote": votes}, nan_to_null=True)
        .filter(vote.candidates)
        .select(pl.lit(number, pl.Int64).alias(key), pl.lit(method).alias("method"), pl.all())
        for number, vote in rounds.items()
        for method, p, votes in zip(vote.fits, vote.p_values, vote.votes, strict=True)
    )


def paper_table(fits: dict[str, ModelResult], caption: str) -> Table:
    """The layout of the trauma paper's Tables 1 and 2."""
    family = next(iter(fits.values())).frame.family
    tuned = [fit if isinstance(fit, PenalizedResult) else None for fit in fits.values()]
    footer = [
        ["lam", *(f"{fit.lam:.2g}" if fit else "" for fit in tuned)],
        ["Iterations", *(str(fit.estimate.steps) if fit else "" for fit in tuned)],
    ]
    models = {method_label(method, family): fit.model for method, fit in fits.items()}
    return side_by_side(caption, models, True, footer if any(tuned) else [])


def unproven_note(fits: dict[str, ModelResult]) -> str:
    late = [
        fit.label
        for method, fit in fits.items()
        if method in SUBSET_METHODS and fit.glance()["gap"].item()
    ]
    return f"Not proven optimal within {_SUBSET_SECONDS:g} s: {', '.join(late)}." if late else ""

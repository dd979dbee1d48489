"""Generalized linear models, with Firth's fit where maximum likelihood has no answer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
lazy import pandas
lazy import statsmodels.api as sm

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice, listing
from ssdstats.families.table import require
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.methods.intervals import Intervals
from ssdstats.models.assembly import cautions_of
from ssdstats.models.effects import Uncertainty
from ssdstats.models.unpenalized import fit_terms
from ssdstats.numerics.cautious import crowding
from ssdstats.numerics.columns import column_values
from ssdstats.numerics.wald import wald_tests
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.model_result import ModelResult
from ssdstats.report.model_tables import coefficient_table, fit_line
from ssdstats.report.notes import coding_notes, naive_p_cautions, name_list, names_of
from ssdstats.report.numbers import counted, number, p_value
from ssdstats.report.result import announce
from ssdstats.report.summary import Block, Table


@dataclass(frozen=True)
class Glm:
    firth: bool | None = None
    interval: str | None = None
    alpha: float = 0.05

    def __post_init__(self) -> None:
        check_choice("firth", self.firth, (None, True, False))
        check_choice("interval", self.interval, (None, "wald", "profile"))
        check_between("alpha", self.alpha, 0, 1)

    def __call__(self, frame: ModelFrame, run: Run) -> GlmResult:
        if self.firth:
            require(frame.family, lambda family: family.has_firth_fit, "firth=True")
        if self.interval == "profile" and not frame.regression.observations.has_likelihood:
            raise SsdError(
                "interval='profile' needs a true likelihood, which clustered, weighted or imputed "
                "rows do not have. Leave it out."
            )
        estimate = fit_terms(frame, np.ones(frame.keep.size, bool), self.firth)
        chosen = frame.regression.terms_of(estimate.columns)
        cautions = cautions_of(frame, estimate) + naive_p_cautions(frame.sample)
        if not chosen.all():
            names = listing(frame.formula.labels[t] for t in np.flatnonzero(~chosen))
            cautions += (f"No estimate for {names}: constant, or determined by the other terms.",)
        return GlmResult(
            sample=frame.sample,
            chosen=chosen,
            scores=wald_tests(frame.regression, estimate)[0],
            selector=self,
            origin=frame,
            estimate=estimate,
            cautions=cautions,
            run=run,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmResult(ModelResult):
    """The result of `glm`. Plots: "forest", "effect"."""

    selector: Glm
    run: Run
    method = "glm"

    @property
    def _title(self) -> str:
        return f"{self.frame.family.model_name} regression{' (Firth)' * self.estimate.firth}"

    @property
    def selected_formula(self) -> str:
        """The formula fitted. It selects nothing, so it remembers only an earlier selection."""
        formula = super().selected_formula
        return formula if self.sample.earlier else str(formula)

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(
            regression=self.frame.regression,
            estimate=self.estimate,
            model=self.model,
            kind=self.selector.interval,
            alpha=self.selector.alpha,
            run=self.run,
        )

    @property
    def _alpha(self) -> float:
        return self.selector.alpha

    def _inference(self, standardized: bool) -> Array:
        if not self.converged:
            return super()._inference(standardized)
        return self.intervals.figures(standardized)

    @property
    def _uncertainty(self) -> Uncertainty | None:
        if self.sample.earlier or not self.converged:
            return None
        return self.intervals.uncertainty

    @property
    def _term_widths(self) -> Array:
        owner = self.frame.regression.owner[self.estimate.columns[1:]]
        return np.bincount(owner, minlength=self.chosen.size)

    def _test_terms(self, terms: Array) -> pl.DataFrame:
        formula = self.sample.formula
        contained = {parent for t, parent in formula.parents if self.chosen[t]}
        widths = self._term_widths.tolist()
        rows = [
            (
                formula.labels[t],
                widths[t],
                *(self.intervals.term_test(t) if self.converged else (None, None)),
            )
            for t in np.flatnonzero(terms).tolist()
            if t not in contained
        ]
        schema = {"term": str, "df": int, "statistic": float, "p_value": float}
        return pl.DataFrame(rows, schema, orient="row").fill_nan(None)

    def term_tests(self) -> pl.DataFrame:
        """A likelihood-ratio test of each whole term that no interaction contains, as R's drop1.

        The likelihood is penalized for a Firth fit. A linear or overdispersed model uses
        F = statistic / df. Clustered, weighted or imputed rows get Wald's test.
        """
        return self._test_terms(self.chosen)

    def to_statsmodels(self) -> Any:
        """The same model as fitted statsmodels GLM results, for its diagnostics."""
        require(self.frame.family, lambda family: family.statsmodels_name, "to_statsmodels()")
        if self.estimate.firth:
            raise SsdError("statsmodels has no Firth fit; pass firth=False for maximum likelihood.")
        if not self.frame.regression.observations.has_likelihood:
            raise SsdError(
                "to_statsmodels() cannot pass on clusters, sampling weights or imputations."
            )
        frame = self.frame
        observations = frame.observations
        store = replace(frame.spec, centred_in={}).encode(frame.store, frame.gaps)
        columns = zip(self.model.names, self.model.reported, strict=True)
        response = pandas.Series(frame.y, name=observations.name)
        if observations.trials is not None:
            shares = pandas.DataFrame(
                {observations.event: frame.y, observations.other: 1 - frame.y}
            )
            response = shares.mul(observations.trials, axis=0).round()
        glm = sm.GLM(
            response,
            pandas.DataFrame({name: column_values(store, j) for name, j in columns}),
            getattr(sm.families, str(frame.family.statsmodels_name))(),
            offset=observations.offset,
            freq_weights=observations.frequency,
        )
        dispersion = self.estimate.dispersion
        scale = None if frame.family.least_squares or dispersion.value == 1 else dispersion.value
        return glm.fit(self.model.estimates()[0], scale=scale, use_t=dispersion.df < np.inf)

    def _findings(self, tests: pl.DataFrame) -> str:
        """`tests` has the terms of several columns. An interaction speaks for its parents."""
        formula = self.sample.formula
        fitted = counted(len(self.selected), "term")
        if not (self.selected and self.converged):
            return f"{fitted} fitted."
        p = dict(tests["term", "p_value"].rows())
        owner = self.model.spec.owner[self.model.reported].tolist()
        single = (self._term_widths == 1).tolist()
        contained = {parent for t, parent in formula.parents if self.chosen[t]}
        for t, own in zip(owner, self._inference(False)[1].tolist(), strict=True):
            if t >= 0 and single[t] and t not in contained:
                p[formula.labels[t]] = own
        alpha = self.selector.alpha
        found = [term for term, own in p.items() if own is not None and own < alpha]
        found.sort(key=p.__getitem__)
        if len(self.selected) == 1:
            verdict = "is" if found else "is not"
            name = names_of(self.selected)
            return f"{name} {verdict} associated with the response at p < {alpha:g}."
        if not found:
            return f"Of {fitted}, none is associated with the response at p < {alpha:g}."
        verb = "is" if len(found) == 1 else "are"
        return (
            f"Of {fitted}, {len(found):,} {verb} associated with the response at p < {alpha:g}, "
            f"given the others: {names_of(found, 20)}."
        )

    def _blocks(self) -> Iterable[Block]:
        intervals = self.intervals
        tests = self._test_terms(self._term_widths > 1)
        yield self._findings(tests)
        yield coefficient_table("", self.model, self._inference(False), self.selector.alpha)
        if intervals.too_large_to_profile:
            yield (
                f"{fit_line(self.model)} "
                "Intervals and p-values: Wald, from the unpenalized information, which is more "
                "cautious than these standard errors. interval='profile' is better, but slow at "
                "this size."
            )
            return
        kind = "penalized likelihood" if self.estimate.firth else "likelihood"
        how = f"profile {kind}" if intervals.profiled else self._wald_kind
        yield f"{fit_line(self.model)} Intervals and p-values: {how}."
        if self.converged and self.frame.observations.has_design:
            untested = np.flatnonzero(np.isnan(self._inference(False)[1]))
            names = [self.model.names[k] for k in untested]
            yield name_list("No test, as too few clusters or rows hold the contrast", names)
        if biased := int(
            np.count_nonzero(intervals.material_bias(False)[self.model.first_slope :])
        ):
            yield (
                "With this many columns, maximum likelihood is biased. Intervals and p-values "
                f"allow for that in {counted(biased, 'estimate')}; firth=True corrects the "
                "estimates too."
            )
        rows = [
            [term, str(df), number(statistic, 2), p_value(p)]
            for term, df, statistic, p in tests.rows()
        ]
        test = f"{kind} ratio" if intervals.by_likelihood else "Wald's test"
        yield Table(f"Whole terms, by {test}", ["Term", "df", "Statistic", "p"], rows)

    @property
    def _wald_kind(self) -> str:
        if self.frame.observations.has_design and not self.selector.interval:
            return "t tests, corrected for few or uneven clusters and weights"
        if not self.selector.interval and crowding(self.frame.regression, self.estimate) > 1:
            return "Wald, widened since there are under 20 events a column"
        if self.intervals.widened:
            return "t tests, widened since the rows that tell most are the most overdispersed"
        known = self.estimate.covariance.df == np.inf and not self.frame.has_gaps
        return "Wald" if known else "t tests"

    def _notes(self) -> Iterable[str]:
        return *coding_notes(
            self.frame, with_aliases=False, with_references=False
        ), *self._model_notes()


@public
def glm(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    firth: bool | None = None,
    interval: str | None = None,
    alpha: float = 0.05,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    missing: str | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> GlmResult:
    """Fit a logistic, linear, Poisson or Cox regression.

    If some outcomes can be predicted perfectly, maximum likelihood has no finite answer. The
    terms responsible are then named, and the fit is Firth's.

    Args:
        firth: True or False forces Firth's fit or maximum likelihood.
        interval: "wald", or "profile" for profile intervals and likelihood-ratio p-values. The
            default is "profile" for a Firth fit of up to 60 coefficients. Otherwise it is Wald's,
            widened where bias, few clusters or uneven dispersion would make it too short.
        alpha: Intervals have confidence 1 - alpha.

    >>> fit = ssd.glm("death ~ unconscious + ambulance_arrival", ssd.load_trauma())
    >>> fit.tidy(exponentiate=True)["term"].to_list()
    ['Intercept', 'unconscious', 'ambulance_arrival']
    """
    method = Glm(firth, interval, alpha)
    run = Run(seed, n_jobs, progress)
    frame = model_frame(
        formula,
        data,
        family=family,
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
        missing=missing,
        seed=seed,
    )
    return announce(method(frame, run))

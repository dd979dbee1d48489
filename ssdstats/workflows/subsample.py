"""Supersaturated subsampling: section 4.2 of Parpoula, Drosou, Koukouvinos and Mylona."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice, check_count, refuse_unused
from ssdstats.families.family import Family
from ssdstats.families.table import family_named, require
from ssdstats.frame.build import read_again, read_predictors
from ssdstats.frame.formula import columns_of
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.frame.outcomes import Outcomes, empty_rows, read_outcomes
from ssdstats.frame.sampling import refuse_design
from ssdstats.methods.bayes_screen import BayesScreen
from ssdstats.models.assembly import cautions_of
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.result import announce
from ssdstats.workflows.plans import (
    LEAST_GIVEN_RUNS,
    MOST_COLUMNS,
    MOST_PLANS,
    Plan,
    Population,
    balanced_plans,
    plans_from_sheet,
    read_sheet,
    uniform_plans,
    usual_runs,
)
from ssdstats.workflows.rounds import PAPER_METHODS, SUBSET_METHODS
from ssdstats.workflows.subsample_result import Evidence, FinalFit, SubsampleResult, vote_in_plans

_MOST_UNCOLLECTED = 0.2  # of the undrawn rows, for the final fit to use them all
_USUAL_CANDIDATES = 100
_FULL_CORRELATION = 1 - 1e-9
_ALIASED = "a fully correlated pair"


def _has_two_sides(family: Family) -> bool:
    """Whether `bayes_screen` can pool rows drawn by outcome. That would distort counts."""
    return family.slab_prior is not None and not family.large_values_dominate


@dataclass(frozen=True, eq=False)
class Subsample:
    runs: int | None = None
    plans: Any = 5
    candidates: int | None = None
    procedure: str = "balanced"
    alpha: float = 0.05

    def __post_init__(self) -> None:
        check_choice("procedure", self.procedure, ("balanced", "paper"))
        check_between("alpha", self.alpha, 0, 1)
        if self.runs is not None:
            check_count("runs", self.runs, LEAST_GIVEN_RUNS)
        if self.procedure == "balanced":
            refuse_unused(
                "with procedure='balanced', which reads no row that it does not use",
                candidates=self.candidates,
            )
        if self.procedure == "paper":
            check_count("plans", self.plans, 1, MOST_PLANS)
            check_count("candidates", self._candidates, self.plans, 100_000)
        elif isinstance(self.plans, int | float | str | Integral | None):
            check_count("plans", self.plans, 1, MOST_PLANS)
        else:
            refuse_unused("with plans already drawn", runs=self.runs)
            object.__setattr__(self, "plans", read_sheet(self.plans))

    @property
    def _candidates(self) -> int:
        return _USUAL_CANDIDATES if self.candidates is None else self.candidates

    def _draw(self, population: Population, rng: np.random.Generator) -> list[Array]:
        if self.procedure == "paper":
            supersaturated = min(usual_runs(population), len(population.formula.terms))
            runs = self.runs or max(supersaturated, LEAST_GIVEN_RUNS)
            return uniform_plans(population, runs, self._candidates, rng)
        if isinstance(self.plans, Integral):
            return balanced_plans(population, self.runs, int(self.plans), rng)
        return plans_from_sheet(population, self.plans)

    def gather(
        self, population: Population, read: Callable[[Array], ModelFrame], run: Run
    ) -> Evidence:
        """Draw the plans and select. Covariates are reached only through `read`, once."""
        refuse_design(population.observations, "ssd_select")
        if population.observations.time is not None:
            raise SsdError("ssd_select cannot plan for censored times. Use sequential_select().")
        drawn = self._draw(population, run.rng)
        counts = np.minimum(
            np.bincount(np.concatenate(drawn), minlength=population.rows.size),
            population.observations.frequency,
        )
        frame = read(counts).centred.filled_once
        if frame.spec.owner.size > MOST_COLUMNS:
            raise SsdError(f"ssd_select takes at most {MOST_COLUMNS:,} columns. Use penalized().")
        plans = [Plan.measured(frame, population.rows[places]) for places in drawn]
        rows = population.rows[counts > 0]
        if self.procedure == "paper":
            return self._by_unanimity(frame, rows, self._least_correlated(plans), run)
        advice = "Use procedure='paper'."
        require(frame.family, _has_two_sides, "procedure='balanced'", advice)
        pooled = BayesScreen()(frame, run)
        return Evidence(
            frame=frame,
            rows=rows,
            plans=plans,
            chosen=pooled.scores > 0.5,
            scores=pooled.scores,
            alpha=self.alpha,
            first_votes=None,
            cautions=pooled.cautions,
        )

    def _least_correlated(self, plans: list[Plan]) -> list[Plan]:
        plans = [
            replace(plan, rejection=_ALIASED)
            if plan.largest_correlation > _FULL_CORRELATION
            else plan
            for plan in plans
        ]
        usable = [k for k, plan in enumerate(plans) if not plan.rejection]
        if len(usable) < self.plans:
            aliased = sum(plan.rejection == _ALIASED for plan in plans)
            lacking = len(plans) - len(usable) - aliased
            raise SsdError(
                f"Only {len(usable)} of {len(plans)} candidate plans are usable, and {self.plans} "
                f"are needed, each with at least 1 event: {lacking} have one outcome only, and "
                f"{aliased} {_ALIASED} of columns. Raise runs or candidates, or use "
                "procedure='balanced'."
            )
        usable.sort(key=lambda k: (round(plans[k].largest_correlation, 12), plans[k].es2))
        for k in usable[self.plans :]:
            plans[k] = replace(plans[k], rejection="more correlated than those kept")
        return plans

    def _by_unanimity(
        self, frame: ModelFrame, rows: Array, plans: list[Plan], run: Run
    ) -> Evidence:
        candidates = np.ones(frame.keep.size, bool)
        first = votes = vote_in_plans(plans, candidates, PAPER_METHODS, self.alpha, run)
        # Terms rank by the plans that pass them, then by their p-values there.
        scores = np.sum(
            [vote.passed() + (1 - vote.least_p) / (len(first) + 1) for vote in first], axis=0
        )
        while True:
            survivors = np.all([vote.passed() for vote in votes], axis=0) | frame.keep
            is_settled = votes is not first and np.array_equal(survivors, candidates)
            if is_settled or not survivors.any():
                break
            candidates = survivors
            votes = vote_in_plans(
                plans, candidates, PAPER_METHODS + SUBSET_METHODS, self.alpha, run
            )
        return Evidence(
            frame=frame,
            rows=rows,
            plans=plans,
            chosen=survivors,
            scores=scores + survivors,
            alpha=self.alpha,
            first_votes=first,
        )

    def result(
        self,
        evidence: Evidence,
        final: FinalFit,
        origin: ModelFrame | Callable[[], ModelFrame],
        run: Run,
    ) -> SubsampleResult:
        notes = tuple(dict.fromkeys((*evidence.frame.notes, *final.frame.notes)))
        lost = evidence.frame.cautions + final.frame.cautions
        formula = evidence.frame.formula
        return SubsampleResult(
            sample=replace(final.frame.sample, formula=formula, cautions=lost, notes=notes),
            chosen=evidence.chosen,
            scores=evidence.scores,
            selector=self,
            origin=origin,
            estimate=final.estimate,
            final_frame=final.frame,
            evidence=evidence,
            run=run,
            procedure=self.procedure,
            plans_only=final.plans_only,
            cautions=evidence.cautions + cautions_of(final.frame, final.estimate),
        )

    def __call__(self, frame: ModelFrame, run: Run) -> SubsampleResult:
        evidence = self.gather(frame, frame.reweighted, run)
        return self.result(evidence, FinalFit.of(frame.with_selection(evidence.chosen)), frame, run)


def _final_fit(outcomes: Outcomes, evidence: Evidence) -> FinalFit:
    """The selected terms on all rows, or failing that on the plans' rows."""
    read = evidence.frame.with_selection(evidence.chosen)
    names = {name for variable in evidence.frame.formula.variables for name in columns_of(variable)}
    undrawn = np.setdiff1d(outcomes.rows, evidence.rows, assume_unique=True)
    covariates = map(outcomes.header.table.get_column, names)
    reason = "the other rows have no covariates."
    if not names or empty_rows(covariates, undrawn).size <= _MOST_UNCOLLECTED * undrawn.size:
        formula = replace(read.formula, named=frozenset(read.formula.variables))
        kept = [label for label, flag in zip(formula.labels, read.keep, strict=True) if flag]
        try:
            return FinalFit.of(read_predictors(outcomes.with_terms(formula, kept)))
        except SsdError as error:
            reason = f"the other rows cannot be used. {error}"
    frame, estimate, _ = FinalFit.of(read)
    beta = estimate.beta.copy()
    beta[0] += read.family.intercept_shift(outcomes.observations, read.observations)
    return FinalFit(frame, replace(estimate, beta=beta), plans_only=reason)


@public
def ssd_select(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    runs: int | None = None,
    plans: Any = 5,
    candidates: int | None = None,
    procedure: str = "balanced",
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
) -> SubsampleResult:
    """Select terms from a few small plans of rows, then estimate them on all the rows.

    This pays when covariates are costly to collect; see `draw_plans`. When all are at hand,
    selecting on the full data is better. If the other rows have no covariates, the final model
    uses the plans' rows, with its intercept corrected for the sampling.

    Args:
        runs: Rows in a plan; by default a hundredth of the table, and 40 on small tables.
        plans: Their number, or the frame from `draw_plans`.
        candidates: For "paper", how many plans to draw and choose among; 100 by default.
        procedure: "balanced" draws as many events as non-events, pools the plans, and selects
            the terms that are more likely active than not. "paper" follows the published steps.
        alpha: The level of each method's vote within a plan.

    >>> chosen = ssd.ssd_select("death ~ .", ssd.load_trauma(), seed=1)
    >>> len(chosen.rows), chosen.plans["events"].to_list()
    (350, [35, 35, 35, 35, 35])
    """
    options = DataOptions(
        family=family_named(family),
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
        missing=missing,
        seed=seed,
    )
    method = Subsample(runs, plans, candidates, procedure, alpha)
    run = Run(seed, n_jobs, progress)
    outcomes = read_outcomes(formula, data, options)
    if outcomes.dropped:  # The rule on lost rows applies to the outcomes of the whole table.
        read_predictors(outcomes.with_terms(outcomes.formula.with_terms([])[0], None))
    evidence = method.gather(
        outcomes, lambda counts: read_predictors(outcomes.reweighted(counts)), run
    )
    final = _final_fit(outcomes, evidence)
    origin = partial(read_again, evidence.frame.held, options, outcomes.earlier)
    return announce(method.result(evidence, final, origin, run))

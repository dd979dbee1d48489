"""Sequential selection: section 4.1 of Parpoula, Drosou, Koukouvinos and Mylona."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.models.assembly import aliased_terms, cautions_of
from ssdstats.models.unpenalized import fit_selection
from ssdstats.numerics.criteria import AUTO
from ssdstats.numerics.penalties import PENALTIES
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.model_tables import side_by_side_frame
from ssdstats.report.notes import name_list
from ssdstats.report.numbers import counted
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block, Table
from ssdstats.workflows.rounds import (
    PAPER_METHODS,
    SUBSET_METHODS,
    Round,
    fit_method,
    method_label,
    paper_table,
    unproven_note,
    votes_frame,
)


@dataclass(frozen=True)
class Sequential:
    methods: Sequence[str] = PAPER_METHODS
    rule: str = "any"
    alpha: float = 0.05
    tune: str = AUTO
    heredity: bool = True

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, ("any", "all"))
        check_between("alpha", self.alpha, 0, 1)
        check_choice("tune", self.tune, (AUTO, "gcv"))
        check_choice("heredity", self.heredity, (True, False))
        if not self.voters:
            raise SsdError("methods must name at least one method.")

    @cached_property
    def voters(self) -> tuple[str, ...]:
        names = list(self.methods) if isinstance(self.methods, list | tuple) else [self.methods]
        voting = [name for name, penalty in PENALTIES.items() if not penalty.predicts]
        for name in names:
            check_choice("methods", name, ("logistic", "glm", *voting))
        return tuple(dict.fromkeys("logistic" if name == "glm" else str(name) for name in names))

    def _survivors(self, frame: ModelFrame, vote: Round) -> Array:
        """An interaction that would bring in a parent must pass Bonferroni's test among such."""
        passed = vote.passed(self.rule) | frame.keep
        formula = frame.formula
        if not (self.heredity and formula.parents):
            return passed
        orphans = np.zeros(passed.size, bool)
        orphans[[t for t, parent in formula.parents if not passed[parent]]] = True
        orphans &= vote.candidates & ~frame.keep
        convincing = vote.passed(self.rule, share=1 / max(orphans.sum(), 1))
        return formula.with_parents(np.where(orphans, convincing, passed))

    def __call__(self, frame: ModelFrame, run: Run) -> SequentialResult:
        frame = frame.centred
        candidates = np.ones(frame.keep.size, bool)
        scores = np.zeros(frame.keep.size)
        rounds = []
        with run.bar("Sequential selection", None, unit=" rounds") as advance:
            while True:
                vote = Round.held(frame, candidates, self.voters, self.alpha, run, tune=self.tune)
                rounds.append(vote)
                survivors = self._survivors(frame, vote)
                # Terms rank by the rounds that they survive, then by their last p-value.
                scores[candidates] = (len(rounds) + survivors - vote.least_p)[candidates]
                advance(1)
                if np.array_equal(survivors, candidates):
                    break
                candidates = survivors
        estimate = fit_selection(frame, candidates)
        chosen = candidates & (frame.keep | ~aliased_terms(frame, estimate))
        return SequentialResult(
            sample=frame.sample,
            chosen=chosen,
            scores=scores,
            selector=self,
            origin=frame,
            estimate=estimate,
            cautions=cautions_of(frame, estimate),
            history=tuple(rounds),
            run=run,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SequentialResult(ModelResult):
    """The result of `sequential_select`. Plots: "rounds", "forest"."""

    selector: Sequential
    history: tuple[Round, ...]
    run: Run
    method = "sequential"

    @property
    def _title(self) -> str:
        return "Sequential selection"

    @cached_property
    def fits(self) -> dict[str, ModelResult]:
        """Each method's result on the final terms, and best subset under "bic" and "aic"."""
        fits = self.history[-1].fits
        frame = next(iter(fits.values())).frame
        return fits | {name: fit_method(name, frame, self.run) for name in SUBSET_METHODS}

    def estimates(self, standardized: bool = True) -> pl.DataFrame:
        """The side-by-side table in long form: `model`, `term`, `estimate`, `std_error`."""
        return side_by_side_frame(
            {name: fit.model for name, fit in self.fits.items()}, standardized
        )

    @property
    def rounds(self) -> pl.DataFrame:
        """Every vote: `round`, `method`, `term`, the Wald `p_value` behind it, and `vote`."""
        return votes_frame(
            "round", dict(enumerate(self.history, start=1)), self.sample.formula.labels
        )

    @cached_property
    def _verdicts(self) -> dict[str, str]:
        last = self.history[-1]
        votes = last.votes[[method in PENALTIES for method in last.fits]]
        verdicts = np.where(votes.all(axis=0), "all penalties", "some penalties")
        verdicts = np.where(
            self.chosen, np.where(votes.any(axis=0), verdicts, "no penalty"), "dropped"
        )
        return dict(zip(self.sample.formula.labels, verdicts.tolist(), strict=True))

    def tidy(self, exponentiate: bool = False, standardized: bool = False) -> pl.DataFrame:
        """As for any model, with the paper's closing `verdict`: which penalties chose the term."""
        table = super().tidy(exponentiate, standardized)
        return table.with_columns(
            verdict=pl.Series(map(self._verdicts.get, table["factor"]), dtype=pl.String)
        )

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {"rounds": len(self.history), "rule": self.selector.rule}

    def _blocks(self) -> Iterable[Block]:
        yield self._answer(f" in {counted(len(self.history), 'round')}")
        yield from self._model_blocks()
        for verdict, heading in (
            ("all penalties", "Chosen by every penalty"),
            ("some penalties", "Chosen by at least one penalty, so worth further study"),
            ("no penalty", "Chosen by no penalty"),
        ):
            names = [name for name, own in self._verdicts.items() if own == verdict]
            yield (
                f"{heading}: all of them."
                if names and len(names) == self.chosen.sum()
                else name_list(heading, names)
            )
        yield paper_table(self.fits, "Standardized estimate (SE) by each method")
        yield unproven_note(self.fits)
        yield from self._round_blocks()

    def _round_blocks(self) -> Iterable[Block]:
        labels = [method_label(method, self.frame.family) for method in self.selector.voters]
        kept = [vote.candidates.sum() for vote in (*self.history[1:], self.history[-1])]
        rows = [
            list(map(str, (k + 1, vote.candidates.sum(), *vote.votes.sum(axis=1), kept[k])))
            for k, vote in enumerate(self.history)
        ]
        caption = (
            f"Terms significant at {self.selector.alpha:g} in each round; kept if "
            f"{self.selector.rule} agree"
        )
        yield Table(caption, ["Round", "Terms", *labels, "Kept"], rows)
        for reason in dict.fromkeys(filter(None, (vote.stand_in for vote in self.history))):
            numbers = ", ".join(
                str(k) for k, vote in enumerate(self.history, 1) if vote.stand_in == reason
            )
            yield f"In round {numbers} the unpenalized vote came from {reason}."

    def _plots(self) -> Plots:
        def rounds(ax: Axes | None) -> Axes:
            order = np.argsort(-self.scores, kind="stable")
            votes = np.array(
                [np.where(r.candidates, r.votes.sum(axis=0), np.nan) for r in self.history]
            )
            numbers = [str(k + 1) for k in range(len(votes))]
            return plots.grid(
                ax,
                "Votes by round; blank once a term is dropped",
                "Round",
                self._names(order),
                numbers,
                votes.T[order],
                scale="Methods voting for it",
                most=len(self.selector.voters),
            )

        return {"rounds": rounds} | super()._plots()


@public
def sequential_select(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    methods: Sequence[str] = PAPER_METHODS,
    rule: str = "any",
    alpha: float = 0.05,
    tune: str = AUTO,
    heredity: bool = True,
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
) -> SequentialResult:
    """Drop terms in rounds, keeping those that some method finds significant, until none goes.

    `coef` and `predict` come from the unpenalized fit of the final terms. The summary sets all
    the fits and best subset side by side.

    Args:
        methods: Any of "logistic" (the unpenalized fit of the family), "scad", "lasso", "hard"
            and "mcp".
        rule: "any" keeps a term with one vote; "all" asks for every method's.
        alpha: The level of each method's Wald test.
        tune: "gcv" tunes the penalties as the paper does. "auto" does so while rows are ample,
            and otherwise as `penalized` does, since GCV would keep noise.
        heredity: Whether an interaction brings its parents.

    >>> chosen = ssd.sequential_select("death ~ .", ssd.load_trauma())
    >>> "peripheral_vein" in chosen.selected
    True
    """
    method = Sequential(methods, rule, alpha, tune, heredity)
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

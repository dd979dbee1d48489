"""The result of supersaturated subsampling."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.unpenalized import fit_selection
from ssdstats.numerics.estimate import Estimate
from ssdstats.numerics.regression import with_intercept
from ssdstats.numerics.ties import strongest_first
from ssdstats.parallel import Run
from ssdstats.report import plots
from ssdstats.report.model_result import ModelResult
from ssdstats.report.model_tables import coefficient_table, fit_line
from ssdstats.report.notes import coding_notes
from ssdstats.report.numbers import counted, fixed
from ssdstats.report.result import Plots
from ssdstats.report.summary import Block, Table
from ssdstats.workflows.plans import Plan
from ssdstats.workflows.rounds import (
    PAPER_METHODS,
    SUBSET_METHODS,
    Round,
    fit_method,
    paper_table,
    votes_frame,
)


def _vote(
    candidates: Array, methods: Sequence[str], alpha: float, frame: ModelFrame, run: Run
) -> Round:
    return Round.held(frame, candidates, methods, alpha, run)


def vote_in_plans(
    plans: list[Plan], candidates: Array, methods: Sequence[str], alpha: float, run: Run
) -> list[Round]:
    frames = [plan.frame for plan in plans if not plan.rejection]
    return run.map(partial(_vote, candidates, methods, alpha), frames, "Voting in plans")


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the selection saw, and what it made of it."""

    frame: ModelFrame
    rows: Array
    plans: list[Plan]
    chosen: Array
    scores: Array
    alpha: float
    first_votes: list[Round] | None  # None if the selection did not need them
    cautions: tuple[str, ...] = ()


class FinalFit(NamedTuple):
    """The fit of a frame that holds only the selected terms."""

    frame: ModelFrame
    estimate: Estimate
    plans_only: str = ""  # why it uses the plans' rows alone, if it does

    @classmethod
    def of(cls, frame: ModelFrame) -> FinalFit:
        frame = replace(frame, fills_once=False)
        return cls(frame.centred, fit_selection(frame.centred, np.ones(frame.keep.size, bool)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SubsampleResult(ModelResult):
    """The result of `ssd_select`. Plots: "votes", "plans", "ranking", "forest"."""

    final_frame: ModelFrame
    evidence: Evidence
    procedure: str
    plans_only: str  # why the final model uses the plans' rows alone, if it does
    run: Run
    method = "ssd_select"

    @property
    def _title(self) -> str:
        return f"Supersaturated subsampling ({self.procedure})"

    @property
    def rows(self) -> Array:
        """Every row whose covariates the selection read, counted from 0."""
        return self.evidence.rows.copy()

    @property
    def _table(self) -> pl.DataFrame:
        return self.evidence.frame.data

    @property
    def fitted_frame(self) -> ModelFrame:
        return self.final_frame

    def on_rows(self, rows: Array) -> SubsampleResult:
        """The selection stands, since it used a few rows only; the estimates are made again."""
        if self.plans_only:
            raise SsdError(
                "A model of the plans' rows alone can be compared only with fits to those same "
                "rows."
            )
        final = FinalFit.of(self.final_frame.on_rows(rows))
        return replace(self, final_frame=final.frame, estimate=final.estimate)

    @property
    def coef(self) -> dict[str, float]:
        """The final model's estimates by column; 0 for a rejected column."""
        read = self.evidence.frame
        rejected = np.flatnonzero(with_intercept(~self.chosen)[read.spec.owner])
        return {read.spec.names[j]: 0.0 for j in rejected} | super().coef

    @property
    def _chosen_in_model(self) -> Array:
        return np.isin(self.final_frame.formula.labels, self.selected)

    @cached_property
    def fits(self) -> dict[str, ModelResult]:
        """Each method's result on the selected terms and the final model's rows."""
        methods = PAPER_METHODS + SUBSET_METHODS
        return {name: fit_method(name, self.final_frame, self.run) for name in methods}

    @cached_property
    def plan_rounds(self) -> list[Round]:
        evidence = self.evidence
        everything = np.ones(self.chosen.size, bool)
        return evidence.first_votes or vote_in_plans(
            evidence.plans, everything, PAPER_METHODS, evidence.alpha, self.run
        )

    @property
    def _numbers(self) -> list[int]:
        return [k + 1 for k, plan in enumerate(self.evidence.plans) if not plan.rejection]

    @cached_property
    def _all_plans(self) -> pl.DataFrame:
        plans = self.evidence.plans
        table = {
            "plan": np.arange(len(plans)) + 1,
            "runs": [plan.frame.n for plan in plans],
            "events": pl.Series([plan.frame.sample.events for plan in plans], dtype=pl.Int64),
            "es2": np.array([plan.es2 for plan in plans]),
            "max_correlation": np.array([plan.largest_correlation for plan in plans]),
            "constant_columns": [plan.constant_columns for plan in plans],
            "rows": pl.Series([plan.rows for plan in plans], dtype=pl.List(pl.Int64)),
            "reason": pl.Series([plan.rejection for plan in plans], dtype=pl.String),
        }
        return pl.DataFrame(table, nan_to_null=True)

    @property
    def plans(self) -> pl.DataFrame:
        """A row per plan used: its `rows`, `events`, `es2` and `max_correlation`."""
        return self._all_plans.filter(pl.col("reason").is_null()).drop("reason")

    @property
    def rejected(self) -> pl.DataFrame:
        """The plans that were drawn but not used, each with its `reason`."""
        return self._all_plans.drop_nulls("reason")

    @property
    def votes(self) -> pl.DataFrame:
        """Each method's vote in each plan: `plan`, `method`, `term`, `p_value`, `vote`."""
        return votes_frame(
            "plan",
            dict(zip(self._numbers, self.plan_rounds, strict=True)),
            self.sample.formula.labels,
        )

    @property
    def _vote_counts(self) -> Array:
        """(plans, terms)."""
        return np.array([vote.votes.sum(axis=0) for vote in self.plan_rounds])

    def estimates(self, exponentiate: bool = False, standardized: bool = False) -> pl.DataFrame:
        """The final model's table, as `tidy()` gives it for other models."""
        return super().tidy(exponentiate, standardized)

    def _coefficient_table(self, standardized: bool) -> pl.DataFrame:
        return self.estimates(standardized=standardized)

    def tidy(self) -> pl.DataFrame:  # type: ignore[override]
        """A row per term, with its `votes` over all plans and methods.

        For "balanced", `score` is the probability that the term is active. For "paper" it is
        the number of plans that pass the term, with ties broken by p-values.
        """
        return self._term_table(
            votes=self._vote_counts.sum(axis=0), plans=np.count_nonzero(self._vote_counts, axis=0)
        )

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {
            "procedure": self.procedure,
            "rows_read": self.evidence.rows.size,
            "plans": self.plans.height,
            "rejected_plans": self.rejected.height,
            "separated_plans": sum(vote.separated for vote in self.plan_rounds),
        }

    def _blocks(self) -> Iterable[Block]:
        yield self._answer(f", reading {counted(self.evidence.rows.size, 'row')}")
        where = "the plans' rows" if self.plans_only else "all rows"
        yield coefficient_table(f"Estimates on {where}", self.model)
        if self.plans_only:
            corrected = "The intercept is corrected for the sampling. "
            corrected *= self.final_frame.observations.binary
            yield (
                f"{corrected}The rows that selected also estimate, which exaggerates effects; "
                f"{self.plans_only}"
            )
        elif self.procedure == "paper":
            yield paper_table(self.fits, "Standardized estimate (SE) by each method, on all rows")
        yield f"{fit_line(self.model)} Standard errors ignore the selection."
        yield self._evidence_table()
        yield from self._plan_blocks()

    def _evidence_table(self) -> Table:
        labels = self.sample.formula.labels
        votes = self._vote_counts.sum(axis=0)
        return Table.shortened(
            "Evidence from the plans",
            ["Term", "Score" if self.procedure == "paper" else "P(active)", "Votes", "Selected"],
            strongest_first(self.scores).tolist(),
            lambda t: [
                labels[t],
                fixed(self.scores[t], 2),
                str(votes[t]),
                "yes" if self.chosen[t] else "",
            ],
            int(np.clip(self.chosen.sum() + 4, 8, 30)),
        )

    def _plan_blocks(self) -> Iterable[Block]:
        rows = [
            [
                str(k),
                str(runs),
                "-" if events is None else str(events),
                fixed(es2, 1),
                fixed(largest, 2),
                str(constant),
            ]
            for k, runs, events, es2, largest, constant, _ in self.plans.head(10).rows()
        ]
        yield Table(
            "Plans",
            ["Plan", "Rows", "Events", "E(s2)", "Largest correlation", "Constant columns"],
            rows,
        )
        if reasons := Counter(self.rejected["reason"]):
            yield f"Rejected: {listing(f'{n} ({why})' for why, n in reasons.items())}."
        if separated := self._figures()["separated_plans"]:
            plans = counted(separated, "plan")
            yield f"In {plans} separation meant that some votes came from Firth's fit."

    def _notes(self) -> Iterable[str]:
        return *dict.fromkeys(
            (*coding_notes(self.final_frame), *coding_notes(self.evidence.frame))
        ), *self._model_notes()

    def _plots(self) -> Plots:
        labels = self.sample.formula.labels

        def votes(ax: Axes | None) -> Axes:
            order = strongest_first(self.scores)
            numbers = list(map(str, self._numbers))
            names = [labels[t] + " *" * int(self.chosen[t]) for t in order]
            title = "Votes in each plan, by falling score (* selected)"
            return plots.grid(
                ax,
                title,
                "Plan",
                names,
                numbers,
                self._vote_counts.T[order],
                scale="Methods voting for it",
                most=len(PAPER_METHODS),
            )

        def quality(ax: Axes | None) -> Axes:
            groups = {"used": self.plans, "rejected": self.rejected}
            series = {
                k: (g["es2"].to_numpy(), g["max_correlation"].to_numpy())
                for k, g in groups.items()
                if g.height
            }
            return plots.curves(
                ax,
                "Quality of the plans",
                "E(s2)",
                "Largest correlation",
                series,
                marker="o",
                line=False,
            )

        def ranking(ax: Axes | None) -> Axes:
            return plots.ranked_bars(ax, self._title, "Score", labels, self.scores, self.chosen)

        return {"votes": votes, "plans": quality, "ranking": ranking} | super()._plots()

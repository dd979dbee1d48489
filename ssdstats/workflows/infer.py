"""Inference that stays valid after selection, by repeated sample splitting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_count
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.numerics.design_effects import design_effects, missing_information
from ssdstats.parallel import Run, Seed
from ssdstats.report import plots
from ssdstats.report.model_tables import confidence, exponentiated
from ssdstats.report.notes import (
    aliases_of,
    coding_notes,
    dispersion_note,
    imputation_note,
    nested_terms,
    nesting_note,
    unit_note,
)
from ssdstats.report.numbers import number, p_value, percent, ratio
from ssdstats.report.result import Plots, Selection, Selector, announce
from ssdstats.report.summary import Block, Table
from ssdstats.workflows.chain import whole_procedure
from ssdstats.workflows.repeats import check_selection, repeat
from ssdstats.workflows.splitting import SELECTING_SHARE, Split, split

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_ROWS = 20
_LEAST_EVENTS = 10  # and as many non-events, and clusters
_MOST_INTERVALS = 100


def _pooled_p_values(splits: list[Split], failed: int) -> Array:
    """Twice the median of valid p-values is valid. A failed split counts as no evidence."""
    p = np.array([own.p_values for own in splits])
    p = np.vstack([p, np.ones((failed, p.shape[1]))])
    return np.minimum(2 * np.quantile(p, 0.5, axis=0, method="inverted_cdf"), 1.0)


def _pooled_interval(splits: list[Split], column: str, replicates: int) -> Array:
    """The median estimate and ends. A split without an interval rules nothing out."""
    found = np.array([own.intervals[column] for own in splits if column in own.intervals])
    if 2 * len(found) <= replicates:
        return np.full(3, np.nan)
    lacking = np.tile([-np.inf, np.inf], (replicates - len(found), 1))
    low, high = np.sort(np.vstack([found[:, 1:], lacking]), axis=0).T
    return np.array([np.median(found[:, 0]), low[(replicates - 1) // 2], high[replicates // 2]])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(Selection):
    """The result of `infer`; `selected` holds the terms confirmed. Plots: "forest"."""

    selector: "Infer"
    p_values: Array
    frequency: Array
    figures: Array  # (3, columns): estimate, low and high
    failed: int
    method = "infer"

    @property
    def _title(self) -> str:
        return "Inference after selection, by repeated sample splitting"

    def tidy(self, exponentiate: bool = False) -> pl.DataFrame:
        """A row per column. `p_value` is its whole term's, adjusted for all the terms.

        `frequency` is the share of splits that chose the term.
        """
        columns = self.frame.regression.varying[1:]
        owner = self.frame.regression.owner[columns]
        estimate, low, high = self.figures[:, columns]
        table = {
            "term": pl.Series([self.frame.spec.names[j] for j in columns], dtype=pl.String),
            "factor": pl.Series(self._names(owner), dtype=pl.String),
            "estimate": estimate,
            "p_value": self.p_values[owner],
            "conf_low": low,
            "conf_high": high,
            "frequency": self.frequency[owner],
            "selected": self.chosen[owner],
        }
        tidy = pl.DataFrame(table, nan_to_null=True)
        return exponentiated(tidy, self.frame.family) if exponentiate else tidy

    def _figures(self) -> dict[str, Any]:
        options = self.selector
        return super()._figures() | {
            "alpha": float(options.alpha),
            "replicates": options.replicates,
            "failed": self.failed,
        }

    def _shown(self) -> pl.DataFrame:
        table = self.tidy().filter(
            (pl.col("frequency") >= 0.25) | pl.col("factor").is_in(self.selector.found)
        )
        return table.sort("p_value", "frequency", descending=[False, True], maintain_order=True)

    def _blocks(self) -> Iterable[Block]:
        alpha = self.selector.alpha
        ratio_name = self.frame.family.ratio_name
        rows = self._shown().to_dicts()
        yield self._answer(f" at a family-wise error rate of {alpha:g}", verb="Confirmed")

        def row(k: int) -> list[str]:
            own = rows[k]
            estimate, low, high = (
                ratio(own[n]) if ratio_name else number(own[n])
                for n in ("estimate", "conf_low", "conf_high")
            )
            interval = "-" if own["conf_low"] is None else f"{low} to {high}"
            return [
                own["term"],
                estimate,
                interval,
                p_value(own["p_value"]),
                percent(own["frequency"]),
            ]

        headers = [
            "Term",
            ratio_name or "Estimate",
            f"{confidence(alpha)} CI",
            "Adjusted p",
            "Chosen in",
        ]
        yield Table.shortened("", headers, range(len(rows)), row)
        yield (
            f"In each of {self.selector.replicates - self.failed} splits, {SELECTING_SHARE:.0%} "
            "of the rows select and the others test. P-values allow for every candidate term; "
            "each interval holds for its own. Both assume that the selection finds the terms "
            "that matter much."
        )

    def _notes(self) -> Iterable[str]:
        frame = self.frame
        if self.chosen.size > _MOST_INTERVALS:
            yield (
                f"Of over {_MOST_INTERVALS} terms only the selected ones get intervals, which are "
                "widened to allow for their having been picked."
            )
        yield from coding_notes(frame)
        if frame.has_gaps:
            shown = frame.formula.find_terms(self._shown()["factor"], "")
            yield imputation_note(frame, missing_information(frame.basis), shown)
        yield nesting_note(frame, nested_terms(frame, self.chosen))
        if frame.spec.centred_in:
            yield "A main effect is at the means of the variables that it interacts with."
        yield unit_note(frame, frame.regression.varying)
        yield dispersion_note(frame, design_effects(frame.basis).common, "Tests and intervals")

    def _plots(self) -> Plots:
        def forest(ax: "Axes | None") -> "Axes":
            table = self._shown()
            ratio_name = self.frame.family.ratio_name
            estimate, low, high = table.select("estimate", "conf_low", "conf_high").to_numpy().T
            title = f"{confidence(self.selector.alpha)} intervals, valid after selection"
            series = {"": (estimate, low, high)}
            return plots.forest(ax, title, table["term"].to_list(), series, ratio_name)

        return {"forest": forest}


@dataclass(frozen=True)
class Infer:
    method: Selector
    found: tuple[str, ...]  # the terms that the method selected on all the rows
    alpha: float
    replicates: int

    def __call__(self, frame: ModelFrame, run: Run) -> Inference:
        scarcest, what = frame.observations.scarcest
        least = _LEAST_ROWS if what == "rows" else _LEAST_EVENTS
        if scarcest < least:
            raise SsdError(
                f"The sample is too small to split: infer needs at least {least} {what}, not "
                f"{scarcest}. bayes_screen measures uncertainty in small experiments."
            )
        frame = replace(frame, fills_once=False).centred if frame.fills_once else frame.centred
        shown = frame.formula.find_terms(self.found, "") | (frame.keep.size <= _MOST_INTERVALS)
        first_alias = aliases_of(frame)
        has_alias = (
            np.bincount(first_alias, minlength=first_alias.size)[first_alias] > 1
        )  # Either might be the cause.
        shown &= ~has_alias
        alpha = self.alpha
        if shown.size > _MOST_INTERVALS:  # Benjamini and Yekutieli's level for picked intervals
            alpha *= max(shown.sum(), 1) / shown.size
        task = partial(split, frame, self.method, shown, alpha)
        splits = repeat(task, range(self.replicates), "Splitting", run)
        p_values = np.where(has_alias, 1.0, _pooled_p_values(splits.outcomes, splits.failed))
        figures = np.full((3, frame.spec.owner.size), np.nan)
        names = frame.spec.names
        for j in np.flatnonzero(np.append(shown, False)[frame.spec.owner]):
            figures[:, j] = _pooled_interval(splits.outcomes, names[j], self.replicates)
        caution = (
            f"With only {scarcest} {what}, splitting has little power: an unconfirmed term may "
            "well matter."
        )
        return Inference(
            sample=frame.sample,
            chosen=p_values <= self.alpha,
            scores=-np.log10(np.maximum(p_values, 1e-300)),
            selector=self,
            origin=frame,
            p_values=p_values,
            frequency=np.mean([own.tested for own in splits.outcomes], axis=0),
            figures=figures,
            failed=splits.failed,
            cautions=splits.cautions + (caution,) * (scarcest < 4 * least),
        )


def infer(
    result: Selection,
    *,
    alpha: float = 0.05,
    replicates: int = 50,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Inference:
    """P-values and intervals that allow for the selection (Meinshausen, Meier and Buhlmann 2009).

    The rows are split many times. One part repeats the selection, the other tests the terms
    chosen, and the medians over splits are corrected so that they stay valid. If the result was
    fitted to another's `selected_formula`, both selections are repeated.

    Args:
        alpha: The family-wise error rate; intervals have confidence 1 - alpha.
        replicates: The number of splits.

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma())
    >>> "dw" in ssd.infer(fit, replicates=5, seed=1).selected
    True
    """
    check_selection(result, "infer")
    check_between("alpha", alpha, 0, 1)
    check_count("replicates", replicates, 1, 10_000)
    whole = whole_procedure(result, predicts=False)
    method = Infer(whole.selector, result.selected, alpha, replicates)
    return announce(method(whole.frame, Run(seed, n_jobs, progress)))

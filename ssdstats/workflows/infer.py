"""Inference that stays valid after selection."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_choice, check_count, refuse_unused
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.models.assembly import signed_variables
from ssdstats.numerics.design_effects import design_effects, missing_information
from ssdstats.numerics.independence import ADJUSTMENTS, controls_false_share, usual_level
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.coefficients import REFERENCE, Line, lines_of
from ssdstats.report.model_tables import confidence, effect_cells, exponentiated, forest
from ssdstats.report.notes import (
    coding_notes,
    dispersion_note,
    imputation_note,
    name_list,
    nested_terms,
    nesting_note,
)
from ssdstats.report.numbers import p_value, percent
from ssdstats.report.result import Plots, Selection, Selector, announce
from ssdstats.report.summary import Block, Table
from ssdstats.workflows.all_rows import on_all_rows
from ssdstats.workflows.chain import whole_procedure
from ssdstats.workflows.inferred import Inferred
from ssdstats.workflows.repeats import check_selection
from ssdstats.workflows.splitting import MOST_INTERVALS, SELECTING_SHARE, by_splitting

_LEAST_ROWS = 20
_LEAST_EVENTS = 10  # and as many non-events, and clusters
_SPLITS = 50
_OFTEN_CHOSEN = 0.25  # of the splits
_LEAST_SHOWN = 10  # terms


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(Selection):
    """The result of `infer`; `selected` holds the terms confirmed. Plots: "forest"."""

    selector: Infer
    inferred: Inferred
    method = "infer"

    @property
    def _title(self) -> str:
        how = "by repeated sample splitting" if self.selector.replicates else "on all the rows"
        return f"Inference after selection, {how}"

    def tidy(self, exponentiate: bool = False) -> pl.DataFrame:
        """A row per column. `p_value` is its whole term's, adjusted for all the terms not kept.

        `p_unadjusted` is the column's own. On all the rows, it is under `alpha` just when its
        interval leaves out no effect. `p_term` is the whole term's, unadjusted. `frequency` is the
        share of splits that chose the term.
        """
        inferred = self.inferred
        columns = self.frame.regression.varying[1:]
        owner = self.frame.regression.owner[columns]
        estimate, low, high, p = inferred.figures[:, columns]
        frequency = np.full(self.chosen.size, np.nan)
        table = {
            "term": pl.Series([self.frame.spec.names[j] for j in columns], dtype=pl.String),
            "factor": pl.Series(self._names(owner), dtype=pl.String),
            "estimate": estimate,
            "p_value": inferred.adjusted_p[owner],
            "conf_low": low,
            "conf_high": high,
            "frequency": (frequency if inferred.frequency is None else inferred.frequency)[owner],
            "selected": self.chosen[owner],
            "p_unadjusted": p,
            "p_term": inferred.term_p[owner],
        }
        tidy = pl.DataFrame(table, nan_to_null=True)
        return exponentiated(tidy, self.frame.family) if exponentiate else tidy

    def _figures(self) -> dict[str, Any]:
        options = self.selector
        return super()._figures() | {
            "alpha": float(options.alpha),
            "replicates": options.replicates or pl.Int64,
            "failed": self.inferred.failed,
            "adjust": options.adjust or pl.String,
        }

    @cached_property
    def _shown(self) -> Array:
        """The kept terms, then the strongest, with any that the result selected."""
        frame = self.frame
        inferred = self.inferred
        shown = frame.formula.find_terms(self.selector.found, "") | frame.keep | self.chosen
        order = np.lexsort((inferred.term_p, inferred.adjusted_p, ~frame.keep))
        if inferred.frequency is None:
            shown[order[:_LEAST_SHOWN]] = True
        else:
            shown |= inferred.frequency >= _OFTEN_CHOSEN
        shown &= frame.regression.terms_of(frame.regression.varying)
        return order[shown[order]]

    @cached_property
    def _columns(self) -> Array:
        """Of the terms shown."""
        regression = self.frame.regression
        owner = regression.owner[regression.varying]
        return np.array([*regression.varying[owner == term] for term in self._shown], np.int64)

    def _lines(self) -> tuple[list[Line], Array]:
        """And the estimates, ends and p-values that they refer to."""
        frame = self.frame
        signed = signed_variables(frame, frame.regression.terms_of(self._columns))
        return lines_of(frame.spec, self._columns, signed), self.inferred.figures[:, self._columns]

    def _rows(self) -> Iterable[list[str]]:
        """A term of several rows has one more above them, for its own figures."""
        inferred = self.inferred
        lines, figures = self._lines()
        for term, group in itertools.groupby(lines, lambda line: line.term):
            own = ["kept" if self.frame.keep[term] else p_value(inferred.adjusted_p[term])]
            if inferred.frequency is not None:
                own.append(percent(inferred.frequency[term]))
            blank = [""] * len(own)
            group_lines = list(group)
            if sum(line.kind != REFERENCE for line in group_lines) > 1:
                yield [*self._names([term]), "", "", p_value(inferred.term_p[term]), *own]
                own = blank
            for line in group_lines:
                cells = effect_cells(line, figures[:3], self.frame.family.ratio_name)
                if line.kind == REFERENCE:
                    yield [line.label, *cells, "", *blank]
                elif any(cells):
                    yield [line.label, *cells, p_value(figures[3, line.place]), *own]
                elif own is not blank:
                    yield [line.label, "", "", p_value(figures[3, line.place]), *own]

    def _blocks(self) -> Iterable[Block]:
        options = self.selector
        rate = "false discovery rate" if controls_false_share(options.adjust) else None
        rate = (rate or "family-wise error rate") if options.adjust else "level, term by term,"
        yield self._answer(f" at a {rate} of {options.alpha:g}", verb="Confirmed")
        headers = [
            "Term",
            self.frame.family.ratio_name or "Estimate",
            f"{confidence(options.alpha)} CI",
            "p",
            "Adjusted p",
            *(["Chosen in"] if options.replicates else []),
        ]
        rows = list(self._rows())
        yield Table.whole_in_documents("", headers, len(rows), rows.__getitem__)
        pays = "every candidate term" if options.adjust else "no other term"
        if self.frame.keep.any():
            pays += "; a kept term is judged by p alone"
        yield f"{self._how} Each interval and p is for its own row. Adjusted p allows for {pays}."

    @property
    def _how(self) -> str:
        full_model = self.inferred.full_model
        if full_model is None:
            splits = (self.selector.replicates or 0) - self.inferred.failed
            return (
                f"In each of {splits} splits, {SELECTING_SHARE:.0%} of the rows select and the "
                "others test. That assumes that the selection finds the terms that matter much."
            )
        if full_model[self.frame.basis.terms].all():
            return "Each term is adjusted for all the others."
        some = "is adjusted for those that predict the response and those that predict it."
        if full_model.any():
            return f"A kept term is adjusted for all the others. Any other {some}"
        return f"Each term {some}"

    def _notes(self) -> Iterable[str]:
        frame = self.frame
        if self.selector.replicates and self.chosen.size > MOST_INTERVALS:
            yield (
                f"Of over {MOST_INTERVALS} terms only the selected ones get intervals, which are "
                "widened to allow for their having been picked."
            )
        untested = frame.basis.terms[np.isnan(self.inferred.term_p[frame.basis.terms])]
        yield name_list(
            "Not tested, as the rows cannot tell them from others", self._names(untested)
        )
        yield name_list(
            "Estimated and tested without a few rows that lie far out in the term",
            self._names(self._shown[np.isin(self._shown, self.inferred.trimmed)]),
        )
        yield from coding_notes(frame, with_references=False)
        if frame.has_gaps:
            shown = np.isin(np.arange(self.chosen.size), self._shown)
            yield imputation_note(frame, missing_information(frame.basis), shown)
        yield nesting_note(frame, nested_terms(frame, self.chosen))
        if frame.spec.centred_in:
            yield "A main effect is at the means of the variables that it interacts with."
        yield dispersion_note(frame, design_effects(frame.basis).common, "Tests and intervals")

    def _plots(self) -> Plots:
        def intervals(ax: Axes | None) -> Axes:
            lines, figures = self._lines()
            title = f"{confidence(self.selector.alpha)} intervals, each for its own term"
            return forest(ax, title, {"": (lines, figures[:3])}, self.frame.family.ratio_name)

        return {"forest": intervals}


@dataclass(frozen=True)
class Infer:
    method: Selector
    found: tuple[str, ...]  # the terms that the method selected on all the rows
    kept: tuple[str, ...]
    alpha: float
    adjust: str | None
    replicates: int | None  # of splitting; None for all the rows

    def __call__(self, frame: ModelFrame, run: Run) -> Inference:
        scarcest, what = frame.observations.scarcest
        least = _LEAST_ROWS if what == "rows" else _LEAST_EVENTS
        if scarcest < least:
            raise SsdError(
                f"The sample is too small: infer needs at least {least} {what}, not {scarcest}. "
                "bayes_screen measures uncertainty in small experiments."
            )
        keep = frame.formula.find_terms(self.kept, "")
        if frame.fills_once or (keep != frame.keep).any():
            frame = replace(frame, fills_once=False, keep=keep)
        frame = frame.centred
        if self.replicates:
            found = frame.formula.find_terms(self.found, "")
            inferred = by_splitting(frame, self.method, found, self.alpha, self.replicates, run)
        else:
            inferred = on_all_rows(frame, self.alpha, self.adjust, run)
        caution = (
            f"With only {scarcest} {what}, these tests have little power: an unconfirmed term may "
            "well matter."
        )
        p = np.nan_to_num(inferred.adjusted_p, nan=1.0)
        return Inference(
            sample=frame.sample,
            chosen=p <= self.alpha,
            scores=-np.log10(np.maximum(p, 1e-300)),
            selector=self,
            origin=frame,
            inferred=inferred,
            cautions=inferred.cautions + (caution,) * (scarcest < 4 * least),
        )


@public
def infer(
    result: Selection,
    *,
    alpha: float | None = None,
    adjust: str | None = "fwer",
    method: str | None = None,
    replicates: int | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Inference:
    """Estimates, intervals and p-values for every candidate term, that hold after a selection.

    A term that the result was told to `keep` is the question asked: it pays nothing for the
    others. If the result was fitted to another's `selected_formula`, the candidates are that one's.

    Args:
        alpha: The error rate: by default 0.05, or 0.10 for a false discovery rate. Intervals have
            confidence 1 - alpha.
        adjust: "fwer" (Holm), "fdr" (Benjamini-Hochberg), "by", "bonferroni" or None.
        method: "all_rows", the default, adjusts each term for those that predict the response or
            the term, and gives one answer whichever selector made the result. "split" repeats
            the result's selection on part of the rows and tests on the rest (Meinshausen, Meier
            and Buhlmann 2009). It finds less, but among strongly correlated columns it can win.
        replicates: The number of splits, 50 by default. It implies method="split".

    >>> fit = ssd.penalized("death ~ .", ssd.load_trauma())
    >>> "dw" in ssd.infer(fit).selected
    True
    """
    check_selection(result, "infer")
    check_choice("method", method, (None, "all_rows", "split"))
    check_choice("adjust", adjust, (*ADJUSTMENTS, None))
    alpha = usual_level(adjust) if alpha is None else alpha
    check_between("alpha", alpha, 0, 1)
    if method == "all_rows":
        refuse_unused("with method='all_rows'", replicates=replicates)
    elif method == "split" or replicates is not None:
        replicates = _SPLITS if replicates is None else replicates
        check_count("replicates", replicates, 1, 10_000)
        if adjust != "fwer":
            raise SsdError(
                f"Splitting controls only adjust='fwer'. For {adjust!r}, use all the rows."
            )
    run = Run(seed, n_jobs, progress)
    whole = whole_procedure(result, predicts=False)
    kept = tuple(result._names(np.flatnonzero(result.frame.keep)))
    chosen = Infer(whole.selector, result.selected, kept, alpha, adjust, replicates)
    return announce(chosen(whole.frame, run))

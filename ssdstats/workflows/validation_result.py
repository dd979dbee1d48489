"""The results of `validate`: on resamples, and on new rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.table import require
from ssdstats.frame.formula import Formula
from ssdstats.numerics.ties import strongest_first
from ssdstats.report import plots
from ssdstats.report.notes import coding_notes, describe_sample
from ssdstats.report.numbers import counted, number, percent, with_interval
from ssdstats.report.result import Plots, Result, Selection
from ssdstats.report.saved_model import SavedModel
from ssdstats.report.style import labelled
from ssdstats.report.summary import Block, Concern, Table
from ssdstats.workflows.chain import Procedure
from ssdstats.workflows.metrics import METRICS, with_intervals
from ssdstats.workflows.scoring import Scored
from ssdstats.workflows.validation_plots import (
    calibration_plot,
    decision_plot,
    decision_table,
    roc_plot,
)

METHODS = {
    "cv": "repeated cross-validation",
    "bootstrap": "the out-of-bag bootstrap",
    "optimism": "the optimism bootstrap",
}
_OFTEN_CHOSEN = 0.1  # of the resamples
_MOST_TERMS_SHOWN = 30
_ENOUGH_EVENTS = 100  # for a precise external validation (Collins and others 2016)


def _in_a_sentence(label: str) -> str:
    return label if label.isupper() else label.lower()


def _cells(row: dict[str, Any]) -> list[str]:
    figures = (row[name] for name in ("estimate", "conf_low", "conf_high"))
    return with_interval(*(np.nan if own is None else own for own in figures))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Judgement(Result):
    """What both results of `validate` have.

    Plots: "roc" (yes/no only), "calibration", and for risks "decision".
    """

    source: Selection | SavedModel
    apparent: dict[str, float]
    corrected: dict[str, float]
    held_out: list[Scored]

    @property
    def selected(self) -> tuple[str, ...]:
        """The terms of the result that was validated."""
        return self.source.selected

    @property
    def selected_formula(self) -> str:
        """A formula of those terms."""
        return self.source.selected_formula

    @property
    def _formulas(self) -> list[Formula]:
        return self.source._formulas

    @property
    def _leading(self) -> str:
        """The first metric, by name and value."""
        name, value = next(iter(self.corrected.items()))
        return f"{_in_a_sentence(METRICS[name].label)} {number(value)}"

    def _label(self, metric: str) -> str:
        time = self.held_out[0].horizon
        return METRICS[metric].label + (f" by time {time:g}" if metric == "brier" and time else "")

    def tidy(self) -> pl.DataFrame:
        """A row per `metric`: `apparent` on the fitted rows, `corrected`, and their difference.

        On new rows, `corrected` is the figure there, with a 95% `conf_low` and `conf_high`.
        """
        apparent = np.array([self.apparent.get(name, np.nan) for name in self.corrected])
        corrected = np.array(list(self.corrected.values()))
        table = {"metric": list(self.corrected), "apparent": apparent, "corrected": corrected}
        return pl.DataFrame(table | {"optimism": apparent - corrected}, nan_to_null=True)

    @property
    def _has_risks(self) -> bool:
        family = self.held_out[0].family
        return family.takes_trials or family.censored

    @property
    def net_benefit(self) -> pl.DataFrame:
        """The decision curve: a row per `threshold`, with `net_benefit` and that of `treat_all`."""
        require(self.held_out[0].family, lambda f: f.takes_trials or f.censored, "A decision curve")
        return decision_table(self.held_out)

    def _curves(self, series: dict[str, list[Scored]], rows: int) -> Plots:
        kinds: Plots = {"roc": partial(roc_plot, series)} if "auc" in self.corrected else {}
        kinds["calibration"] = partial(calibration_plot, self.held_out, rows)
        return kinds | (
            {"decision": partial(decision_plot, self.held_out)} if self._has_risks else {}
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExternalValidation(Judgement):
    """The result of `validate` on new rows."""

    label: str
    intervals: pl.DataFrame
    n_dropped: int
    notes: tuple[str, ...]

    @property
    def _title(self) -> str:
        return f"Validation of {self.label} on new rows"

    @property
    def _brief(self) -> str:
        return f"{self._leading} on {counted(self.held_out[0].observations.n, 'new row')}"

    def tidy(self) -> pl.DataFrame:
        return super().tidy().hstack(self.intervals.select("conf_low", "conf_high"))

    def _figures(self) -> dict[str, Any]:
        observations = self.held_out[0].observations
        events = pl.Int64 if observations.events is None else observations.events
        sample = {"n": observations.n, "n_dropped": self.n_dropped, "events": events}
        return sample | {name: self.corrected.get(name, np.nan) for name in METRICS}

    def _calibration_verdict(self) -> str:
        rows = self.intervals.drop_nulls().rows_by_key("metric", unique=True)
        faults = []
        for metric, below, above in (
            ("intercept", "too high on average", "too low on average"),
            ("slope", "too extreme", "too timid"),
        ):
            if metric in rows:
                _, low, high = rows[metric]
                ideal = METRICS[metric].ideal
                faults += [below] * (high < ideal) + [above] * (low > ideal)
        if faults:
            return f"The predictions are {' and '.join(faults)}."
        return "Their slope and intercept show no miscalibration." if "slope" in rows else ""

    def _blocks(self) -> Iterable[Block]:
        observations = self.held_out[0].observations
        rows = self.intervals.to_dicts()
        value, interval = _cells(rows[0])
        figure = f"{_in_a_sentence(self._label(rows[0]['metric']))} {value} (95% CI {interval})"
        answer = f"On {counted(observations.n, 'new row')}, predictions have {figure}."
        yield f"{answer} {self._calibration_verdict()}".strip()
        count, what = observations.scarcest
        if count < _ENOUGH_EVENTS:
            yield Concern(f"With only {count} {what}, these figures are imprecise.")
        cells = [
            [self._label(name := row["metric"]), *_cells(row), number(self.apparent.get(name))]
            for row in rows
        ]
        shown = 4 if self.apparent else 3
        headers = ["Metric", "New rows", "95% CI", "Fitted rows"]
        yield Table("", headers[:shown], [own[:shown] for own in cells])

    def _footer(self) -> Iterable[str]:
        observations = self.held_out[0].observations
        if observations.events is not None:
            yield f"Events: {observations.events:,}."
        yield f"Rows: {observations.n:,} used, {self.n_dropped:,} dropped."
        yield from self.notes

    def _plots(self) -> Plots:
        return self._curves({"": self.held_out}, self.held_out[0].observations.n)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Judgement):
    """The result of `validate` on resamples. More plots: "frequencies", and by a column "folds"."""

    source: Selection
    procedure: Procedure
    scheme: str
    frequency: Array
    fitted: Scored
    failed: int
    fold_column: str | None
    fold_labels: list[str]  # of `held_out`, if a column gave the folds

    @property
    def _title(self) -> str:
        return f"Validation of {self.procedure.label}, with the selection repeated"

    @property
    def _brief(self) -> str:
        return f"corrected {self._leading}"

    @property
    def _formulas(self) -> list[Formula]:
        return [self.procedure.frame.formula]

    @property
    def frequencies(self) -> pl.DataFrame:
        """A row per term: the share of resamples that chose it, and whether the result did."""
        terms = pl.Series(self.procedure.frame.formula.labels, dtype=pl.String)
        return pl.DataFrame({"term": terms, "frequency": self.frequency, "selected": self._chosen})

    @property
    def folds(self) -> pl.DataFrame:
        """If a column gave the folds, a row per `fold` and `metric`, with a 95% interval."""
        if self.fold_column is None:
            raise SsdError("Folds are shown one by one only if folds= names a column.")
        return self._by_fold.clone()

    @cached_property
    def _by_fold(self) -> pl.DataFrame:
        return pl.concat(
            with_intervals(sample, list(self.corrected)).select(
                pl.lit(label).alias("fold"),
                pl.lit(sample.observations.n, pl.Int64).alias("n"),
                pl.lit(sample.observations.events, pl.Int64).alias("events"),
                pl.all(),
            )
            for label, sample in zip(self.fold_labels, self.held_out, strict=True)
        )

    @property
    def _chosen(self) -> Array:
        return np.isin(self.procedure.frame.formula.labels, self.selected)

    def _figures(self) -> dict[str, Any]:
        own = {
            "method": self.scheme,
            "replicates": len(self.held_out) + self.failed,
            "failed": self.failed,
        }
        sample = {name: self.source._figures()[name] for name in ("n", "n_dropped", "events")}
        return sample | own | {name: self.corrected.get(name, np.nan) for name in METRICS}

    def _fold_table(self) -> Table:
        first = next(iter(self.corrected))
        shown = (first, "slope", "intercept" if self.fitted.family.least_squares else "oe")
        parts = self._by_fold.partition_by("fold", maintain_order=True)

        def row(k: int) -> list[str]:
            own = {row["metric"]: _cells(row) for row in parts[k].to_dicts()}
            cells = ("-" if own[name][0] == "-" else "{} ({})".format(*own[name]) for name in shown)
            return [parts[k]["fold"][0], f"{parts[k]['n'][0]:,}", *cells]

        headers = [labelled(str(self.fold_column)), "Rows", *map(self._label, shown)]
        caption = "Each, as predicted by the others (95% CI)"
        return Table.whole_in_documents(caption, headers, len(parts), row)

    def _blocks(self) -> Iterable[Block]:
        count = len(self.held_out)
        how = f"By {METHODS[self.scheme]}: {count:,} repeats of the whole selection"
        where = "On new rows"
        if self.fold_column is not None:
            where = f"In a new {labelled(self.fold_column)}"
            how = f"Each of {count:,} was left out in turn, and the whole analysis repeated"
        apparent = number(next(iter(self.apparent.values())))
        how += f"; {self.failed} failed" * (self.failed > 0)
        yield f"{where}, expect {self._leading}, against {apparent} on the rows fitted. {how}."
        rows = [
            [self._label(name), number(value), number(self.corrected[name])]
            for name, value in self.apparent.items()
        ]
        yield Table("", ["Metric", "Apparent", "Corrected"], rows)
        yield "A calibration slope under 1 means that the predictions are too extreme."
        if self.fold_column is not None:
            yield self._fold_table()
        if (self.frequency == 1).all():
            return
        terms = self.procedure.frame.formula.labels
        chosen = self._chosen
        order = strongest_first(self.frequency)
        order = order[(chosen | (self.frequency >= _OFTEN_CHOSEN))[order]][:_MOST_TERMS_SHOWN]
        rows = [[terms[t], percent(self.frequency[t]), "yes" * bool(chosen[t])] for t in order]
        yield Table("The terms chosen most often", ["Term", "Frequency", "In the result"], rows)

    def _footer(self) -> Iterable[str]:
        frame = self.procedure.frame
        return (
            describe_sample(frame.sample),
            *frame.notes,
            *coding_notes(frame, with_references=False),
        )

    def _folds_plot(self, ax: Axes | None) -> Axes:
        metric, overall = next(iter(self.corrected.items()))
        own = self._by_fold.filter(metric=metric).select("estimate", "conf_low", "conf_high")
        middle, low, high = own.to_numpy().T
        title = f"By {labelled(str(self.fold_column))}, left out in turn, with 95% intervals"
        ax, rows = plots.named_rows(ax, title, METRICS[metric].label, self.fold_labels)
        ax.hlines(rows, low[rows], high[rows], color=plots.BLUE, linewidth=1.2)
        ax.plot(middle[rows], rows, "o", color=plots.BLUE, markersize=4)
        ax.axvline(overall, color=plots.BLACK, linewidth=0.7)
        return ax

    def _plots(self) -> Plots:
        frame = self.procedure.frame

        def frequencies(ax: Axes | None) -> Axes:
            title, x = "How often each term is chosen", "Share of resamples"
            return plots.ranked_bars(
                ax, title, x, frame.formula.labels, self.frequency, self._chosen
            )

        kinds = self._curves({"apparent": [self.fitted], "resampled": self.held_out}, frame.n)
        kinds["frequencies"] = frequencies
        return kinds | ({"folds": self._folds_plot} if self.fold_column else {})

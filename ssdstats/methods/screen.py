"""What the screens share: counting the tables, in memory or in a stream, and their result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import check_between, check_choice, check_count
from ssdstats.frame.build import read_again, read_predictors
from ssdstats.frame.chain import EarlierStage, earlier_stage
from ssdstats.frame.discrete import Counted, Discrete, show_cuts
from ssdstats.frame.model_frame import ModelFrame, Sample
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import read_outcomes
from ssdstats.frame.stream import Stream, head_rows
from ssdstats.numerics.contingency import Tables
from ssdstats.numerics.independence import ADJUSTMENTS, adjusted
from ssdstats.numerics.ties import at_most, strongest_first
from ssdstats.parallel import Run
from ssdstats.report import plots
from ssdstats.report.notes import alias_column, alias_note, naive_p_cautions, name_list
from ssdstats.report.result import Plots, Selection
from ssdstats.report.style import labelled
from ssdstats.report.summary import Table


@dataclass(frozen=True, eq=False)
class Screened:
    """A sample's tables, and the way back to its rows."""

    sample: Sample
    counted: Counted
    keep: Array
    origin: ModelFrame | Callable[[], ModelFrame]
    source: Discrete | Stream
    run: Run

    @classmethod
    def of(cls, frame: ModelFrame, bins: int | None, run: Run) -> Screened:
        discrete = Discrete.of(frame, bins)
        return cls(frame.sample, discrete.counted, frame.keep, frame, discrete, run)

    @property
    def discrete(self) -> Discrete:
        """The rows themselves, for the screens that cross terms with each other."""
        return cast(Discrete, self.source)

    @cached_property
    def first_alias(self) -> Array:
        """For each term, the first that splits the rows alike. Those have equal measures."""
        measures = self.counted.tables.first
        first_alias = np.arange(self.keep.size)
        suspects: dict[tuple[float, float], list[int]] = {}
        for t in np.flatnonzero(measures.df).tolist():
            suspects.setdefault((measures.entropy[t], measures.gain[t]), []).append(t)
        for group in (group for group in suspects.values() if len(group) > 1):
            firsts: dict[bytes, int] = {}
            for t, partition in zip(group, self.source.partitions(group), strict=True):
                first_alias[t] = firsts.setdefault(partition, t)
        return first_alias


def screened(
    formula: str, data: Any, options: DataOptions, bins: int | None, run: Run, streams: bool = True
) -> Screened:
    """Count the tables. With `streams`, a long LazyFrame is not collected."""
    if streams and isinstance(data, pl.LazyFrame) and not options.has_design:
        head = data.head(head_rows(data) + 1).collect()
        if head.height > head_rows(data):
            stream = Stream.open(formula, data, head, options)
            del head
            earlier = earlier_stage(formula, stream.formula, data, None)
            return _streamed(replace(stream, bins=bins), earlier, run)
        data = head
    frame = read_predictors(read_outcomes(formula, data, options))
    origin = partial(read_again, frame.held, options, frame.earlier)
    return replace(Screened.of(frame, bins, run), origin=origin)


def _streamed(stream: Stream, earlier: EarlierStage | None, run: Run) -> Screened:
    sample, counted = stream.count(run)
    held = replace(stream.held, formula=sample.formula)
    return Screened(
        sample=replace(sample, earlier=earlier),
        counted=counted,
        keep=sample.formula.find_terms(stream.options.keep, "keep="),
        origin=partial(read_again, held, stream.options, earlier),
        source=replace(stream, held=held),
        run=run,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScreenResult(Selection):
    """A selection made from contingency tables."""

    screened: Screened
    p_values: Array

    @property
    def _table(self) -> pl.DataFrame | pl.LazyFrame:
        source = self.screened.source
        return source.data if isinstance(source, Stream) else source.frame.data

    @property
    def _tables(self) -> Tables:
        return self.screened.counted.tables

    def _screen_table(self, **columns: Any) -> pl.DataFrame:
        cuts = self.screened.counted.cuts
        table = self._term_table(
            n=self._tables.first.n.round().astype(np.int64), **columns, p_value=self.p_values
        )
        if (corrections := self._tables.corrections) is not None:
            table = table.with_columns(design_effect=corrections[:, 0])
        return table.with_columns(
            aliased_with=alias_column(self.sample.formula.labels, self.screened.first_alias),
            cuts=pl.Series(
                [cuts[t].tolist() if t in cuts else None for t in range(table.height)],
                dtype=pl.List(pl.Float64),
            ),
        )

    def _ranking(self, headers: Sequence[str], cells: Callable[[int], Sequence[str]]) -> Table:
        """The strongest terms: those selected, and a few more."""
        n = self._tables.first.n
        labels = self.sample.formula.labels

        def row(t: int) -> list[str]:
            return [labels[t], f"{n[t]:,.0f}", *cells(t), "yes" if self.chosen[t] else ""]

        order = strongest_first(self.scores).tolist()
        most = int(np.clip(self.chosen.sum() + 5, 12, 20))
        return Table.shortened("", ["Term", "n", *headers, "Selected"], order, row, most)

    def _ranking_plot(self, title: str, x: str, lines: dict[str, float] | None = None) -> Plots:
        labels = self.sample.formula.labels
        return {
            "ranking": lambda ax: plots.ranked_bars(
                ax, title, x, labels, self.scores, self.chosen, thresholds=lines
            )
        }

    def _notes(self) -> Iterable[str]:
        counted = self.screened.counted
        labels = self.sample.formula.labels
        measures = self._tables.first
        yield from counted.notes
        corrections = self._tables.corrections
        if corrections is not None and corrections[:, 1].any():
            effects = corrections[:, 0]
            cause = "the design" if self.sample.roles.has_design else "extra variation between rows"
            yield (
                f"P-values allow for {cause}, by Rao and Scott's correction. The design effects, "
                f"in tidy(), range from {effects.min():.3g} to {effects.max():.3g}."
            )
        if (measures.n.round() < self.sample.total).any():
            yield "Each term is judged on the rows where it is present (n)."
        if counted.cuts:
            cuts = [
                f"{labelled(labels[t])} at {show_cuts(cuts)}"
                for t, cuts in list(counted.cuts.items())[:6]
            ]
            more = f"; and {len(counted.cuts) - 6} more, in tidy()" if len(counted.cuts) > 6 else ""
            yield f"Cut at quantiles: {'; '.join(cuts)}{more}."
        untestable = self._names(np.flatnonzero(measures.df == 0))
        yield name_list("Set aside as constant, or seen with one outcome only", untestable)
        yield name_list("Always kept", self._names(np.flatnonzero(self.screened.keep)))
        yield alias_note(labels, self.screened.first_alias)


@dataclass(frozen=True, kw_only=True)
class Screen[AnyScreenResult: ScreenResult](ABC):
    bins: int | None = None

    def __post_init__(self) -> None:
        if self.bins is not None:
            check_count("bins", self.bins, 2, 1000)

    @abstractmethod
    def judge(self, screened: Screened) -> AnyScreenResult: ...

    def __call__(self, frame: ModelFrame, run: Run) -> AnyScreenResult:
        return self.judge(Screened.of(frame, self.bins, run))

    def _shared(self, screened: Screened, chosen: Array, scores: Array, p: Array) -> dict[str, Any]:
        """The fields of every screen's result; `p` has a value for each distinct table."""
        return {
            "sample": screened.sample,
            "chosen": chosen | screened.keep,
            "scores": scores,
            "selector": self,
            "origin": screened.origin,
            "screened": screened,
            "cautions": naive_p_cautions(screened.sample),
            "p_values": p[screened.counted.tables.index[0]],
        }


@dataclass(frozen=True, kw_only=True)
class MarginalScreen[AnyScreenResult: ScreenResult](Screen[AnyScreenResult]):
    """A screen that judges each table alone, and so can take many data sets at once."""

    alpha: float | None = None
    adjust: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("adjust", self.adjust, (None, *ADJUSTMENTS))
        if self.alpha is not None:
            check_between("alpha", self.alpha, 0, 1)

    @abstractmethod
    def p(self, tables: Tables) -> Array:
        """A p-value for each distinct table."""

    @abstractmethod
    def decide(self, tables: Tables, n: int) -> tuple[Array, Array]:
        """A flag for each data set and factor, and a score for each distinct table."""

    def significant(self, tables: Tables, alpha: float) -> Array:
        if self.adjust is None:
            return at_most(self.p(tables), alpha)[tables.index]
        return at_most(self.adjusted(tables), alpha)

    def adjusted(self, tables: Tables) -> Array:
        return adjusted(
            self.p(tables)[tables.index], tables.distinct.df[tables.index] > 0, self.adjust
        )

    def rule(self, alpha: float) -> str:
        return f"p <= {alpha:g}" + (f" after {self.adjust} adjustment" if self.adjust else "")

    def _decided(self, screened: Screened) -> dict[str, Any]:
        tables = screened.counted.tables
        chosen, scores = self.decide(tables, screened.sample.total)
        return self._shared(screened, chosen[0], scores[tables.index[0]], self.p(tables))

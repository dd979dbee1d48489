"""Screening by symmetrical uncertainty (Koukouvinos and Parpoula 2011)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import check_between, check_choice, refuse_unused
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.methods.screen import MarginalScreen, Screened, ScreenResult, screened
from ssdstats.numerics.contingency import Tables
from ssdstats.numerics.independence import calibrated_p, null_pass_rates, usual_level
from ssdstats.numerics.ties import at_least, at_most
from ssdstats.parallel import Run
from ssdstats.public import public
from ssdstats.report.numbers import fixed, p_value, percent
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block, Table

PAPER_THRESHOLDS: tuple[float | str, ...] = (0.01, 0.05, "median")


def default_alpha(factors: int, n: int, adjust: str | None) -> float:
    """Lenient for each term, since a stricter test sees almost nothing in a supersaturated design.

    Whoever asks for an adjustment expects its usual level.
    """
    if adjust is not None:
        return usual_level(adjust)
    return 0.2 if factors >= n else 0.1


def _medians(tables: Tables) -> Array:
    su = tables.distinct.su[tables.index]
    return np.median(su, axis=1, keepdims=True) if su.size else np.zeros((len(su), 1))


def passes_threshold(tables: Tables, threshold: float | str) -> Array:
    """The median is passed strictly; otherwise ties would let most factors through."""
    measures = tables.distinct
    if isinstance(threshold, str):
        return ~at_most(measures.su[tables.index], _medians(tables))
    return (at_least(measures.su, threshold) & (measures.df > 0))[tables.index]


def threshold_rule(threshold: float | str) -> str:
    return "SU > median" if isinstance(threshold, str) else f"SU >= {threshold:g}"


@dataclass(frozen=True, kw_only=True)
class SuScreen(MarginalScreen["SuScreenResult"]):
    threshold: float | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None:
            refuse_unused("with a threshold", alpha=self.alpha, adjust=self.adjust)
            if isinstance(self.threshold, str):
                check_choice("threshold", self.threshold, ["median"])
            else:
                check_between("threshold", self.threshold, 0, 1, closed=True)

    def level(self, tables: Tables, n: int) -> float:
        return self.alpha or default_alpha(tables.index.shape[1], n, self.adjust)

    def p(self, tables: Tables) -> Array:
        return calibrated_p(tables, self.adjust is not None)

    def decide(self, tables: Tables, n: int) -> tuple[Array, Array]:
        if self.threshold is None:
            return self.significant(tables, self.level(tables, n)), tables.distinct.su
        return passes_threshold(tables, self.threshold), tables.distinct.su

    def judge(self, screened: Screened) -> SuScreenResult:
        return SuScreenResult(**self._decided(screened))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SuScreenResult(ScreenResult):
    """The result of `su_screen`. Plots: "ranking"."""

    selector: SuScreen
    method = "su_screen"

    @property
    def _title(self) -> str:
        return "Screening by symmetrical uncertainty (SU)"

    def tidy(self) -> pl.DataFrame:
        """A row per term. Entropies and `information_gain` are in bits; `score` is `su`."""
        measures = self._tables.first
        table = self._screen_table(
            su=measures.su,
            entropy=measures.entropy,
            conditional_entropy=np.maximum(measures.entropy - measures.gain, 0.0),
            response_entropy=measures.response_entropy,
            information_gain=measures.gain,
        )
        return table.with_columns(p_adjusted=self.selector.adjusted(self._tables)[0])

    @property
    def _rule(self) -> str:
        screen = self.selector
        if screen.threshold is None:
            return screen.rule(screen.level(self._tables, self.sample.total))
        return threshold_rule(screen.threshold)

    def _cutoffs(self) -> dict[float | str, float]:
        thresholds = [*PAPER_THRESHOLDS, *filter(None, [self.selector.threshold])]
        return {
            t: float(_medians(self._tables)[0, 0]) if isinstance(t, str) else t for t in thresholds
        }

    @property
    def rules(self) -> pl.DataFrame:
        """For each fixed threshold: the terms that pass, and the chance for an unrelated one."""
        return self._rules.clone()

    @cached_property
    def _rules(self) -> pl.DataFrame:
        cutoffs = self._cutoffs()
        strict = np.array([isinstance(threshold, str) for threshold in cutoffs])
        return pl.DataFrame(
            {
                "rule": list(map(threshold_rule, cutoffs)),
                "threshold": list(map(float, cutoffs.values())),
                "n_selected": [int(passes_threshold(self._tables, t).sum()) for t in cutoffs],
                "false_positive_rate": null_pass_rates(
                    self._tables, np.array([*cutoffs.values()]), strict
                ),
            }
        )

    def _figures(self) -> dict[str, Any]:
        screen = self.selector
        alpha = (
            screen.level(self._tables, self.sample.total) if screen.threshold is None else np.nan
        )
        return super()._figures() | {"rule": self._rule, "alpha": float(alpha)}

    def _blocks(self) -> Iterable[Block]:
        yield self._answer(f" at {self._rule}")
        measures = self._tables.first
        yield self._ranking(
            ["SU", "Gain (bits)", "p"],
            lambda t: [
                fixed(measures.su[t], 4),
                fixed(measures.gain[t], 4),
                p_value(self.p_values[t]),
            ],
        )
        rows = [[rule, str(count), percent(rate)] for rule, _, count, rate in self.rules.rows()]
        yield Table(
            "Fixed thresholds", ["Rule", "Would select", "Expected false-positive rate"], rows
        )
        yield "Each term is judged alone, so one that only goes along with a real cause can pass."

    def _plots(self) -> Plots:
        reach = max(2 * self.scores.max(initial=0), 0.01)
        lines = {threshold_rule(t): value for t, value in self._cutoffs().items() if value <= reach}
        return self._ranking_plot(
            f"Terms by SU; selected at {self._rule}", "Symmetrical uncertainty", lines
        )


@public
def su_screen(
    formula: str,
    data: Any,
    *,
    threshold: float | str | None = None,
    alpha: float | None = None,
    adjust: str | None = None,
    bins: int | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    progress: bool = True,
) -> SuScreenResult:
    """Rank terms by SU = 2 I(X; Y) / (H(X) + H(Y)), and select those related to the response.

    The response may have any number of classes. Each term uses the rows where it is present.
    A LazyFrame is read in a stream.

    Args:
        threshold: Select by the paper's rule, SU at least this number or above the "median".
            By default a term is selected by its p-value under independence.
        alpha: The level of that test: 0.10, or 0.20 when terms are at least as many as rows.
            With `adjust` it is 0.05 for a family-wise rate, and 0.10 for a false discovery rate.
        adjust: "fdr" (Benjamini-Hochberg), "by", "fwer" (Holm) or "bonferroni".
        bins: How many quantile bins a continuous column gets; by default 2 to 5, by sample size.

    >>> "ambulance_arrival" in ssd.su_screen("death ~ .", ssd.load_trauma()).selected
    True
    """
    method = SuScreen(threshold=threshold, alpha=alpha, adjust=adjust, bins=bins)
    options = DataOptions(
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
    )
    return announce(method.judge(screened(formula, data, options, bins, Run(progress=progress))))

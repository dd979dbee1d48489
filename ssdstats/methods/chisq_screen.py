"""Screening by tests of independence."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_choice, listing
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.methods.screen import MarginalScreen, Screened, ScreenResult, screened
from ssdstats.numerics.contingency import Tables
from ssdstats.numerics.independence import (
    SMALL_EXPECTED,
    evidence,
    exact_if_sparse_p,
    fisher_p,
    large_sample_p,
)
from ssdstats.parallel import Run
from ssdstats.public import public
from ssdstats.report.notes import name_list
from ssdstats.report.numbers import fixed, floats, p_value
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

TEST_NAMES = {
    "pearson": "Pearson's chi-square test",
    "lr": "the likelihood-ratio test",
    "fisher": "Fisher's exact test",
}


@dataclass(frozen=True, kw_only=True)
class ChisqScreen(MarginalScreen["ChisqScreenResult"]):
    test: str = "pearson"
    exact: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("test", self.test, TEST_NAMES)
        check_choice("exact", self.exact, (True, False))
        if self.test == "fisher" and not self.exact:
            raise SsdError("exact=False has no effect with test='fisher'; leave it out.")

    @property
    def level(self) -> float:
        return self.alpha or 0.05

    def statistic(self, tables: Tables) -> Array:
        return tables.distinct.pearson if self.test == "pearson" else tables.distinct.g

    def p(self, tables: Tables) -> Array:
        far_tail = self.adjust is not None
        if self.test == "fisher":
            return fisher_p(tables, far_tail)
        name = "pearson" if self.test == "pearson" else "g"
        return (
            exact_if_sparse_p(tables, name, far_tail)
            if self.exact
            else large_sample_p(tables, name)
        )

    def decide(self, tables: Tables, n: int) -> tuple[Array, Array]:
        scores = evidence(self.p(tables), self.statistic(tables), tables.distinct.df)
        return self.significant(tables, self.level), scores

    def judge(self, screened: Screened) -> ChisqScreenResult:
        return ChisqScreenResult(**self._decided(screened))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChisqScreenResult(ScreenResult):
    """The result of `chisq_screen`. Plots: "ranking"."""

    selector: ChisqScreen
    method = "chisq_screen"

    @property
    def label(self) -> str:
        return self.selector.test

    @property
    def _title(self) -> str:
        return f"Screening by {TEST_NAMES[self.selector.test]}"

    @property
    def _statistics(self) -> Array:
        statistics = self.selector.statistic(self._tables)[self._tables.index[0]]
        return statistics * np.nan if self.selector.test == "fisher" else statistics

    @property
    def _sparse(self) -> Array:
        measures = self._tables.effective.first
        return (measures.least_expected < SMALL_EXPECTED) & (measures.df > 0)

    def tidy(self) -> pl.DataFrame:
        """A row per term. `score` is -log10 p; `sparse` flags an expected count under 5."""
        measures = self._tables.first
        return self._screen_table(statistic=self._statistics, df=measures.df).with_columns(
            floats("min_expected", np.where(measures.df > 0, measures.least_expected, np.nan)),
            sparse=self._sparse,
            p_adjusted=self.selector.adjusted(self._tables)[0],
        )

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {
            "test": self.selector.test,
            "alpha": float(self.selector.level),
        }

    def _blocks(self) -> Iterable[Block]:
        yield self._answer(f" at {self.selector.rule(self.selector.level)}")
        statistics = self._statistics
        df = self._tables.first.df
        yield self._ranking(
            ["Statistic", "df", "p"],
            lambda t: [fixed(statistics[t], 2), str(df[t]), p_value(self.p_values[t])],
        )
        if self.selector.test == "fisher":
            larger = self._names(np.flatnonzero(df > 1))
            yield name_list("Larger than 2 x 2, so p may be estimated from random tables", larger)
        elif self._sparse.any():
            names = listing(self._names(np.flatnonzero(self._sparse)))
            outcome = (
                f"gives an exact or permutation p-value to {names}."
                if self.selector.exact
                else f"makes p unreliable for {names}. Leave exact= out for an exact one."
            )
            yield f"A small expected count (under {SMALL_EXPECTED}) {outcome}"

    def _plots(self) -> Plots:
        screen = self.selector
        lines = {} if screen.adjust else {screen.rule(screen.level): -np.log10(screen.level)}
        return self._ranking_plot(self._title, "-log10 p", lines)


@public
def chisq_screen(
    formula: str,
    data: Any,
    *,
    test: str = "pearson",
    exact: bool = True,
    alpha: float = 0.05,
    adjust: str | None = None,
    bins: int | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    progress: bool = True,
) -> ChisqScreenResult:
    """Test each term for independence of the response. Input is read as in `su_screen`.

    Args:
        test: "pearson" or "lr" (neither with a continuity correction), or "fisher".
        exact: Whether a table with an expected count under 5 gets an exact or permutation
            p-value. False gives the textbook's chi-square one, as the SU paper does.
        alpha: Terms with a p-value at most this are selected.
        adjust: As in `su_screen`, as is `bins`.

    >>> ssd.chisq_screen("death ~ dw", ssd.load_trauma(), test="fisher").selected
    ('dw',)
    """
    method = ChisqScreen(test=test, exact=exact, alpha=alpha, adjust=adjust, bins=bins)
    options = DataOptions(
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
    )
    return announce(method.judge(screened(formula, data, options, bins, Run(progress=progress))))

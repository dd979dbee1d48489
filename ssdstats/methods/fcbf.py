"""The fast correlation-based filter (Yu and Liu 2003)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import check_between
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.methods.screen import Screen, Screened, ScreenResult, screened
from ssdstats.numerics.independence import calibrated_p
from ssdstats.numerics.ties import at_least, strongest_first
from ssdstats.parallel import Run
from ssdstats.public import public
from ssdstats.report.numbers import fixed
from ssdstats.report.result import Plots, announce
from ssdstats.report.style import labelled
from ssdstats.report.summary import Block


@dataclass(frozen=True, kw_only=True)
class Fcbf(Screen["FcbfResult"]):
    threshold: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_between("threshold", self.threshold, 0, 1, closed=True)

    def judge(self, screened: Screened) -> FcbfResult:
        tables = screened.counted.tables
        keep = screened.keep
        factors = screened.discrete.factors
        su = tables.first.su
        waiting = strongest_first(np.where(keep, 2.0, su))
        waiting = waiting[(keep | at_least(su, max(self.threshold, 1e-15)))[waiting]]
        chosen = np.zeros(su.size, bool)
        covered_by = np.full(su.size, -1)
        with screened.run.bar("FCBF", None, unit=" terms") as advance:
            while waiting.size:
                leader, waiting = waiting[0], waiting[1:]
                chosen[leader] = True
                if waiting.size:
                    overlap = factors.pick(waiting).cross(factors.codes(leader)[None]).first.su
                    redundant = at_least(overlap, su[waiting]) & ~keep[waiting]
                    covered_by[waiting[redundant]] = leader
                    waiting = waiting[~redundant]
                advance(1)
        return FcbfResult(
            **self._shared(screened, chosen, su, calibrated_p(tables)), covered_by=covered_by
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FcbfResult(ScreenResult):
    """The result of `fcbf`. Plots: "ranking"."""

    selector: Fcbf
    covered_by: Array
    method = "fcbf"

    @property
    def _title(self) -> str:
        return "Fast correlation-based filter (FCBF)"

    @property
    def _covers(self) -> list[str | None]:
        return [self.sample.formula.labels[t] if t >= 0 else None for t in self.covered_by]

    def tidy(self) -> pl.DataFrame:
        """A row per term. `redundant_to` names the stronger term that removed it."""
        return self._screen_table(
            su=self.scores, redundant_to=pl.Series(self._covers, dtype=pl.String)
        )

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {"threshold": float(self.selector.threshold)}

    def _blocks(self) -> Iterable[Block]:
        covers = self._covers
        yield self._answer(f" at SU >= {self.selector.threshold:g}")
        yield self._ranking(
            ["SU", "Redundant to"], lambda t: [fixed(self.scores[t], 4), labelled(covers[t] or "")]
        )
        yield (
            "FCBF removes redundant terms. It is not a test: unrelated terms can pass a low "
            "threshold."
        )

    def _plots(self) -> Plots:
        return self._ranking_plot(self._title, "Symmetrical uncertainty")


@public
def fcbf(
    formula: str,
    data: Any,
    *,
    threshold: float = 0.0,
    bins: int | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    progress: bool = True,
) -> FcbfResult:
    """Select relevant terms, less those that resemble a stronger term more than the response.

    Args:
        threshold: The least SU with the response that counts as relevant.
        bins: As in `su_screen`.

    >>> "dw" in ssd.fcbf("death ~ .", ssd.load_trauma()).selected
    True
    """
    method = Fcbf(threshold=threshold, bins=bins)
    options = DataOptions(
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
    )
    run = Run(progress=progress)
    return announce(method.judge(screened(formula, data, options, bins, run, streams=False)))

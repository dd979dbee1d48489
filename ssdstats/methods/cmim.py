"""Conditional mutual information maximization (Fleuret 2004)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import check_count
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.methods.screen import Screen, Screened, ScreenResult, screened
from ssdstats.numerics.contingency import Factors
from ssdstats.numerics.independence import calibrated_p
from ssdstats.numerics.ties import first_least
from ssdstats.parallel import Run
from ssdstats.public import public
from ssdstats.report.numbers import fixed
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

_NO_INFORMATION = 1e-12


def conditional_gain(factors: Factors, classes: Array, given: Array) -> Array:
    """I(X; Y | Z) = I(X; Y and Z) - I(X; Z), for each factor X."""
    joint = np.where(given < 0, -1, given * (classes.max() + 1) + classes)
    return np.maximum(
        factors.cross(joint[None]).first.gain - factors.cross(given[None]).first.gain, 0.0
    )


@dataclass(frozen=True, kw_only=True)
class Cmim(Screen["CmimResult"]):
    k: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("k", self.k)

    def judge(self, screened: Screened) -> CmimResult:
        tables = screened.counted.tables
        factors = screened.discrete.factors
        classes = screened.discrete.classes
        scores = tables.first.gain.copy()
        waiting = ~screened.keep
        kept = np.flatnonzero(screened.keep).tolist()
        order: list[int] = []
        with screened.run.bar("CMIM", None, unit=" terms") as advance:
            while waiting.any() and len(order) < self.k:
                if kept:
                    term = kept.pop()
                else:
                    term = first_least(np.where(waiting, -scores, np.inf))
                    if scores[term] < _NO_INFORMATION:
                        break
                    order.append(term)
                    waiting[term] = False
                if (others := np.flatnonzero(waiting)).size:
                    gain = conditional_gain(factors.pick(others), classes, factors.codes(term))
                    scores[others] = np.minimum(scores[others], gain)
                advance(1)
        return CmimResult(
            **self._shared(screened, ~waiting, scores, calibrated_p(tables)), order=tuple(order)
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CmimResult(ScreenResult):
    """The result of `cmim`. Plots: "ranking"."""

    order: tuple[int, ...]
    method = "cmim"

    @property
    def _title(self) -> str:
        return "Conditional mutual information maximization (CMIM)"

    def tidy(self) -> pl.DataFrame:
        """A row per term. `score` is its least conditional information, in bits, at its `step`."""
        step = {term: k for k, term in enumerate(self.order, start=1)}
        steps = pl.Series([step.get(t) for t in range(self.chosen.size)], dtype=pl.Int64)
        return self._screen_table(information_gain=self._tables.first.gain, step=steps)

    def _blocks(self) -> Iterable[Block]:
        gain = self._tables.first.gain
        yield self._answer()
        yield self._ranking(
            ["Gain (bits)", "New information"],
            lambda t: [fixed(gain[t], 4), fixed(self.scores[t], 4)],
        )
        yield "CMIM takes the k terms that add most. It is not a test: some may be unrelated."

    def _plots(self) -> Plots:
        return self._ranking_plot(self._title, "Least conditional information (bits)")


@public
def cmim(
    formula: str,
    data: Any,
    *,
    k: int = 10,
    bins: int | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    progress: bool = True,
) -> CmimResult:
    """Take terms one at a time, each the most informative given any one already taken.

    Args:
        k: How many to take besides kept ones; fewer if no other adds any information.
        bins: As in `su_screen`.

    >>> len(ssd.cmim("death ~ .", ssd.load_trauma(), k=5).selected)
    5
    """
    method = Cmim(k=k, bins=bins)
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

"""SU and the tests of independence, side by side."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.frame.options import DataOptions, Keep
from ssdstats.methods.chisq_screen import TEST_NAMES, ChisqScreen
from ssdstats.methods.screen import Screen, Screened, ScreenResult, screened
from ssdstats.methods.su_screen import SuScreen, default_alpha, threshold_rule
from ssdstats.numerics.ties import strongest_first
from ssdstats.parallel import Run
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.numbers import fixed, p_value
from ssdstats.report.result import Plots, announce
from ssdstats.report.summary import Block

_HEADINGS = ("SU", "Pearson", "LR", "Fisher")


@dataclass(frozen=True, kw_only=True)
class CompareScreens(Screen["ScreenComparison"]):
    threshold: float | str | None = None
    alpha: float | None = None
    adjust: str | None = None
    exact: bool = True

    def judge(self, screened: Screened) -> ScreenComparison:
        usual = default_alpha(screened.keep.size, screened.sample.total, self.adjust)
        alpha = usual if self.alpha is None else self.alpha
        tests = [
            ChisqScreen(
                test=test, exact=self.exact or test == "fisher", alpha=alpha, adjust=self.adjust
            )
            for test in TEST_NAMES
        ]
        if self.threshold is None:
            su = SuScreen(alpha=alpha, adjust=self.adjust)
            rule = ""
        else:
            su = SuScreen(threshold=self.threshold)
            rule = f"{threshold_rule(self.threshold)}, and "
        results: dict[str, ScreenResult] = {"su": su.judge(screened)}
        results |= {screen.test: screen.judge(screened) for screen in tests}
        chosen = np.array([result.chosen for result in results.values()]).all(axis=0)
        shared = self._shared(
            screened, np.asarray(chosen), results["su"].scores, su.p(screened.counted.tables)
        )
        return ScreenComparison(**shared, screens=results, rule=rule + tests[0].rule(alpha))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScreenComparison(ScreenResult):
    """The result of `compare_screens`; `screens` holds each one's own. Plots: "agreement"."""

    screens: dict[str, ScreenResult]
    rule: str
    method = "compare_screens"

    @property
    def _title(self) -> str:
        return "Screens compared"

    @property
    def _votes(self) -> Array:
        return np.column_stack([result.chosen for result in self.screens.values()])

    @property
    def disagreements(self) -> tuple[str, ...]:
        """The terms that some screens select and others do not."""
        return tuple(self._names(np.flatnonzero(self._votes.any(axis=1) & ~self.chosen)))

    def tidy(self) -> pl.DataFrame:
        """A row per term, with each screen's p-value and verdict. `selected` means by all."""
        p_values = {f"p_{name}": self.screens[name].p_values for name in TEST_NAMES}
        verdicts = {f"selected_{name}": result.chosen for name, result in self.screens.items()}
        agree = self.chosen | ~self._votes.any(axis=1)
        return self._screen_table(su=self.scores, **p_values, **verdicts, agree=agree)

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {"rule": self.rule, "disagreements": len(self.disagreements)}

    def _blocks(self) -> Iterable[Block]:
        yield self._answer(f" at {self.rule}", verb="All four screens select")
        yield (
            f"They disagree on {listing(self.disagreements, 20)}."
            if self.disagreements
            else "They agree on every term."
        )

        def cells(t: int) -> list[str]:
            marked = (
                "* " * int(r.chosen[t]) + p_value(r.p_values[t]) for r in self.screens.values()
            )
            return [fixed(self.scores[t], 4), *marked]

        yield self._ranking(["SU", *(f"{heading} p" for heading in _HEADINGS)], cells)
        yield "A star marks a term selected by that screen."

    def _plots(self) -> Plots:
        def agreement(ax: Axes | None) -> Axes:
            order = strongest_first(self.scores)
            title = "Terms selected by each screen, in order of SU"
            return plots.grid(
                ax, title, "", self._names(order), _HEADINGS, 0.7 * self._votes[order]
            )

        return {"agreement": agreement}


@public
def compare_screens(
    formula: str,
    data: Any,
    *,
    threshold: float | str | None = None,
    alpha: float | None = None,
    adjust: str | None = None,
    exact: bool = True,
    bins: int | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    progress: bool = True,
) -> ScreenComparison:
    """Run the SU screen and the three tests on the same tables, and show where they disagree.

    Options are those of `su_screen`, and `exact` is as in `chisq_screen`. `alpha` and `adjust`
    hold for all four screens, unless a `threshold` decides for SU.

    >>> ssd.compare_screens("death ~ dw + ambulance_arrival", ssd.load_trauma()).disagreements
    ()
    """
    method = CompareScreens(threshold=threshold, alpha=alpha, adjust=adjust, exact=exact, bins=bins)
    options = DataOptions(
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
    )
    return announce(method.judge(screened(formula, data, options, bins, Run(progress=progress))))

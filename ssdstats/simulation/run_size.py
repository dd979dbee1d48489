"""How many runs an experiment needs, by simulating its analysis."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
lazy from matplotlib.axes import Axes

from ssdstats.designs.design import Design
from ssdstats.designs.make import LEAST_RUNS, MOST_RUNS, Factors, make_design, read_factors
from ssdstats.errors import SsdError, TooFewRuns, check_between, check_count
from ssdstats.families.table import family_named
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.numbers import fixed
from ssdstats.report.result import Plots, Result, Selector, announce
from ssdstats.report.summary import Block, Table
from ssdstats.simulation.result import Tally
from ssdstats.simulation.runner import tallies_of
from ssdstats.simulation.scenario import Scenario
from ssdstats.workflows.selectors import Method, as_selector

_FIRST_BATCH = 60  # data sets
_FINEST_ERROR = 0.008  # of the power at the size returned, and at any too close to call
_CLEAR_MARGIN = 2.5  # standard errors
_SIZES_BEYOND = 2  # the answer, to show what more runs would buy
_LONGEST_STEP = 12  # runs
_FINE_STEPS_TO = 24  # runs; above, sizes are multiples of four, which orthogonality needs


def _sizes(counts: list[int]) -> list[int]:
    """Those that balance every factor, or else at least the one with the most levels."""
    step = math.lcm(*counts)
    step = step if step <= _LONGEST_STEP else max(counts)
    sizes = range(step * math.ceil(LEAST_RUNS / step), MOST_RUNS + 1, step)
    return [runs for runs in sizes if runs <= _FINE_STEPS_TO or step % 2 or runs % 4 == 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Search:
    factors: dict[str, list[Any]]
    forbid: pl.Expr | None
    scenario: Scenario
    method: Selector
    target: float
    run: Run
    designs: dict[int, Design] = field(default_factory=dict)
    tallies: dict[int, Tally] = field(default_factory=dict)

    def _simulate(self, runs: int, count: int) -> None:
        scenario = replace(self.scenario, design=self.designs[runs])
        (tally,) = tallies_of({"": scenario}, {"": self.method}, count, self.run).values()
        if tally.errors and len(tally.errors) == np.sum(~tally.constant):
            raise SsdError(f"The method failed on every data set. The first: {tally.errors[0]}")
        self.tallies[runs] = (
            Tally.joined([self.tallies[runs], tally]) if runs in self.tallies else tally
        )

    def _start(self, runs: int) -> None:
        """A size that cannot hold the factors is passed over."""
        if runs not in self.designs:
            try:
                self.designs[runs] = make_design(runs, self.factors, forbid=self.forbid)
            except TooFewRuns:
                return
            self._simulate(runs, _FIRST_BATCH)

    def suffices(self, runs: int, precisely: bool = False) -> bool:
        """Data sets are added until the answer is clear, or the power is known closely."""
        self._start(runs)
        while runs in self.tallies:
            figures = self.tallies[runs].figures()
            excess, count = figures["power"] - self.target, int(figures["replicates"])
            # A few data sets that all agree must not pass for certainty.
            error = math.hypot(figures["power_se"], 1 / count)
            is_clear = abs(excess) > _CLEAR_MARGIN * error
            if error <= _FINEST_ERROR or (is_clear and not (precisely and excess > 0)):
                return excess >= 0
            enough = math.ceil(count * (error / _FINEST_ERROR) ** 2)
            self._simulate(runs, int(np.clip(enough - count, _FIRST_BATCH, count)))
        return False

    def least(self, sizes: list[int]) -> int | None:
        """By doubling, and then bisection."""
        low, high = -1, 0
        while not self.suffices(sizes[high]):
            if high == len(sizes) - 1:
                return None
            low, high = high, min(int(np.searchsorted(sizes, 2 * sizes[high])), len(sizes) - 1)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.suffices(sizes[middle]) else (middle, high)
        for place in range(high, len(sizes)):
            if self.suffices(sizes[place], precisely=True):
                for runs in sizes[place + 1 : place + 1 + _SIZES_BEYOND]:
                    self._start(runs)
                return sizes[place]
        return None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RunSize(Result):
    """The result of `runs_needed`. Plots: "power".

    `runs` is the answer and `design` has that many; both are None if 256 runs are too few.
    """

    runs: int | None
    design: Design | None
    target: float
    tallies: dict[int, Tally]  # by size
    assumptions: str

    @property
    def _title(self) -> str:
        return "Runs needed"

    @property
    def _brief(self) -> str:
        return f"{self.runs or f'over {MOST_RUNS}'} runs for power {self.target:g}"

    def tidy(self) -> pl.DataFrame:
        """A row per size tried: `runs`, `power` and `type1` with their errors, and `replicates`."""
        rows = [{"runs": runs} | self.tallies[runs].figures() for runs in sorted(self.tallies)]
        shown = ("runs", "power", "power_se", "type1", "type1_se", "fdr", "replicates", "failed")
        return pl.DataFrame(rows).select(shown).fill_nan(None)

    def _figures(self) -> dict[str, Any]:
        own = self.tallies[self.runs].figures() if self.runs else {}
        rates = {name: own.get(name, np.nan) for name in ("power", "power_se", "type1", "fdr")}
        return {"runs": self.runs or pl.Int64, "target": float(self.target), **rates}

    def _blocks(self) -> Iterable[Block]:
        f = self.glance().row(0, named=True)
        if self.runs is None:
            yield f"No design of up to {MOST_RUNS} runs reaches power {self.target:g}."
        else:
            idle = "" if f["type1"] is None else f", and take {f['type1']:.0%} of the idle ones"
            yield (
                f"{self.runs} runs find {f['power']:.0%} of the active factors{idle}. That is the "
                f"smallest size to reach power {self.target:g}."
            )
        rows = [
            [str(runs), f"{fixed(power)} ({fixed(error)})", fixed(type1), f"{count:,}"]
            for runs, power, error, type1, count in self.tidy()[
                "runs", "power", "power_se", "type1", "replicates"
            ].rows()
        ]
        yield Table("", ["Runs", "Power (Monte Carlo error)", "Type I", "Data sets"], rows)
        yield self.assumptions

    def _plots(self) -> Plots:
        def power(ax: Axes | None) -> Axes:
            table = self.tidy()
            runs, power, error = (table[name].to_numpy() for name in ("runs", "power", "power_se"))
            series = {"Power": (runs, power), "Type I error": (runs, table["type1"].to_numpy())}
            title = "Power by size, with 95% Monte Carlo intervals"
            ax = plots.curves(
                ax, title, "Runs", "Share of the factors selected", series, marker="o"
            )
            ax.vlines(runs, power - plots.Z95 * error, power + plots.Z95 * error, color=plots.BLUE)
            ax.axhline(self.target, color=plots.BLACK, linewidth=0.7)
            if self.runs:
                ax.axvline(self.runs, color=plots.BLACK, linestyle=":", linewidth=1)
            ax.set_ylim(0, 1.02)
            return ax

        return {"power": power}


def _assumptions(scenario: Scenario, factors: int, method: Method) -> str:
    active, size = (
        " to ".join(f"{end:g}" for end in np.asarray(own).ravel())
        for own in (scenario.active, scenario.size)
    )
    family = family_named(scenario.family)
    if family.least_squares:
        scale = f"with errors of standard deviation {scenario.sigma or 1:g}"
    else:
        centre = family.mean(np.array(scenario.intercept))
        scale = f"on the log {str(family.ratio_name).lower()} scale, about a mean of {centre:.3g}"
    trials = "" if scenario.trials is None else f" Each run has {scenario.trials} trials."
    name = method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)
    return (
        f"Assumed: {active} of {factors} factors are active, and each moves the response by {size} "
        f"either side of its centre, {scale}.{trials} The analysis is {name}."
    )


@public
def runs_needed(
    factors: Factors,
    *,
    active: int | tuple[int, int],
    size: float | tuple[float, float],
    power: float = 0.8,
    family: str = "binomial",
    method: Method = "bayes_screen",
    intercept: float = 0.0,
    sigma: float | None = None,
    trials: int | None = None,
    forbid: pl.Expr | None = None,
    seed: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> RunSize:
    """Find the smallest `make_design` whose analysis finds enough of the active factors.

    Sizes are simulated until each is clearly too small or large enough. The power at the answer
    has a Monte Carlo error of at most 0.008. Blocks are not simulated: each one after the first
    costs about a run.

    Args:
        factors: As in `make_design`, as is `forbid`.
        active: How many factors are active: a number or a (least, most) pair.
        size: Their coefficient at levels coded -1 and +1, so half of the change from low to high:
            in log odds, in log rate, or in the response's units.
        power: The share of the active factors to be found, on average.
        method: The analysis, as in `simulate`.
        intercept: As in `Scenario`, as are `sigma` and `trials`. At 0, half of the outcomes are
            events, or the typical count is 1.

    >>> ssd.runs_needed(10, active=2, size=2, method="su").runs
    28
    """
    check_between("power", power, 0, 1)
    levels = read_factors(factors)
    if trials is not None:
        check_count("trials", trials)
    scenario = Scenario(
        None,
        active=active,
        size=size,
        intercept=intercept,
        family=family,
        sigma=sigma,
        trials=trials,
    )
    for count in np.ravel(active).tolist():
        check_count("active", count, 1, len(levels))
    search = _Search(
        factors={own.name: own.to_list() for own in levels},
        forbid=forbid,
        scenario=scenario,
        method=as_selector(method),
        target=power,
        run=Run(seed, n_jobs, progress),
    )
    # A model needs room for the active factors, the intercept and the error.
    sizes = [runs for runs in _sizes(list(map(len, levels))) if runs >= np.max(active) + 2]
    runs = search.least(sizes) if sizes else None
    if not search.tallies:
        raise SsdError(f"No design of up to {MOST_RUNS} runs can hold these factors and effects.")
    caution = f"Power {power:g} needs over {MOST_RUNS} runs, or more trials or events in each."
    result = RunSize(
        runs=runs,
        design=search.designs[runs] if runs else None,
        target=power,
        tallies=search.tallies,
        assumptions=_assumptions(scenario, len(levels), method),
        cautions=() if runs else (caution,),
    )
    return announce(result)

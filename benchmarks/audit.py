"""How a promise is checked: how many data sets it gets, and when it counts as broken."""

import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import ssdstats as ssd
from benchmarks.studies import Cell

SEED = int(os.environ.get("SEED", 1))
DATA_SETS, RERUN = 400, 2000
FIRST_LOOK, CLEAR_MARGIN = 50, 4  # A mean this many standard errors inside its limit is settled.


class Limit(NamedTuple):
    low: float = -np.inf
    high: float = np.inf
    is_rate: bool = False

    def room(self, value):
        return min(value - self.low, self.high - value)

    def __str__(self):
        if np.isfinite(self.low) and np.isfinite(self.high):
            return f"within {self.high:g}"
        return f"at most {self.high:.3g}" if np.isfinite(self.high) else f"at least {self.low:g}"


COVERAGE = Limit(low=0.93, is_rate=True)  # of any 95% interval


@dataclass(frozen=True)
class Check:
    """`measure(cell, rng)` gives the figures of one data set; NaN where one does not apply."""

    method: str
    cell: Cell
    measure: Callable
    limits: dict[str, Limit]

    def __str__(self):
        return f"{self.method}: {self.cell}"


class Finding(NamedTuple):
    method: str
    figure: str
    cell: Cell
    limit: Limit
    mean: float
    error: float
    data_sets: int

    @property
    def holds(self):
        return not self.limit.room(self.mean) < -2 * self.error

    @property
    def settled(self):
        return not self.limit.is_rate and self.limit.room(self.mean) > CLEAR_MARGIN * self.error


def findings(check, rows):
    found = []
    for figure, limit in check.limits.items():
        values = np.array([row[figure] for row in rows], float)
        values = values[~np.isnan(values)]
        if values.size > 1:
            error = values.std(ddof=1) / np.sqrt(values.size)
            own = limit, values.mean(), error, values.size
            found.append(Finding(check.method, figure, check.cell, *own))
    return found


def measured(check, count, rng):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ssd.SsdWarning)
        return [check.measure(check.cell, rng) for _ in range(count)]


def generator(check):
    return np.random.default_rng([SEED, zlib.crc32(str(check).encode())])


def audit(check):
    """Rates get 400 data sets, and means up to as many. A failure is judged on 2,000 fresh ones."""
    rng, rows = generator(check), []
    while len(rows) < DATA_SETS:
        rows += measured(check, FIRST_LOOK, rng)
        if all(finding.settled for finding in findings(check, rows)):
            break
    if not all(finding.holds for finding in findings(check, rows)):
        rows = measured(check, RERUN, rng)
    return findings(check, rows)


def worst_cells(found):
    """For each figure, the method and cell with the least room."""
    groups = {}
    for finding in found:
        groups.setdefault(finding.figure, []).append(finding)
    for figure, group in groups.items():
        worst = min(group, key=lambda finding: finding.limit.room(finding.mean))
        result = f"{worst.mean:.3f} ({worst.error:.3f})"
        holding = f"{sum(finding.holds for finding in group)} of {len(group)}"
        yield figure, worst.limit, result, f"{worst.method}: {worst.cell}", holding


def logged_audit(check):
    start, found = time.perf_counter(), audit(check)
    figures = (f"{'' if f.holds else 'FAILS '}{f.figure} {f.mean:.3f}" for f in found)
    work = f"{max(f.data_sets for f in found)} data sets, {time.perf_counter() - start:.0f} s"
    print(check, work, *figures, sep=" | ", file=sys.stderr, flush=True)
    return found

"""Which columns the penalized solver reads in single precision, and the copies that it takes."""

from dataclasses import dataclass, field

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.coarse import BLOCK, READING, SINGLE_ROUNDING, TOGETHER, Coarse
from ssdstats.kernels.columns import SPARSE
from ssdstats.kernels.groups import Charges, measure
from ssdstats.kernels.outside import Sketch, encode
from ssdstats.kernels.passes import Problem, read_rows
from ssdstats.numerics.regression import reading_costs

_FAR_FROM_ZERO = 32  # standard deviations. Bytes are read uncentred, which would then cost digits.
_NARROW_SAVING, _WIDE_SAVING = 2, 4  # how many times faster a survey reads them


def _readings(places: Array, slots: Array, center: Array | float, scale: Array | float) -> Array:
    readings = np.zeros(places.size + -places.size % TOGETHER, READING)
    own = readings[: places.size]
    own["place"], own["slot"], own["center"], own["scale"] = places, slots, center, scale
    return readings


def _coarse(problem: Problem, columns: Array, copies: Array, units: Array | float) -> Coarse:
    """Given copies of the wide columns, in their order."""
    slot, center, scale = problem.slot[columns], problem.center[columns], problem.scale[columns]
    is_narrow = (slot >= 0) & (slot < SPARSE) & (np.abs(center) * scale < _FAR_FROM_ZERO)
    is_narrow[0] &= np.count_nonzero(is_narrow) > 1  # The intercept alone is not worth a pass.
    narrow, wide = is_narrow.nonzero()[0], (slot < 0).nonzero()[0]
    return Coarse(
        exact=np.where(is_narrow | (slot < 0), -1, columns),
        narrow=_readings(narrow, slot[narrow], center[narrow], scale[narrow]),
        wide=_readings(wide, np.arange(wide.size), 0.0, units),
        copies=copies,
        rows=np.empty(BLOCK, np.float32),
    )


def all_exact(columns: Array, kind: type = np.float32) -> Coarse:
    nothing = np.empty(0, READING)
    return Coarse(columns, nothing, nothing, np.empty((0, 0), kind), np.empty(0, np.float32))


@dataclass(eq=False)
class CoarseReader:
    """For a list of columns that only grows."""

    problem: Problem
    _copied: int = 0
    _copies: Array = field(init=False)

    def __post_init__(self) -> None:
        # Memory that is reserved but never written costs nothing.
        count = np.count_nonzero(self.problem.slot < 0)
        self._copies = np.empty((count, self.problem.y.size), np.float32)

    def __call__(self, columns: Array) -> Coarse:
        problem = self.problem
        new = columns[problem.slot[columns] < 0][self._copied :]
        read_rows(problem, new, 0, np.ones(problem.y.size), self._copies[self._copied :])
        self._copied += new.size
        return _coarse(problem, columns, self._copies, 1.0)


def no_sketch(size: int) -> Sketch:
    """Every column is read exactly."""
    coarse = all_exact(np.arange(size), np.int16)
    return Sketch(coarse, np.zeros(size), np.ones(size), np.empty((2, 0), READING))


def sketch_of(problem: Problem, charges: Charges) -> Sketch:
    every = np.arange(problem.slot.size)
    wide = every[problem.slot < 0]
    codes = np.empty((wide.size, problem.y.size), np.int16)
    units = np.empty(wide.size)
    encode(problem, wide, codes, units, np.empty(problem.y.size))
    coarse = _coarse(problem, every, codes, units)
    is_coarse = coarse.exact < 0
    errors = SINGLE_ROUNDING * (1 + np.abs(problem.center) * problem.scale) * is_coarse
    errors[wide] = SINGLE_ROUNDING + units / 2
    slack = np.empty(every.size)
    measure(charges, errors, slack)
    savings = np.where(is_coarse, _NARROW_SAVING, 1)
    savings[wide] = _WIDE_SAVING
    lists = np.empty((2, every.size + TOGETHER), READING)
    return Sketch(coarse, slack, reading_costs(problem, every) / savings, lists)

"""Bases that expand one number into columns, as R's functions of the same names do.

Each is a record of plain numbers, learnt once from the training rows. `learn` takes R's arguments
and raises ValueError, with the reason, for any that cannot be met.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline

from ssdstats.arrays import Array
from ssdstats.rows.quantiles import interpolated_quantiles

MOST_COLUMNS = 50
_CUBIC = 3
_INWARD = 1 / 8  # of the way to the next knot, for a knot that falls on a boundary
_HEAP = 0.05  # of the rows
_SMALL_SAMPLE = 100
_NEGLIGIBLE = 1e-11
_TOO_FEW = "the column has too few distinct values"
Numbers = tuple[float, ...]


class Power(NamedTuple):
    """Of x less an origin; if truncated, 0 below that."""

    origin: float
    exponent: int
    truncated: bool = False


def _truncated(knots: Sequence[float], degree: int) -> list[Power]:
    """A knot that is repeated lets one more derivative jump."""
    return [Power(knot, degree - knots[:k].count(knot), True) for k, knot in enumerate(knots)]


@dataclass(frozen=True)
class Expansion(ABC):
    arguments: ClassVar[tuple[str, ...]]  # R's, after x

    @classmethod
    @abstractmethod
    def learn(cls, x: Array, frequency: Array) -> Expansion: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def columns(self, x: Array) -> Array:
        """(columns, rows)."""

    @abstractmethod
    def _powers(self) -> tuple[list[Power], Sequence[float]]:
        """Those that span its columns, with a constant; and points that its pieces lie between."""

    def in_powers(self) -> tuple[list[Power], Array]:
        """Its columns as sums of a constant and of powers: (1 + powers, columns)."""
        powers, points = self._powers()
        ends = np.unique(points)
        ends = np.concatenate([ends[:1] - np.ptp(ends), ends, ends[-1:] + np.ptp(ends)])
        x = np.linspace(ends[:-1], ends[1:], 2 * len(powers) + 2).ravel()
        terms = [np.ones(x.size)]
        terms += [(x - at) ** exponent * (x > at if cut else 1) for at, exponent, cut in powers]
        sizes = np.abs(terms).max(axis=1, keepdims=True)
        matrix = np.linalg.lstsq((terms / sizes).T, self.columns(x).T)[0]
        matrix[np.abs(matrix) < _NEGLIGIBLE * np.abs(matrix).max(axis=0)] = 0
        return powers, matrix / sizes

    def describe(self) -> str:
        """What a reader needs besides the call, to use the coefficients."""
        return ""


def _whole(name: str, value: Any, least: int) -> int:
    if not (np.ndim(value) == 0 and value == int(value) and least <= value <= MOST_COLUMNS):
        raise ValueError(f"{name} must be a whole number from {least} to {MOST_COLUMNS}")
    return int(value)


@dataclass(frozen=True)
class Scale(Expansion):
    center: float
    spread: float

    arguments = ("center", "scale")
    width = 1

    @classmethod
    def learn(cls, x: Array, frequency: Array, center: Any = True, scale: Any = True) -> Scale:
        center = np.average(x, weights=frequency) if center is True else center
        if scale is True:
            scale = np.sqrt(frequency @ (x - center) ** 2 / max(frequency.sum() - 1, 1))
            if not scale > 0 or (center and x.min() == x.max()):
                raise ValueError(_TOO_FEW)
        return cls(float(center), float(scale or 1.0))

    def columns(self, x: Array) -> Array:
        return (x[None] - self.center) / self.spread

    def _powers(self) -> tuple[list[Power], Sequence[float]]:
        return [Power(self.center, 1)], (self.center - self.spread, self.center + self.spread)


@dataclass(frozen=True)
class Polynomial(Expansion):
    """Column k + 1 is ((x - shifts[k]) column k - couplings[k] column k - 1) / norms[k].

    The recurrence starts from the constant `first`. Raw powers have no shifts or couplings.
    """

    first: float
    shifts: Numbers
    couplings: Numbers
    norms: Numbers

    arguments = ("degree", "raw")

    @classmethod
    def learn(cls, x: Array, frequency: Array, degree: Any = 1, raw: Any = False) -> Polynomial:
        degree = _whole("degree", degree, 1)
        if raw:
            return cls(1.0, (0.0,) * degree, (0.0,) * degree, (1.0,) * degree)
        if np.unique(x[: 10 * MOST_COLUMNS]).size <= degree and np.unique(x).size <= degree:
            raise ValueError(_TOO_FEW)
        first = float(frequency.sum() ** -0.5)
        before = np.zeros(x.size)
        column = np.full(x.size, first)
        shifts: list[float] = []
        norms = [0.0]
        for _ in range(degree):
            shifts.append(float(frequency @ (x * column**2)))
            following = (x - shifts[-1]) * column - norms[-1] * before
            norms.append(float(np.sqrt(frequency @ following**2)))
            before = column
            column = following / norms[-1]
        return cls(first, tuple(shifts), tuple(norms[:-1]), tuple(norms[1:]))

    @property
    def width(self) -> int:
        return len(self.norms)

    def columns(self, x: Array) -> Array:
        columns = [np.zeros(x.size), np.full(x.size, self.first)]
        for shift, coupling, norm in zip(self.shifts, self.couplings, self.norms, strict=True):
            columns.append(((x - shift) * columns[-1] - coupling * columns[-2]) / norm)
        return np.array(columns[2:])

    def _powers(self) -> tuple[list[Power], Sequence[float]]:
        centre, spread = self.shifts[0], self.norms[0]
        powers = [Power(centre, k + 1) for k in range(self.width)]
        return powers, (centre - spread, centre + spread)


def _place_knots(
    x: Array, frequency: Array, count: int, knots: Any, boundary: Any
) -> tuple[Numbers, Numbers]:
    """The inner knots, at `count` quantiles unless given, and the two boundary knots."""
    ends = np.sort(np.array([x.min(), x.max()] if boundary is None else boundary, float, ndmin=1))
    if ends.size != 2:
        raise ValueError("Boundary.knots must be two numbers")
    if ends[0] == ends[1]:
        raise ValueError(_TOO_FEW)
    if knots is None:
        inside = (ends[0] <= x) & (x <= ends[1])
        shares = np.arange(1, count + 1) / (count + 1)
        inner = interpolated_quantiles(x[inside], frequency[inside], shares)
        for end in ends:
            if (others := inner[inner != end]).size:
                nearest = others[np.argmin(np.abs(others - end))]
                inner[inner == end] += _INWARD * (nearest - end)
    else:
        inner = np.sort(np.array(knots, float, ndmin=1))
        _whole("the number of knots", inner.size, 0)
    if inner.size and not ends[0] < inner[0] <= inner[-1] < ends[1]:
        where = f"knots must lie strictly between {ends[0]:g} and {ends[1]:g}"
        raise ValueError(
            f"most values are tied, so give knots=; {where}" if knots is None else where
        )
    return tuple(inner.tolist()), tuple(ends.tolist())


def _b_splines(knots: Numbers, boundary: Numbers, degree: int) -> Any:
    """A function of x, with a column for each B-spline but the first."""
    padded = np.array([*boundary[:1] * (degree + 1), *knots, *boundary[1:] * (degree + 1)])
    return BSpline(padded, np.eye(len(knots) + degree + 1)[:, 1:], degree)


def _knot_note(knots: Sequence[float], boundary: Numbers) -> str:
    inner = ", ".join(f"{knot:.6g}" for knot in knots) or "none"
    return f"{inner} (boundary {boundary[0]:.6g}, {boundary[1]:.6g})"


@dataclass(frozen=True)
class BSplines(Expansion):
    """Beyond the boundary, the end pieces go on."""

    knots: Numbers
    boundary: Numbers
    degree: int

    arguments = ("df", "knots", "degree", "Boundary.knots")

    @classmethod
    def learn(
        cls,
        x: Array,
        frequency: Array,
        df: Any = None,
        knots: Any = None,
        degree: Any = _CUBIC,
        Boundary_knots: Any = None,
    ) -> BSplines:
        degree = _whole("degree", degree, 1)
        count = 0 if df is None else _whole("df", df, degree) - degree
        return cls(*_place_knots(x, frequency, count, knots, Boundary_knots), degree)

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree

    def columns(self, x: Array) -> Array:
        return _b_splines(self.knots, self.boundary, self.degree)(x).T

    def _powers(self) -> tuple[list[Power], Sequence[float]]:
        whole = [Power(self.boundary[0], k + 1) for k in range(self.degree)]
        return whole + _truncated(self.knots, self.degree), (*self.boundary, *self.knots)

    def describe(self) -> str:
        return _knot_note(self.knots, self.boundary)


@dataclass(frozen=True)
class NaturalSplines(Expansion):
    """The combinations of cubic B-splines that are straight at the boundary, and beyond it."""

    knots: Numbers
    boundary: Numbers

    arguments = ("df", "knots", "Boundary.knots")

    @classmethod
    def learn(
        cls,
        x: Array,
        frequency: Array,
        df: Any = 1,
        knots: Any = None,
        Boundary_knots: Any = None,
    ) -> NaturalSplines:
        return cls(*_place_knots(x, frequency, _whole("df", df, 1) - 1, knots, Boundary_knots))

    @property
    def width(self) -> int:
        return len(self.knots) + 1

    def columns(self, x: Array) -> Array:
        splines = _b_splines(self.knots, self.boundary, _CUBIC)
        curvature = splines(self.boundary, nu=2) + 0.0  # QR would take its sign from a -0.
        straight = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        inside = np.clip(x, self.boundary[0], self.boundary[1])
        values = splines(inside)
        beyond = x != inside
        values[beyond] += (x - inside)[beyond, None] * splines(inside[beyond], nu=1)
        return (values @ straight).T

    def _powers(self) -> tuple[list[Power], Sequence[float]]:
        knots = (self.boundary[0], *self.knots, self.boundary[1])
        return [Power(0.0, 1), *_truncated(knots, _CUBIC)], knots

    def describe(self) -> str:
        return _knot_note(self.knots, self.boundary)


@dataclass(frozen=True)
class RestrictedSplines(Expansion):
    """Harrell's form of natural splines: x, and a truncated cubic for each knot but two."""

    knots: Numbers

    arguments = ("parms",)

    @classmethod
    def learn(cls, x: Array, frequency: Array, parms: Any = 5) -> RestrictedSplines:
        """`parms` is the knots, or their number."""
        if np.ndim(parms):
            knots = np.unique(np.array(parms, float))
        else:
            knots = _harrell_knots(x, frequency, _whole("the number of knots", parms, _CUBIC))
        if knots.size < _CUBIC:
            raise ValueError("it needs three distinct knots; give them, as c(2, 5, 9)")
        _whole("the number of knots", knots.size, _CUBIC)
        return cls(tuple(knots.tolist()))

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    def columns(self, x: Array) -> Array:
        knots = np.array(self.knots)
        cubes = np.maximum(x - knots[:, None], 0) ** 3 / (knots[-1] - knots[0]) ** 2
        share = (knots[-1] - knots[:-2, None]) / (knots[-1] - knots[-2])
        return np.vstack([x, cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1]])

    def _powers(self) -> tuple[list[Power], Sequence[float]]:
        return [Power(0.0, 1), *_truncated(self.knots, _CUBIC)], self.knots

    def describe(self) -> str:
        return ", ".join(f"{knot:.6g}" for knot in self.knots)


def _harrell_knots(x: Array, frequency: Array, count: int) -> Array:
    """Evenly spaced quantiles. A heap of values at either end gets a knot just inside it."""
    values, rows = np.unique(x, return_inverse=True)
    counts = np.bincount(rows, frequency)
    if values.size <= count + 2:
        return values[1:-1]
    outer = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025
    heaped = counts >= _HEAP * counts.sum()
    low, high = (bool(heaped[end] and not heaped[1:-1].any()) for end in (0, -1))
    fixed = [values[1]] * low + [values[-2]] * high
    inside = slice(2 * low, values.size - 2 * high)
    values, counts = values[inside], counts[inside]
    free = count - len(fixed)
    if free == 1:
        return np.unique([*fixed, *interpolated_quantiles(values, counts, np.array([0.5]))])
    shares = np.linspace(0.5 if free == 2 else outer, 1 - outer, free)
    knots = interpolated_quantiles(values, counts, shares)
    if np.unique(knots).size < min(free, _CUBIC):
        raise ValueError("most values are tied, so give the knots, as c(2, 5, 9)")
    if counts.sum() < _SMALL_SAMPLE:  # The outer knots are then the fifth value from each end.
        ordered = np.repeat(values, counts.astype(np.int64))
        knots[0] = knots[0] if low else ordered[4]
        knots[-1] = knots[-1] if high else ordered[-5]
    return np.unique([*fixed, *knots])


BASES: dict[str, type[Expansion]] = {
    "scale": Scale,
    "poly": Polynomial,
    "bs": BSplines,
    "ns": NaturalSplines,
    "rcs": RestrictedSplines,
}

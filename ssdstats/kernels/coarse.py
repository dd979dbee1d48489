"""Reading dense columns in single precision, which is over twice as fast.

The error is in proportion to what they are multiplied by. So it is for small moves from a point
that is known exactly, and for estimates whose error is allowed for.
"""

from typing import NamedTuple, cast

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined
from ssdstats.kernels.linalg import assign, fill
from ssdstats.kernels.references import by_reference

BLOCK = 2048  # Rows whose predictor stays in the first-level cache.
SINGLE_ROUNDING = 4e-4  # the most that a product can lose, over the sizes of its two sides
TOGETHER = 4  # columns, which share each visit to a row
# Where a column stands in a model, and how to read it. A list is padded with zeros, to a whole
# number of times TOGETHER.
READING = np.dtype([("place", np.int64), ("slot", np.int64), ("center", float), ("scale", float)])


@by_reference
class Coarse(NamedTuple):
    """How to read a model's columns."""

    exact: Array  # the columns, with -1 for each that is read coarsely
    narrow: Array  # readings of the problem's own bytes
    wide: Array  # readings of the next
    copies: Array  # of wide columns, centred
    rows: Array  # scratch for one block


EXACT = cast(Coarse, None)


@inlined
def _factor(readings: Array, k: int, beta: Array) -> np.float32:
    return np.float32(beta[readings[k]["place"]] * readings[k]["scale"])


@helper
def _add_columns(values: Array, readings: Array, beta: Array, start: int, out: Array) -> float:
    """Returns a constant that is still to be added."""
    constant = 0.0
    for k in range(0, readings.size, TOGETHER):
        a, b = _factor(readings, k, beta), _factor(readings, k + 1, beta)
        c, d = _factor(readings, k + 2, beta), _factor(readings, k + 3, beta)
        if a or b or c or d:
            w, x = values[readings[k]["slot"], start:], values[readings[k + 1]["slot"], start:]
            y, z = values[readings[k + 2]["slot"], start:], values[readings[k + 3]["slot"], start:]
            for i in range(out.size):
                pair = a * np.float32(w[i]) + b * np.float32(x[i])
                out[i] += pair + c * np.float32(y[i]) + d * np.float32(z[i])
            constant -= a * readings[k]["center"] + b * readings[k + 1]["center"]
            constant -= c * readings[k + 2]["center"] + d * readings[k + 3]["center"]
    return constant


@helper
def _add_products(
    values: Array, readings: Array, start: int, other: Array, total: float, out: Array
) -> None:
    """One column from each quarter of the list. Memory is slow to serve neighbours side by side."""
    quarter = readings.size // TOGETHER
    for k in range(quarter):
        four = readings[k::quarter]
        w, x = values[four[0]["slot"], start:], values[four[1]["slot"], start:]
        y, z = values[four[2]["slot"], start:], values[four[3]["slot"], start:]
        a = b = c = d = np.float32(0.0)
        for i in range(other.size):
            a += np.float32(w[i]) * other[i]
            b += np.float32(x[i]) * other[i]
            c += np.float32(y[i]) * other[i]
            d += np.float32(z[i]) * other[i]
        products = a, b, c, d
        for m in range(TOGETHER):
            own = four[m]
            out[own["place"]] += (products[m] - own["center"] * total) * own["scale"]


@helper
def add_coarse_predictor(
    coarse: Coarse, narrow: Array, beta: Array, start: int, out: Array
) -> None:
    """To the `out.size` rows from `start` on."""
    if coarse is None:
        return
    for first in range(0, out.size if coarse.narrow.size + coarse.wide.size else 0, BLOCK):
        block = out[first : first + BLOCK]
        part = coarse.rows[: block.size]
        fill(part, 0.0)
        constant = _add_columns(narrow, coarse.narrow, beta, start + first, part)
        constant += _add_columns(coarse.copies, coarse.wide, beta, start + first, part)
        for i in range(block.size):
            block[i] += constant + part[i]


@helper
def add_coarse_products(
    coarse: Coarse, narrow: Array, start: int, other: Array, out: Array
) -> None:
    """Add to `out` each column's product with `other`, over the rows from `start` on."""
    if coarse is None:
        return
    add_listed_products(coarse, (coarse.narrow, coarse.wide), narrow, start, other, out)


@inlined
def add_listed_products(
    coarse: Coarse, lists: tuple[Array, Array], narrow: Array, start: int, other: Array, out: Array
) -> None:
    """The same for some of its narrow and its wide readings."""
    for first in range(0, other.size if lists[0].size + lists[1].size else 0, BLOCK):
        part = coarse.rows[: min(BLOCK, other.size - first)]
        assign(part, other[first:])
        total = 0.0
        for i in range(part.size):
            total += part[i]
        _add_products(narrow, lists[0], start + first, part, total, out)
        _add_products(coarse.copies, lists[1], start + first, part, total, out)


@helper
def pick_readings(readings: Array, columns: Array, room: Array) -> int:
    """List them in `room`, less the places at which `columns` has -1. Returns the list's length."""
    count = 0
    for k in range(readings.size):
        if columns[np.uint64(readings[k]["place"])] >= 0:
            room[count] = readings[k]
            count += 1
    while count % TOGETHER:
        room[count] = room[0]
        room[count]["scale"] = 0.0
        count += 1
    return count

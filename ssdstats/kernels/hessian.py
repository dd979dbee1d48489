"""Cross products of columns, and the Hessian of the loss."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.blas import add_own_products, add_row_products
from ssdstats.kernels.columns import ENTRY, SPARSE
from ssdstats.kernels.compiler import as_variable, helper, inlined, kernel, step
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import DEPENDENT, SINGLE_RIDGE, fill
from ssdstats.kernels.passes import Problem, add_products, entries_of, read_rows
from ssdstats.kernels.prefetch import prefetch
from ssdstats.kernels.risk_sets import RiskSets, sum_at_risk, sum_while_at_risk

_TILE = 256  # rows
_AHEAD = 8  # entries
_POOLED_GROWTH = 1.05  # of a risk set, over slots that share one mean in single precision
_SINGLE_BYTES = 4
_STRIP = 32  # columns that are mirrored together, to stay in the cache


@kernel
def gram(problem: Problem, columns: Array, variance: Array, out: Array, known: int) -> None:
    """Z' diag(weights * variance) Z, in the leading block. That of `known` columns is there.

    The products are worked out in the precision of `out`.
    """
    size = columns.size
    places = np.empty(size, np.int64)  # of the dense columns, and then of the sparse ones
    ordered = np.empty(size, np.int64)
    count, known_dense = _sort_by_storage(problem.slot, columns, known, places, ordered)
    if count < size:
        rows = variance.size
        spans = np.empty((rows, 2), np.int64)
        by_row = np.empty(_lay_out_rows(problem, ordered[count:], spans), ENTRY)
        scratch = np.empty((5, max(rows, size)))
        for i in range(rows):
            scratch[0, i] = problem.weights[i] * variance[i]
        _add_sparse_pairs(problem, columns, known, (spans, by_row), scratch, out)
        _add_mixed_pairs(problem, (ordered, places, count), scratch, out)
    _add_dense_pairs(problem, (ordered[:count], places, known_dense), variance, out)
    for k in range(known, size if _is_single(out) else 0):
        out[k, k] *= 1 + SINGLE_RIDGE
    _mirror(out, size, known)


@step
def _is_single(matrix: Array) -> bool:
    return matrix.itemsize == _SINGLE_BYTES


@helper
def _sort_by_storage(
    slot: Array, columns: Array, known: int, places: Array, ordered: Array
) -> tuple[int, int]:
    """Returns how many columns are dense, and how many of the known ones."""
    filled = count = known_dense = 0
    for sparse in range(2):
        count = filled
        for k in range(columns.size):
            if (slot[columns[k]] >= SPARSE) == sparse:
                places[filled] = k
                ordered[filled] = columns[k]
                filled += 1
                known_dense += k < known and not sparse
    return count, known_dense


@helper
def _mirror(matrix: Array, size: int, known: int) -> None:
    for first in range(known, size, _STRIP):
        last = min(first + _STRIP, size)
        for j in range(last):
            for i in range(max(first, j + 1), last):
                matrix[j, i] = matrix[i, j]


@step
def _add_dense_pairs(
    problem: Problem, layout: tuple[Array, Array, int], variance: Array, out: Array
) -> None:
    """To the lower triangle. The layout is the columns, their places, and how many are known."""
    columns, places, known = layout
    size = columns.size
    block = np.empty((size - known, size), out.dtype)
    tile = np.empty((size, _TILE + 16), out.dtype)  # The padding spreads rows over cache sets.
    roots = np.empty(_TILE)
    for k in range(len(block)):
        fill(block[k], 0.0)
    operations = 0.0
    for start in range(0, variance.size if known < size else 0, _TILE):
        operations = allow_interrupt(operations + _TILE * size * size / 16)
        own = variance[start : start + _TILE]
        weights = problem.weights[start:]
        for i in range(own.size):
            roots[i] = math.sqrt(weights[i] * own[i])
        read_rows(problem, columns, start, roots[: own.size], tile)
        new = tile[known:, : own.size]
        add_own_products(block[:, known:], 1.0, new)
        if known:
            add_row_products(block[:, :known], 1.0, new, tile[:known, : own.size])
    for k in range(known, size):
        for m in range(k + 1):
            out[places[k], places[m]] = block[k - known, m]


@helper
def _add_mixed_pairs(
    problem: Problem, layout: tuple[Array, Array, int], scratch: Array, out: Array
) -> None:
    """The products of dense columns with sparse ones. The layout ends with a count of the dense."""
    columns, places, count = layout
    sums = scratch[2, : columns.size - count]
    rows = problem.y.size
    for k in range(count):
        read_rows(problem, columns[k : k + 1], as_variable(0), scratch[0, :rows], scratch[1:])
        fill(sums, 0.0)
        add_products(problem, columns[count:], as_variable(0), scratch[1, :rows], sums)
        for m in range(count, columns.size):
            out[max(places[k], places[m]), min(places[k], places[m])] = sums[m - count]
        allow_interrupt(float(rows * columns.size))


@helper
def _lay_out_rows(problem: Problem, columns: Array, spans: Array) -> int:
    """Give each row an empty span, with room for its entries. Returns the number of them all."""
    for i in range(len(spans)):
        spans[i, 1] = 0
    for j in columns:
        for entry in entries_of(problem, j):
            spans[entry["index"], 1] += 1
    total = 0
    for i in range(len(spans)):
        count = spans[i, 1]
        spans[i, 0] = spans[i, 1] = total
        total += count
    return total


@inlined
def _prefetch_row(by_row: Array, start: int, end: int) -> None:
    """Rows lie far apart, so waiting for each would take most of the time."""
    for quarter in range(5):
        prefetch(by_row, start + (quarter * (end - start) >> 2))


@helper
def _add_sparse_pairs(
    problem: Problem,
    columns: Array,
    known: int,
    transpose: tuple[Array, Array],
    scratch: Array,
    out: Array,
) -> None:
    """Each entry joins its row, and meets those that joined before. Centring comes last."""
    spans, by_row = transpose
    weighted, sums, centers, scales = scratch[0], scratch[1], scratch[2], scratch[3]
    total = operations = 0.0
    for i in range(len(spans)):
        total += weighted[i]
    for k, j in enumerate(columns):
        sums[k], centers[k], scales[k] = 0.0, problem.center[j], problem.scale[j]
        if problem.slot[j] < SPARSE:
            continue
        products = scratch[4, : k + 1]
        fill(products, 0.0)
        entries = entries_of(problem, j)
        is_new = k >= known
        for e, entry in enumerate(entries):
            ahead = entries[min(e + _AHEAD, entries.size - 1)]["index"]
            _prefetch_row(by_row, spans[ahead, 0 if is_new else 1], spans[ahead, 1])
            i = entry["index"]
            end = spans[i, 1] = spans[i, 1] + 1
            by_row[end - 1]["index"] = k
            by_row[end - 1]["value"] = entry["value"]
            value = weighted[i] * entry["value"]
            sums[k] += value
            for other in by_row[spans[i, 0] if is_new else end : end]:
                products[other["index"]] += value * other["value"]
            operations += end - spans[i, 0]
        operations = allow_interrupt(operations)
        center, scale, excess = centers[k], scales[k], sums[k] - centers[k] * total
        for m in range(k + 1 if is_new else 0):
            out[k, m] = (products[m] - center * sums[m] - centers[m] * excess) * scale * scales[m]


@kernel
def form_hessian(problem: Problem, columns: Array, variance: Array, out: Array, known: int) -> None:
    """Of the loss, given the rows' variances. The last two are as in `gram`."""
    if problem.censored:
        _sum_covariances(problem, problem.risk_sets, columns, variance, out)
    else:
        gram(problem, columns, variance, out, known)


@kernel
def _sum_covariances(
    problem: Problem, sets: RiskSets, columns: Array, variance: Array, out: Array
) -> None:
    """Over the risk sets: the mean cross products, less those of the means."""
    if sets is None:
        return
    count = sets.slots.size
    bins = np.empty(2 * count + 1)
    factors = np.empty(count)
    weighted = np.empty(variance.size)
    expected = np.empty(variance.size)
    for i in range(variance.size):
        weighted[i] = problem.weights[i] * variance[i]
    sum_at_risk(sets, weighted, bins)
    ends = np.empty(count + 1, np.int64)
    pools = _pool_slots(sets, bins, _POOLED_GROWTH if _is_single(out) else 0.0, ends, factors)
    for s in range(count):
        bins[s] = sets.slots[s]["weight"] / bins[s]
    sum_while_at_risk(sets, bins, expected)
    for i in range(variance.size):
        expected[i] *= variance[i]
    gram(problem, columns, expected, out, as_variable(0))
    _subtract_means(problem, columns, (weighted, ends[: pools + 1], factors, bins), out)


@helper
def _pool_slots(sets: RiskSets, totals: Array, growth: float, ends: Array, factors: Array) -> int:
    """Into runs over which the risk set grows by no more than a factor. Returns their number.

    One mean then stands for a whole run, which overstates the Hessian, but only slightly.
    Run r is from ends[r] to ends[r + 1], and `factors` turn its slots' sums into its weighted mean.
    """
    slots = sets.slots
    pools = first = ends[0] = 0
    weight = 0.0
    for last in range(1, slots.size + 1):
        weight += slots[last - 1]["weight"]
        if last < slots.size and slots[last]["carry"] and totals[last] < growth * totals[first]:
            continue
        for s in range(first, last):
            factors[s] = slots[s]["weight"] / math.sqrt(weight) / totals[s] if weight else 0.0
        pools += 1
        first = ends[pools] = last
        weight = 0.0
    return pools


@step
def _subtract_means(problem: Problem, columns: Array, given: tuple[Array, ...], out: Array) -> None:
    """A column that does not vary within any risk set is left with zeros, not rounding error."""
    weighted, ends, factors, bins = given
    size = columns.size
    means = np.empty((size, ends.size - 1), out.dtype)
    products = np.empty((size, size), out.dtype)
    values = np.empty((1, weighted.size))
    for k in range(size):
        read_rows(problem, columns[k : k + 1], as_variable(0), weighted, values)
        sum_at_risk(problem.risk_sets, values[0], bins)
        for pool in range(ends.size - 1):
            mean = 0.0
            for s in range(np.uint64(ends[pool]), np.uint64(ends[pool + 1])):
                mean += bins[s] * factors[s]
            means[k, pool] = mean
        fill(products[k], 0.0)
    add_own_products(products, 1.0, means)
    rounding = 4 * SINGLE_RIDGE if _is_single(out) else DEPENDENT
    varies = np.empty(size)
    for i in range(size):
        varies[i] = out[i, i] - products[i, i] > rounding * out[i, i]
        for j in range(i + 1):
            out[i, j] = (out[i, j] - products[i, j]) * varies[i] * varies[j]
        if _is_single(out):
            out[i, i] += SINGLE_RIDGE * products[i, i] * varies[i]
    _mirror(out, size, as_variable(0))

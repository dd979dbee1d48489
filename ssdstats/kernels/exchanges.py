"""Choosing columns from a pool by exchanges, for the least aberration.

A column is the set of the pairs of runs that coincide in it, held as bits. So is each *class*: the
pairs that coincide in just so many of the chosen columns. A cost depends only on the classes'
sizes, so a candidate is scored by counting bits.
"""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined, kernel
from ssdstats.kernels.linalg import fill

_ODD_BITS = np.uint64(0x5555555555555555)
_ODD_PAIRS = np.uint64(0x3333333333333333)
_ODD_NIBBLES = np.uint64(0x0F0F0F0F0F0F0F0F)
_EVERY_BYTE = np.uint64(0x0101010101010101)


@inlined
def _bit_count(word: np.uint64) -> np.uint64:
    """LLVM knows this form, and uses the processor's own instruction."""
    word -= (word >> np.uint64(1)) & _ODD_BITS
    word = (word & _ODD_PAIRS) + ((word >> np.uint64(2)) & _ODD_PAIRS)
    word = (word + (word >> np.uint64(4))) & _ODD_NIBBLES
    return np.multiply(word, _EVERY_BYTE) >> np.uint64(56)  # The product wraps around.


@helper
def _overlap(first: Array, second: Array) -> float:
    count = np.uint64(0)
    for w in range(first.size):
        count += _bit_count(first[w] & second[w])
    return float(count)


@helper
def _shift(classes: Array, column: Array, by: int) -> None:
    """Move the column's pairs a class up, or down."""
    for k in range(len(classes) - 1):
        number = len(classes) - 1 - k if by > 0 else k
        target, source = classes[number], classes[number - by]
        for w in range(column.size):
            moved = source[w] & column[w]
            target[w] |= moved
            source[w] ^= moved


@helper
def _score(columns: Array, costs: Array, classes: Array, is_taken: Array, rises: Array) -> None:
    """What each free column would add to each cost."""
    for c in range(len(columns)):
        fill(rises[c], 0.0)
    for number in range(len(classes) - 1):
        if not _overlap(classes[number], classes[number]):
            continue
        for c in range(len(columns)):
            if not is_taken[c]:
                count = _overlap(columns[c], classes[number])
                for k in range(costs.shape[1]):
                    rises[c, k] += count * (costs[number + 1, k] - costs[number, k])


@helper
def _difference(first: Array, second: Array) -> float:
    """At the first place where there is one."""
    for k in range(first.size):
        if first[k] != second[k]:
            return first[k] - second[k]
    return 0.0


@kernel
def exchange_columns(
    columns: Array,
    costs: Array,
    chosen: Array,
    classes: Array,
    steps: int,
    rng: np.random.Generator,
) -> int:
    """Replace each of `chosen` in turn by the best, until none changes. Returns the steps left.

    A pair of runs in class k adds `costs[k]`, of which the first counts most. `classes` starts with
    every pair in class 0, and ends as it is for the columns chosen.
    """
    is_taken = np.empty(len(columns))
    fill(is_taken, 0.0)
    rises = np.empty((len(columns), costs.shape[1]))
    up, down = as_variable(1), as_variable(-1)
    for c in chosen:
        is_taken[c] = 1.0
        _shift(classes, columns[c], up)
    unchanged = 0
    while unchanged < chosen.size and steps > 0:
        place = steps % chosen.size
        best = leaving = chosen[place]
        _shift(classes, columns[leaving], down)
        is_taken[leaving] = 0.0
        _score(columns, costs, classes, is_taken, rises)
        ties = 0
        for c in range(len(columns)):
            excess = 1.0 if is_taken[c] else _difference(rises[c], rises[best])
            if excess < 0 or (excess == 0 and best != leaving):  # The one leaving wins a tie.
                ties = 1 if excess < 0 else ties + 1
                if rng.random() * ties < 1:
                    best = c
        unchanged = unchanged + 1 if best == leaving else 0
        chosen[place] = best
        is_taken[best] = 1.0
        _shift(classes, columns[best], up)
        steps -= 1
    return steps

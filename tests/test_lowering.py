"""Compiled indexing and loops, against what the same source does as Python."""

import gc
import itertools
import sys

import numba
import numpy as np
import pytest

from ssdstats.kernels import compiler, linking
from ssdstats.kernels.columns import ENTRY

CUBE = np.arange(120.0).reshape(4, 5, 6)
LAYOUTS = {"C": CUBE, "Fortran": np.asfortranarray(CUBE), "strided": CUBE[::-1, 1:, ::2]}
BOUNDS = range(-7, 8)


def compiled(function, allocates=True):
    return numba.njit(function, pipeline_class=linking.KernelCompiler, _nrt=allocates)


def views(cube, i, start, stop):
    return (
        cube[i],
        cube[start:stop],
        cube[i, start:],
        cube[:stop, i],
        cube[1:, start:stop, -1],
        cube[i, i, :][-2:],
        cube[np.uint64(1), np.int8(i), np.uint8(1) : stop],
        cube[i, start:stop:2],
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_numpys(layout):
    cube, ours = LAYOUTS[layout], compiled(views)
    for arguments in itertools.product((-3, -1, 0, 2), BOUNDS, BOUNDS):
        for found, expected in zip(ours(cube, *arguments), views(cube, *arguments), strict=True):
            assert np.array_equal(found, expected)
            assert not found.size or np.shares_memory(found, cube)


def shuffle(cube, flags, entries, i, j):
    cube[i, j, -1] = cube[j, i, np.uint64(1)] + cube[i:, :j].size
    cube[j][i][0] += j // 2 - i % 3
    cube[0, i, :j] = 7
    flags[j] = not flags[i]
    entries[i]["index"] = entries[j]["index"] + 1
    entries[j] = entries[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_items_are_read_and_written_as_by_numpy(layout):
    def state():
        cube = CUBE.copy(order="F" if layout == "Fortran" else "C")
        entries = np.array([(k, k / 2) for k in range(4)], ENTRY)
        return cube[::-1, 1:, ::2] if layout == "strided" else cube, np.zeros(4, bool), entries

    ours = compiled(shuffle, allocates=False)
    found, expected = state(), state()
    for i, j in itertools.product(range(-4, 4), repeat=2):
        ours(*found, i, j)
        shuffle(*expected, i, j)
        assert all(map(np.array_equal, found, expected, strict=True))


def counted(start, stop):
    total, last = 0, -99
    for last in range(start, stop):
        total += last * last
    for k in range(stop):
        if k == start:
            break
        for m in range(stop, start, -2):
            total += 100 * k * m
    twice = range(start, 3)
    for k in twice:
        for m in twice:
            total += 10_000 * (k < m)
    return total, last, len(twice)


@pytest.mark.parametrize("allocates", [False, True])
def test_loops_count_as_pythons_do(allocates):
    ours = compiled(counted, allocates)
    for bounds in itertools.product(BOUNDS, repeat=2):
        assert ours(*bounds) == counted(*bounds)


def test_a_view_holds_its_array_for_as_long_as_it_lives():
    def pieces(given):
        own = np.empty(4)
        for k in range(4):
            own[k] = given[k:][0]
        return own[1:], given[1:]

    ours, given = compiled(pieces), np.arange(4.0)
    ours(given)
    gc.collect()
    holders = sys.getrefcount(given)
    kept = [ours(given + k)[0] for k in range(50)]
    assert np.array_equal(kept, np.arange(50)[:, None] + given[1:])
    ours(given)
    assert sys.getrefcount(given) == holders


def test_bounds_are_still_checked_on_request():
    read = numba.njit(lambda a, i: a[i], pipeline_class=linking.KernelCompiler, boundscheck=True)
    with pytest.raises(IndexError):
        read(np.zeros(3), 3)


def test_a_helper_sees_an_argument_that_it_has_reassigned():
    @compiler.helper
    def tail_sum(values, skipped):
        first = values
        for _ in range(skipped):
            values = values[1:]
        return first[0] + 10 * values[0]

    assert compiled(lambda values: tail_sum(values, 2))(np.arange(1.0, 5)) == 31

"""Tabu search over designs of any levels, by swapping two runs' levels of one factor.

Two runs *coincide* in a factor if they have the same level of it. The cost is the weighted sum,
over pairs of factors, of the pairs of runs that coincide in both. That is Pearson's chi-square up
to constants, and for two levels the sum of squared inner products. It equals half the sum of
squares of `similarity`, again up to a constant, so a swap is scored in constant time.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, kernel
from ssdstats.kernels.interrupts import allow_interrupt
from ssdstats.kernels.linalg import add_scaled, fill

_LEAST_TENURE = 2  # steps for which an entry that has changed must stay
_CHARGE_RISE = 1.01  # for each step that breaks a rule
_MOST_CHARGE = 100.0  # times the first
_OVERHEAD = 300  # operations in any step


class Walk(NamedTuple):
    """A design and the sums that score a move. Levels are numbered through all the factors."""

    rows: Array  # (runs, factors)
    starts: Array  # factor c has the levels starts[c]:starts[c + 1]
    members: Array  # a row for each level, which starts with its runs
    weights: Array  # of the factors
    movable: Array  # the numbers of the factors that may change
    joint: Array  # the runs that each two levels share
    slack: Array  # how many more coincidences each two factors may share
    similarity: Array  # of each two runs: their weighted coincidences
    sums: Array  # (levels, runs): a run's similarity to all those at a level
    level_keys: Array  # random whole numbers
    run_keys: Array  # their sum for each run, which equal runs share
    free_from: Array  # (factors, runs): the step from which an entry may change again


class Aim(NamedTuple):
    gap: float  # The walk ends once the cost has fallen by this much,
    repeats: int  # with no more runs repeated than this.
    charge: float  # at first, for each pair of factors without slack, and each repeat
    tenure: int  # An entry stays for up to this many more steps.
    effort: float  # the most operations


class _Move(NamedTuple):
    factor: int
    first: int  # runs
    second: int
    change: float
    charged: int  # how many moves had their charges worked out


@helper
def _added_coincidences(walk: Walk, u: int, v: int, x: int, y: int) -> int:
    """With another factor, when runs at its levels x and y trade the levels u and v."""
    joint = walk.joint
    return (x != y) * (2 * (joint[v, x] - joint[u, x] + joint[u, y] - joint[v, y]) + 4)


@helper
def _overlaps_after(walk: Walk, c: int, i: int, j: int) -> int:
    """The pairs without slack that factor c would be in."""
    first = walk.rows[i]
    second = walk.rows[j]
    count = 0
    for d in range(first.size):
        added = _added_coincidences(walk, first[c], second[c], first[d], second[d])
        count += added > walk.slack[c, d]
    return count


@helper
def _repeats_with(keys: Array, i: int, j: int, first: int, second: int) -> int:
    """How many of the runs i and j would be repeats, if they had these keys."""
    has_first = False
    has_second = first == second
    for k in range(keys.size):
        is_other = (k != i) & (k != j)
        has_first |= is_other & (keys[k] == first)
        has_second |= is_other & (keys[k] == second)
    return has_first + has_second


@helper
def _added_repeats(walk: Walk, c: int, i: int, j: int) -> int:
    keys = walk.run_keys
    shift = walk.level_keys[walk.rows[j, c]] - walk.level_keys[walk.rows[i, c]]
    after = _repeats_with(keys, i, j, keys[i] + shift, keys[j] - shift)
    return after - _repeats_with(keys, i, j, keys[i], keys[j])


@helper
def _swap_in_counts(walk: Walk, c: int, i: int, j: int, overlaps: Array) -> None:
    first = walk.rows[i]
    second = walk.rows[j]
    u = first[c]
    v = second[c]
    for d in range(first.size):
        if d == c:
            continue
        had_none = walk.slack[c, d] < 0
        walk.slack[c, d] -= _added_coincidences(walk, u, v, first[d], second[d])
        walk.slack[d, c] = walk.slack[c, d]
        change = (walk.slack[c, d] < 0) - had_none
        overlaps[c] += change
        overlaps[d] += change
        for level, sign in ((first[d], 1), (second[d], -1)):
            walk.joint[u, level] = walk.joint[level, u] = walk.joint[u, level] - sign
            walk.joint[v, level] = walk.joint[level, v] = walk.joint[v, level] + sign
    for level, old, new in ((u, i, j), (v, j, i)):
        walk.rows[new, c] = level
        walk.run_keys[new] += walk.level_keys[level] - walk.level_keys[u + v - level]
        for place in range(walk.joint[level, level]):
            if walk.members[level, place] == old:
                walk.members[level, place] = new


@helper
def _swap_in_sums(walk: Walk, c: int, i: int, j: int, rise: Array) -> None:
    """After `_swap_in_counts`. `rise` is room for what run i gains in similarity, and j loses."""
    rows = walk.rows
    for k in range(rise.size):
        side = (rows[k, c] == rows[i, c]) - (rows[k, c] == rows[j, c])
        rise[k] = walk.weights[c] * side * (k != i and k != j)
        walk.similarity[i, k] = walk.similarity[k, i] = walk.similarity[i, k] + rise[k]
        walk.similarity[j, k] = walk.similarity[k, j] = walk.similarity[j, k] - rise[k]
    for level in range(len(walk.sums)):
        shared = walk.weights[c] * (walk.joint[rows[i, c], level] - walk.joint[rows[j, c], level])
        walk.sums[level, i] += shared
        walk.sums[level, j] -= shared
    for d in range(rows.shape[1]):
        if rows[i, d] != rows[j, d]:
            for level, sign in ((rows[i, d], 1.0), (rows[j, d], -1.0)):
                add_scaled(walk.sums[level], sign, rise)
                walk.sums[level, i] -= sign * walk.weights[c]  # `joint` counted i and j too.
                walk.sums[level, j] += sign * walk.weights[c]
    for level in (rows[i, c], rows[j, c]):
        fill(walk.sums[level], 0.0)
        for k in walk.members[level, : walk.joint[level, level]]:
            add_scaled(walk.sums[level], 1.0, walk.similarity[k])


class _Room(NamedTuple):
    overlaps: Array  # for each factor, the pairs without slack that it is in
    repeated: Array  # 1 for a run that another equals
    runs: Array  # those at one level that are free to move
    parts: Array  # and what each adds to the change in cost


@helper
def _count_repeats(keys: Array, repeated: Array) -> int:
    fill(repeated, 0.0)
    count = 0
    for i in range(keys.size):
        for k in range(i):
            if keys[k] == keys[i]:
                repeated[i] = repeated[k] = 1.0
                count += 1
                break
    return count


@kernel
def _best_move(
    walk: Walk, room: _Room, step: int, charge: float, rng: np.random.Generator
) -> _Move:
    """Of those not tabu. Charges are worked out only for a move that might be the best."""
    lowest = math.inf
    best = (-1, 0, 0, 0.0)
    ties = charged = 0
    similarity = walk.similarity
    for c in walk.movable:
        weight = walk.weights[c]
        for u in range(walk.starts[c], walk.starts[c + 1]):
            for v in range(u + 1, walk.starts[c + 1]):
                free = 0
                for place in range(walk.joint[v, v]):
                    j = room.runs[free] = walk.members[v, place]
                    own = 2 * weight * (walk.sums[u, j] - walk.sums[v, j] + similarity[j, j])
                    room.parts[free] = own - charge * room.repeated[j]
                    free += walk.free_from[c, j] <= step
                common = 2 * weight**2 * (walk.joint[u, u] + walk.joint[v, v] - 2)
                for place in range(walk.joint[u, u]):
                    i = walk.members[u, place]
                    if walk.free_from[c, i] > step:
                        continue
                    own = 2 * weight * (walk.sums[v, i] - walk.sums[u, i] + similarity[i, i])
                    base = common + own - charge * (room.overlaps[c] + room.repeated[i])
                    for k in range(free):
                        j = room.runs[k]
                        floor = base + room.parts[k] - 4 * weight * similarity[i, j]
                        if floor > lowest:
                            continue
                        charged += 1
                        cost = floor + charge * _overlaps_after(walk, c, i, j)
                        if cost > lowest:
                            continue
                        relief = room.repeated[i] + room.repeated[j]
                        cost += charge * (relief + _added_repeats(walk, c, i, j))
                        ties = 1 if cost < lowest else ties + (cost == lowest)
                        if cost < lowest or (cost == lowest and rng.random() * ties < 1):
                            lowest = cost
                            best = (c, i, j, floor + charge * (room.overlaps[c] + relief))
    return _Move(best[0], best[1], best[2], best[3], charged)


@kernel
def tabu_search(walk: Walk, aim: Aim, rng: np.random.Generator, best: Array) -> bool:
    """Look for the fewest repeated runs, and then the least cost, with no slack overdrawn.

    The best design met goes into `best`, as `walk.rows` holds one. Returns whether there was any.
    """
    runs, factors = walk.rows.shape
    room = _Room(np.empty(factors), np.empty(runs), np.empty(runs, np.int64), np.empty(runs))
    fill(room.overlaps, 0.0)
    for c in range(factors):
        for d in range(factors):
            room.overlaps[c] += walk.slack[c, d] < 0
    repeats = _count_repeats(walk.run_keys, room.repeated)
    gap = aim.gap
    least = (runs, math.inf)
    charge = aim.charge
    per_step = 10.0 * len(walk.sums) + _OVERHEAD
    for c in walk.movable:
        levels = walk.starts[c + 1] - walk.starts[c]
        per_step += runs * (levels - 1) * (runs / (2 * levels) + 7)
    spent = unchecked = 0.0
    step = 0
    while spent < aim.effort:
        step += 1
        overlapping = False
        for count in room.overlaps:
            overlapping |= count > 0
        if not overlapping and (repeats, gap) < least:
            least = (repeats, gap)
            for i in range(runs):
                for c in range(factors):
                    best[i, c] = walk.rows[i, c]
            if repeats <= aim.repeats and gap <= 0:
                break
        breaks_rules = overlapping or repeats > aim.repeats
        charge = charge * _CHARGE_RISE if breaks_rules else max(charge / _CHARGE_RISE, aim.charge)
        charge = min(charge, _MOST_CHARGE * aim.charge)
        # Whole numbers keep the costs exact, and so their ties.
        c, i, j, change, charged = _best_move(walk, room, step, np.rint(charge), rng)
        operations = per_step + charged * (2 * factors + runs) + (repeats > 0) * runs**2
        spent += operations
        unchecked = allow_interrupt(unchecked + operations)
        if c < 0:
            continue
        may_repeat = repeats or _added_repeats(walk, c, i, j)
        _swap_in_counts(walk, c, i, j, room.overlaps)
        _swap_in_sums(walk, c, i, j, room.parts)
        gap += change
        if may_repeat:
            repeats = _count_repeats(walk.run_keys, room.repeated)
        for run in (i, j):
            walk.free_from[c, run] = step + _LEAST_TENURE + int(rng.random() * aim.tenure)
    return least[1] < math.inf

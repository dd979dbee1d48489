"""Harrell's concordance, by a Fenwick tree of the rows that outlived the present one."""

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, leaf


@helper
def _weight_under(tree: Array, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@leaf
def count_pairs(group: Array, key: Array, rank: Array, weights: Array, out: Array) -> None:
    """For each row, the weight of those that it compares with, and of those among them that rank
    lower, with ties as halves. They go in the first two rows of `out`; the third holds zeros.

    A row compares with the lower keys of its group. Rows come by ascending key; keys and ranks both
    rise with the group. `out` has one column more than there are rows.
    """
    tree = out[2]
    outlived = other_groups = 0.0
    added = 0
    for i in range(key.size):
        while key[added] < key[i]:
            outlived += weights[added]
            node = rank[added] + 1
            while node < tree.size:
                tree[node] += weights[added]
                node += node & -node
            added += 1
        if i and group[i] != group[i - 1]:
            other_groups = outlived
        below = _weight_under(tree, rank[i]) + _weight_under(tree, rank[i] + 1)
        out[0, i] = outlived - other_groups
        out[1, i] = below / 2 - other_groups

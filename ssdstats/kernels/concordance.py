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
def count_pairs(key: Array, rank: Array, weights: Array, tree: Array) -> tuple[float, float]:
    """The weight of the concordant pairs, with ties in rank as halves, and of all that compare.

    Rows come by ascending key, which is odd for an event. An event compares with every lower key.
    `tree` holds zeros, one more than there are ranks.
    """
    concordant = pairs = outlived = 0.0
    added = 0
    for i in range(key.size):
        while key[added] < key[i]:
            outlived += weights[added]
            node = rank[added] + 1
            while node < tree.size:
                tree[node] += weights[added]
                node += node & -node
            added += 1
        if key[i] & 1:
            below = _weight_under(tree, rank[i]) + _weight_under(tree, rank[i] + 1)
            concordant += weights[i] * below / 2
            pairs += weights[i] * outlived
    return concordant, pairs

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
def count_pairs(
    group: Array, key: Array, rank: Array, weights: Array, tree: Array
) -> tuple[float, float]:
    """The weight of the concordant pairs, with ties in rank as halves, and of all that compare.

    An event, whose key is odd, compares with the lower keys of its group. Rows come by ascending
    key; keys and ranks both rise with the group. `tree` holds zeros, one more than the ranks.
    """
    concordant = pairs = outlived = other_groups = 0.0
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
        if key[i] & 1:
            below = _weight_under(tree, rank[i]) + _weight_under(tree, rank[i] + 1)
            concordant += weights[i] * (below / 2 - other_groups)
            pairs += weights[i] * (outlived - other_groups)
    return concordant, pairs

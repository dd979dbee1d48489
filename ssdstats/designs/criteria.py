"""How good a two-level design (runs, factors) is, and how good one of its size could be."""

import math

import numpy as np

from ssdstats.arrays import Array

PRIOR_VARIANCE = 5.0  # of an effect over the error variance, as in Jones, Lin and Nachtsheim


def inner_products(design: Array) -> Array:
    """s for each pair of columns."""
    columns = design.astype(float)
    return (columns.T @ columns)[np.triu_indices(design.shape[1], 1)]


def with_intercept(design: Array) -> Array:
    return np.column_stack([np.ones(len(design)), design])


def rank(design: Array) -> tuple[float, int, int]:
    """E(s2), then s_max, then the pairs at s_max: less is better."""
    sizes = np.abs(inner_products(design))
    return float(np.mean(sizes**2)), int(sizes.max()), int(np.sum(sizes == sizes.max()))


def has_aliases(design: Array) -> bool:
    """Whether two columns, or a column and the intercept, are the same up to sign."""
    return bool(np.abs(inner_products(with_intercept(design))).max() == len(design))


def posterior_precision(design: Array) -> Array:
    model = with_intercept(design)
    return model.T @ model + np.diag(np.arange(model.shape[1]) > 0) / PRIOR_VARIANCE


def bayes_d(design: Array) -> float:
    """The geometric mean of the posterior precision's eigenvalues: more is better."""
    return float(np.exp(np.linalg.slogdet(posterior_precision(design))[1] / (design.shape[1] + 1)))


def most_balanced_columns(runs: int) -> int:
    """Columns as balanced as possible, no two the same up to sign."""
    return math.comb(runs, runs // 2) // (2 - runs % 2)


def _odd_bound(n: int, m: int) -> float:
    """Nguyen and Cheng's bound, sharpened by what whole numbers allow.

    E(s2) is fixed by the squares of the runs' inner products, whose sum balance fixes. Those are
    m modulo 4 if both runs have an even number of high levels or both an odd one, and else m + 2.
    """
    pairs = math.comb(n, 2)
    total = -m * (n - 1) // 2
    least = math.inf
    for unlike in (k * (n - k) for k in range(n // 2 + 1)):
        if (total - m * pairs - 2 * unlike) % 4:
            continue
        bounds = []
        for centre in range(total // pairs - 2, total // pairs + 3):
            gap = (0, 1, 2, 1)[(centre - m) % 4]
            spread = (pairs - unlike) * gap**2 + unlike * (2 - gap) ** 2
            bounds.append(2 * centre * total - pairs * centre**2 + spread)
        least = min(least, max(bounds))
    column_pairs = math.comb(m, 2)
    excess = least + n * m * (m - n) / 2 - column_pairs
    return 1 + 8 * max(math.ceil(excess / 8), 0) / column_pairs  # An odd square is 1 modulo 8.


def es2_bound(n: int, m: int) -> float:
    """A lower bound on E(s2) for n runs and m balanced factors.

    For even n it is that of Das, Dey, Chan and Chatterjee (2008).
    """
    if n % 2:
        return _odd_bound(n, m)
    floor = 4.0 if n % 4 else 0.0
    if m < n:
        return floor
    p = round(m / (n - 1))
    r = abs(m - p * (n - 1))
    x = 32 * any(
        (m - 1 - 2 * i) % 4 == 0
        and ((m - 1 - 2 * i) // 4 + (m + (1 + 2 * i) * (n - 1)) // (4 * (n - 1))) % 2 == 1 - i
        for i in (0, 1)
    )
    excess: tuple[float, ...]
    if n % 4 == 0:
        excess = (4 * r, n + 2 * r - 3, 2 * n - 4, n + 2 * r + 1)
    elif p % 2 == 0:
        excess = (4 * r, n + 2 * r - 3 + x / n, 2 * n - 4 + 8 / n, n + 2 * r + 1)
    else:
        excess = (
            2 * n - 4 + x / n,
            2 * r - 8 * r / n + n - 16 / n + 9,
            4 * r - 8 * r / n - 8 / n + 8,
            2 * r + n + 8 / n - 3,
        )
    simple = n * n * (m - n + 1) / ((n - 1) * (m - 1))
    return max(simple + n * (excess[r % 4] - r * r / (n - 1)) / (m * (m - 1)), floor)


def ue_s2_bound(n: int, m: int) -> float:
    """The least UE(s2) for n runs and m factors (Jones and Majumdar 2014)."""
    width = m + 1
    # The sum of squared inner products of rows, which parity keeps from being zero.
    rows = (0, n * (n - 1), 2 * (n * (n - 2) + n % 2), n * (n - 1))[width % 4]
    return max(rows + n * width * (width - n), 0) / (width * m)

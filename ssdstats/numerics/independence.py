"""Tests of independence in contingency tables, given their margins."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy.special import chdtrc, digamma, gammaln

from ssdstats.arrays import Array
from ssdstats.kernels.tables import BY_CHANCE, BY_G, BY_PEARSON, exact_tails
from ssdstats.numerics.contingency import Association, Tables
from ssdstats.numerics.null_tables import Margins, Null, cell_terms, margins_of, null_of
from ssdstats.numerics.reference import tail
from ssdstats.numerics.ties import at_least, at_most

ADJUSTMENTS = {
    "fdr": "fdr_bh",
    "fwer": "holm",
    "bh": "fdr_bh",
    "by": "fdr_by",
    "fdr_bh": "fdr_bh",
    "holm": "holm",
    "bonferroni": "bonferroni",
}
SMALL_EXPECTED = 5
_AMPLE_EXPECTED = 50  # From here the chi-square tail holds far out too.
_WORTH_CHECKING = 0.25  # a p-value
_MOST_PERMUTED = 2**31  # the total of a table whose like can be drawn
_UNDERFLOW = 290  # -log10 of a p-value that is about to lose its digits


def chi_square_p(statistic: Array, df: Array) -> Array:
    return np.where(df > 0, chdtrc(np.maximum(df, 1), statistic), 1.0)


def evidence(p: Array, statistic: Array, df: Array) -> Array:
    """-log10 p, continued by the chi-square tail's leading term where p underflows."""
    half = np.maximum(statistic, 1.0) / 2
    shape = np.maximum(df, 1) / 2
    leading = (half - (shape - 1) * np.log(half) + gammaln(shape)) / math.log(10)
    least = 10.0**-_UNDERFLOW
    direct = 0.0 - np.log10(np.maximum(p, least))
    return np.where(p > least, direct, np.maximum(leading, _UNDERFLOW))


def controls_false_share(method: str | None) -> bool:
    return ADJUSTMENTS.get(str(method), "").startswith("fdr")


def usual_level(method: str | None) -> float:
    return 0.1 if controls_false_share(method) else 0.05


def adjusted(p: Array, tested: Array, method: str | None) -> Array:
    """Adjust each row of p-values over the factors that could be tested.

    statsmodels' version collects garbage on each call, which takes longer than a whole screen.
    """
    if method is None:
        return p
    rule = ADJUSTMENTS[method]
    order = np.argsort(np.where(tested, p, np.inf), axis=1)
    ranked = np.take_along_axis(p, order, axis=1)
    count = tested.sum(axis=1, keepdims=True)
    rank = np.arange(1, p.shape[1] + 1)
    if rule == "bonferroni":
        ranked = ranked * count
    elif rule == "holm":
        ranked = np.maximum.accumulate(ranked * (count - rank + 1), axis=1)
    else:
        dependence = digamma(count + 1) + np.euler_gamma if rule == "fdr_by" else 1.0
        ranked = np.where(rank <= count, ranked * count * dependence / rank, np.inf)
        ranked = np.minimum.accumulate(ranked[:, ::-1], axis=1)[:, ::-1]
    unranked = np.take_along_axis(ranked, np.argsort(order, axis=1), axis=1)
    return np.where(tested, np.minimum(unranked, 1.0), p)


def _enough_expected(far_tail: bool) -> int:
    """The least expected count for the chi-square tail to hold."""
    return _AMPLE_EXPECTED if far_tail else SMALL_EXPECTED


def _corrected(test: Callable[..., Array], tables: Tables, *options: Any) -> Array:
    """Where the effective sample is sparse, a small p-value must also pass the test on that."""
    assert tables.corrections is not None
    far_tail = bool(options) and options[-1]
    effective = tables.effective
    sparse = effective.distinct.least_expected < _enough_expected(far_tail)
    is_corrected = tables.corrections[:, 1] > 0
    p = large_sample_p(tables, "g" if "g" in options else "pearson") * is_corrected
    tested = ~is_corrected | (sparse & (p < _WORTH_CHECKING))
    stacks = [table * wanted for table, wanted in zip(effective.stacks, tested, strict=True)]
    return np.maximum(p, test(Tables(stacks, tables.index), *options) * tested)


def large_sample_p(tables: Tables, statistic: str) -> Array:
    """The chi-square tail of "pearson" or "g", or its corrected form."""
    measures = tables.distinct
    values = getattr(measures, statistic)
    p = chi_square_p(values, measures.df)
    if tables.corrections is None:
        return p
    effect, tested_df, variance_df = tables.corrections.T
    scaled = values / effect * tested_df / np.maximum(measures.df, 1)
    return np.where((tested_df > 0) & (measures.df > 0), tail(scaled, tested_df, variance_df), p)


def _remembered(test: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(test)
    def remembering(tables: Tables, *options: Any) -> Array:
        key = (test.__name__, *options)
        if key not in tables.p_values:
            plain = tables.corrections is None
            tables.p_values[key] = (
                test(tables, *options) if plain else _corrected(test, tables, *options)
            )
        return tables.p_values[key]

    return remembering


def _corners(stack: Array) -> Array:
    """(corner, row total, column total, total) of tables with two non-empty rows and columns."""
    rows = stack.sum(axis=2)
    columns = stack.sum(axis=1)
    each = np.arange(len(stack))
    i, j = rows.argmax(axis=1), columns.argmax(axis=1)
    return np.column_stack([stack[each, i, j], rows[each, i], columns[each, j], rows.sum(axis=1)])


def _two_by_two_tails(tables: Tables, wanted: Array, order: int) -> Array:
    corners = np.concatenate([np.empty((0, 4)), *map(_corners, tables.stacks)])[wanted]
    tails = np.empty((len(corners), 2))
    exact_tails(corners, order, tails)
    return tails


def _asymptotic_p(measures: Association) -> Array:
    return chi_square_p(np.minimum(measures.g, measures.pearson), measures.df)


def _conditional_p(
    null: Null, observed: float, tie_share: float, asymptotic: float, far_tail: bool
) -> float:
    margin = 1e-9 * abs(observed) + 1e-7
    more, as_much = null.statistic > observed + margin, null.statistic >= observed - margin
    if null.chance is not None:
        tie_share = 1.0 if far_tail else tie_share
        exact = (1 - tie_share) * (null.chance @ more) + tie_share * (null.chance @ as_much)
        return min(float(exact), 1.0)
    beyond, reached = np.count_nonzero(more), np.count_nonzero(as_much)
    count = beyond + tie_share * (reached - beyond + 1)
    if far_tail:  # Few draws reach it, and tables with like margins share their luck.
        count = reached + 1 + 2 * math.sqrt(reached + 1)
    p = min(count / (null.statistic.size + 1), 1.0)
    # Past every table drawn, the more cautious chi-square tail tells how far past.
    return float(p if reached else min(p, asymptotic))


def _sparse(measures: Association) -> Array:
    return (
        (measures.df > 1)
        & (measures.least_expected < SMALL_EXPECTED)
        & (measures.n < _MOST_PERMUTED)
    )


def _permutation_p(
    tables: Tables, statistic: str, tie_share: float, far_tail: bool, p: Array
) -> None:
    """Overwrite `p` for the sparse tables that are larger than 2x2."""
    measures = tables.distinct
    if (sparse := np.flatnonzero(_sparse(measures))).size:
        asymptotic = _asymptotic_p(measures)
        observed = getattr(measures, statistic)
        margins = {t: margins_of(tables.table(t)) for t in sparse.tolist()}
        for t in sorted(margins, key=margins.__getitem__):  # Like margins then share the work.
            null = null_of(margins[t], statistic)
            p[t] = _conditional_p(null, observed[t], tie_share, asymptotic[t], far_tail)


def _chi_square_tail(measures: Association, statistic: str, far_tail: bool) -> Array:
    """Far out, and with modest counts, the smaller of the two statistics is the safer."""
    p = chi_square_p(getattr(measures, statistic), measures.df)
    if not far_tail:
        return p
    return np.where(measures.least_expected < _AMPLE_EXPECTED, _asymptotic_p(measures), p)


# Each test gives a p-value for every distinct table. `far_tail` asks for values that hold at the
# tiny levels that an adjustment for many tests reaches, and not only near 5%.


@_remembered
def calibrated_p(tables: Tables, far_tail: bool = False) -> Array:
    """Exact mid-p if 2x2, by permutation if sparse, and else from G."""
    measures = tables.distinct
    p = _chi_square_tail(measures, "g", far_tail)
    two_by_two = measures.df == 1
    tails = _two_by_two_tails(tables, two_by_two, BY_CHANCE)
    p[two_by_two] = np.minimum(tails @ np.array([1, 1 if far_tail else 0.5]), 1.0)
    _permutation_p(tables, "g", 0.5, far_tail, p)
    return p


@_remembered
def exact_if_sparse_p(tables: Tables, statistic: str, far_tail: bool) -> Array:
    """The chi-square tail of "pearson" or "g", unless counts are small.

    Then it is the statistic's tail given the margins: exact if 2x2, and else by permutation.
    """
    measures = tables.distinct
    p = _chi_square_tail(measures, statistic, far_tail)
    small = (measures.df == 1) & (measures.least_expected < _enough_expected(far_tail))
    tails = _two_by_two_tails(tables, small, BY_PEARSON if statistic == "pearson" else BY_G)
    p[small] = np.minimum(tails.sum(axis=1), 1.0)
    _permutation_p(tables, statistic, 1.0, far_tail, p)
    return p


@_remembered
def fisher_p(tables: Tables, far_tail: bool) -> Array:
    """Fisher's test, exact unless the tables are too many to list."""
    measures = tables.distinct
    p = _asymptotic_p(measures)
    two_by_two = measures.df == 1
    p[two_by_two] = np.minimum(_two_by_two_tails(tables, two_by_two, BY_CHANCE).sum(axis=1), 1.0)
    for t in np.flatnonzero((measures.df > 1) & (measures.n < _MOST_PERMUTED)).tolist():
        table = tables.table(t)
        null = null_of(margins_of(table), "improbability")
        observed = float(cell_terms("improbability", table, table).sum())
        p[t] = _conditional_p(null, observed, 1.0, p[t], far_tail)
    return p


def null_pass_rates(tables: Tables, thresholds: Array, strict: Array) -> Array:
    """The chance that an unrelated factor with the same margins passes each SU threshold."""
    tables = tables.effective
    measures = tables.distinct
    sparse = _sparse(tables.distinct)
    positions = tables.index[0][tables.first.df > 0]
    g_per_su = measures.n * math.log(2) * (measures.entropy + measures.response_entropy)
    rates: dict[Margins, Array] = {}
    total = np.zeros(thresholds.size)
    for t in positions:
        table = tables.table(t)
        margins = margins_of(table)
        bounds = thresholds * g_per_su[t]
        if margins not in rates and (measures.df[t] == 1 or sparse[t]):
            g, chance = null_of(margins, "g")
            passes = np.where(strict, ~at_most(g[:, None], bounds), at_least(g[:, None], bounds))
            rates[margins] = np.average(passes, axis=0, weights=chance)
        total += rates[margins] if margins in rates else chdtrc(measures.df[t], bounds)
    return total / max(positions.size, 1)

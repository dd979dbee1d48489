"""Testing a term of a linear model without the few rows that lie far out in it.

Such rows hold nearly all the information, yet nothing shows how large their errors are. So a test
that allows for unequal errors has no power, however plain the effect is in the other rows. The
choice of rows here never looks at the response, and so keeps the test's level.
"""

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.aliasing import identified
from ssdstats.numerics.columns import wide_store
from ssdstats.numerics.likelihood import fit
from ssdstats.numerics.reference import quantile
from ssdstats.numerics.regression import Terms, dense, linear_predictor, standardize
from ssdstats.numerics.term_tests import WaldTests
from ssdstats.numerics.ties import at_least
from ssdstats.rows.units import effective_rows

_ENOUGH_HOLDERS = 8  # rows that share the information; with as many, none is worth leaving out
_MOST_LEFT_OUT = 0.1  # of the rows
_LEAST_DF = 0.5
_TAIL = 0.0005  # Tests are judged this far out, as they must allow for many terms.
_WORTHWHILE = 0.75  # of the width with all the rows


def _information(tests: WaldTests, place: int) -> Array:
    """Each row's part in the variance of a coefficient, if errors were equal."""
    estimate = tests.estimate
    return linear_predictor(tests.regression.problem, estimate.columns, estimate.bread[place]) ** 2


def _critical_value(holders: Array | float) -> Array:
    """Given the effective number of rows that hold the information."""
    return quantile(1 - _TAIL, np.maximum(holders - 1, _LEAST_DF))


def _width(information: Array, frequency: Array) -> float:
    """Of the interval that is to be expected, in units of the errors."""
    holders = effective_rows(frequency * information, frequency)
    return float(np.sqrt(frequency @ information) * _critical_value(holders))


def _far_rows(information: Array, frequency: Array) -> Array:
    """Flags those whose absence should leave the narrowest interval; often none."""
    if effective_rows(frequency * information, frequency) >= _ENOUGH_HOLDERS:
        return np.zeros(information.size, bool)
    order = np.argsort(information)
    rows, sums, squares = (
        np.cumsum(frequency[order] * information[order] ** power) for power in range(3)
    )
    is_last_of_ties = np.append(~at_least(information[order[:-1]], information[order[1:]]), True)
    cuts = np.flatnonzero(is_last_of_ties & (rows >= (1 - _MOST_LEFT_OUT) * rows[-1]) & (sums > 0))
    holders = sums[cuts] ** 2 / np.maximum(squares[cuts], 1e-300)
    widths = _critical_value(holders) / np.sqrt(sums[cuts])
    return information > information[order[cuts[widths.argmin()]]]


def _on_rows(tests: WaldTests, rows: Array) -> WaldTests:
    """The fitted columns are numbered from 0."""
    whole, columns = tests.regression, tests.estimate.columns
    store = wide_store(dense(whole.problem, columns).take(rows, axis=1))
    terms = Terms(whole.owner[columns], whole.keep, whole.degree, whole.computed)
    regression = standardize(store, terms, whole.observations.take(rows), whole.family)
    return WaldTests(regression, fit(regression, regression.varying), tests.alpha)


def without_far_rows(tests: WaldTests, place: int) -> tuple[Array, float] | None:
    """As `tests.of` answers for that one place; or None if all the rows serve about as well."""
    whole = tests.regression
    observations = whole.observations
    if not (whole.family.least_squares and observations.has_likelihood):
        return None
    information = _information(tests, place)
    far = _far_rows(information, observations.frequency)
    rows = np.flatnonzero(~far)
    if not (far.any() and observations.take(rows).varies):
        return None

    rest = _on_rows(tests, rows)
    regression, estimate = rest.regression, rest.estimate
    known = identified(regression, estimate.columns, estimate.aliased)
    places = np.flatnonzero(known & (estimate.columns == place))
    if not places.size:  # The far rows were the only ones in which it varies.
        return None
    scale = regression.problem.scale[place]
    width = scale * _width(_information(rest, places[0]), regression.observations.frequency)
    if not width < _WORTHWHILE * _width(information, observations.frequency):
        return None
    figures, p = rest.of(places)
    figures[:3] *= scale * regression.y_scale / whole.y_scale
    return figures, p

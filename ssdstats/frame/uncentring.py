"""From coefficients on centred products back to the columns that the formula spells."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.spec import ModelSpec

Product = dict[int, int]  # for each variable, a level or a column of its basis


def uncentring(spec: ModelSpec, columns: Array) -> tuple[Array, Array]:
    """The raw columns that these are made of, and the matrix that converts coefficients.

    (a - 2)(b - 3) is ab - 3a - 2b + 6, so a centred product adds to its parents' coefficients.
    """
    parts: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for place, j in enumerate(columns.tolist()):
        for raw, weight in _expansion(spec, j):
            parts[raw][place] += weight
    raw_columns = sorted(parts)
    matrix = np.zeros((len(raw_columns), columns.size))
    for row, raw in zip(matrix, raw_columns, strict=True):
        row[list(parts[raw])] = list(parts[raw].values())
    return np.array(raw_columns), matrix


def uncentred(spec: ModelSpec, coefficients: Array) -> Array:
    """The same conversion for many models at once, each a row over all the columns."""
    raw_coefficients = coefficients.copy()
    for j in np.flatnonzero(coefficients.any(axis=0)).tolist() if spec.centred_in else ():
        for raw, weight in _expansion(spec, j):
            if raw != j:
                raw_coefficients[:, raw] += weight * coefficients[:, j]
    return raw_coefficients


def _expansion(spec: ModelSpec, j: int) -> Iterator[tuple[int, float]]:
    t = int(spec.owner[j])
    if t not in spec.centred_in:
        yield j, 1.0
        return
    term = spec.formula.terms[t]
    centred = spec.centred_in[t]
    choices = [spec.choices(term, v) for v in term]
    places = np.unravel_index(j - spec.starts[t], list(map(len, choices)))
    product = {v: own[k] for v, own, k in zip(term, choices, places, strict=True)}
    for size in range(len(centred) + 1):
        for dropped in itertools.combinations(centred, size):
            weight = np.prod([-spec.means[v][product[v]] for v in dropped])
            rest = {v: choice for v, choice in product.items() if v not in dropped}
            yield from ((raw, sign * weight) for raw, sign in _raw_columns(spec, rest))


def _raw_columns(spec: ModelSpec, product: Product) -> Iterator[tuple[int, float]]:
    """A product as a sum of model columns. A reference level has none: it is 1 less the rest."""
    if not product:
        yield 0, 1.0
        return
    term = tuple(product)
    choices = {v: spec.choices(term, v) for v in term}
    reference = next((v for v in term if product[v] not in choices[v]), None)
    if reference is None:
        places = [choices[v].index(product[v]) for v in term]
        offset = np.ravel_multi_index(places, list(map(len, choices.values())))
        yield int(spec.starts[spec.formula.place[term]] + offset), 1.0
        return
    yield from _raw_columns(spec, {v: own for v, own in product.items() if v != reference})
    for level in choices[reference]:
        for raw, sign in _raw_columns(spec, product | {reference: level}):
            yield raw, -sign

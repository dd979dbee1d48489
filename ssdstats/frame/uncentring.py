"""From coefficients on centred products back to the columns that the formula spells."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ssdstats.arrays import Array
from ssdstats.frame.encoding import Encoding

Product = dict[int, int]  # for each variable, a level or a column of its basis


def uncentring(encoding: Encoding, columns: Array) -> tuple[Array, Array]:
    """The plain columns that these are made of, and the matrix that converts coefficients.

    (a - 2)(b - 3) is ab - 3a - 2b + 6, so a centred product adds to its parents' coefficients.
    """
    parts: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for place, j in enumerate(columns.tolist()):
        for plain, weight in _expansion(encoding, j):
            parts[plain][place] += weight
    plain_columns = sorted(parts)
    matrix = np.zeros((len(plain_columns), columns.size))
    for row, plain in zip(matrix, plain_columns, strict=True):
        row[list(parts[plain])] = list(parts[plain].values())
    return np.array(plain_columns), matrix


def uncentred(encoding: Encoding, coefficients: Array) -> Array:
    """The same conversion for many models at once, each a row over all the columns."""
    plain_coefficients = coefficients.copy()
    for j in np.flatnonzero(coefficients.any(axis=0)).tolist() if encoding.centred_in else ():
        for plain, weight in _expansion(encoding, j):
            if plain != j:
                plain_coefficients[:, plain] += weight * coefficients[:, j]
    return plain_coefficients


def _expansion(encoding: Encoding, j: int) -> Iterator[tuple[int, float]]:
    t = int(encoding.owner[j])
    if t not in encoding.centred_in:
        yield j, 1.0
        return
    term, centred = encoding.formula.terms[t], encoding.centred_in[t]
    choices = [encoding.choices(term, v) for v in term]
    places = np.unravel_index(j - encoding.starts[t], list(map(len, choices)))
    product = {v: own[k] for v, own, k in zip(term, choices, places, strict=True)}
    for size in range(len(centred) + 1):
        for dropped in itertools.combinations(centred, size):
            weight = np.prod([-encoding.means[v][product[v]] for v in dropped])
            rest = {v: choice for v, choice in product.items() if v not in dropped}
            yield from ((plain, sign * weight) for plain, sign in _plain_columns(encoding, rest))


def _plain_columns(encoding: Encoding, product: Product) -> Iterator[tuple[int, float]]:
    """A product as a sum of model columns. A reference level has none: it is 1 less the rest."""
    if not product:
        yield 0, 1.0
        return
    term = tuple(product)
    choices = {v: encoding.choices(term, v) for v in term}
    reference = next((v for v in term if product[v] not in choices[v]), None)
    if reference is None:
        places = [choices[v].index(product[v]) for v in term]
        offset = np.ravel_multi_index(places, list(map(len, choices.values())))
        yield int(encoding.starts[encoding.formula.place[term]] + offset), 1.0
        return
    yield from _plain_columns(encoding, {v: own for v, own in product.items() if v != reference})
    for level in choices[reference]:
        for plain, sign in _plain_columns(encoding, product | {reference: level}):
            yield plain, -sign

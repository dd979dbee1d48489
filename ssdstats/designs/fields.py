"""Finite fields, as far as the constructions need them."""

import itertools
from functools import cache

import numpy as np

from ssdstats.arrays import Array


def prime_power(number: int) -> tuple[int, int] | None:
    """The prime and the exponent."""
    prime = next(k for k in range(2, number + 1) if number % k == 0)
    exponent = round(np.log(number) / np.log(prime))
    return (prime, exponent) if prime**exponent == number else None


@cache
def primitive_powers(prime: int, exponent: int) -> Array:
    """The field's non-zero elements, as successive powers of one: a row of coefficients each."""
    one = (1,) + (0,) * (exponent - 1)
    for polynomial in itertools.product(range(1, prime), *[range(prime)] * (exponent - 1)):
        powers = [one]
        while len(powers) == 1 or powers[-1] != one:
            *lower, top = powers[-1]
            shifted = zip((0, *lower), polynomial, strict=True)
            powers.append(tuple((own + top * term) % prime for own, term in shifted))
        if len(powers) == prime**exponent:
            return np.array(powers[:-1])
    raise AssertionError("Every finite field has a primitive element.")


def residue_signs(order: int) -> Array | None:
    """The quadratic character of the difference of each two elements, in a field of odd order."""
    field = prime_power(order) if order % 2 and order > 1 else None
    if field is None:
        return None
    prime, exponent = field
    places = prime ** np.arange(exponent)
    signs = np.zeros(order, np.int64)
    signs[primitive_powers(prime, exponent) @ places] = np.resize([1, -1], order - 1)
    elements = np.arange(order)[:, None] // places % prime
    return signs[(elements[None] - elements[:, None]) % prime @ places]

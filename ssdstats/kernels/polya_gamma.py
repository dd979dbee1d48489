"""Polya-Gamma variates, by the alternating-series sampler of Polson, Scott and Windle (2013)."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import kernel

_SPLIT = 0.64  # Where the two series expansions of the density meet.


@kernel
def draw_polya_gamma(eta: Array, counts: Array, rng: np.random.Generator, out: Array) -> None:
    """For each row, the mean of `counts` independent PG(1, eta) variates."""
    for i in range(eta.size):
        z = min(abs(eta[i]) / 2, 300.0)
        rate = math.pi**2 / 8 + z * z / 2
        right = math.pi / (2 * rate) * math.exp(-rate * _SPLIT)
        # The left proposal is an inverse Gaussian. For small z it is drawn without its tilt,
        # which then thins it; for large z without its truncation. Neither needs its true mass.
        untilted = z < 1 / _SPLIT
        left = 2 * math.erfc(1 / math.sqrt(2 * _SPLIT)) if untilted else 2 * math.exp(-z)
        total, drawn = 0.0, 0
        while drawn < counts[i]:
            pick = rng.random() * (left + right)
            if pick < right:
                x = _SPLIT - math.log(1 - pick / right) / rate
            elif untilted:
                gap = rng.standard_exponential()
                while gap * gap > 2 * rng.standard_exponential() / _SPLIT:
                    gap = rng.standard_exponential()
                x = _SPLIT / (1 + _SPLIT * gap) ** 2
                if (pick - right) / left > math.exp(-z * z * x / 2):
                    continue
            else:
                half = rng.standard_normal() ** 2 / (2 * z)
                x = 1 / (z * (1 + half + math.sqrt(half * (half + 2))))
                if (pick - right) / left > 1 / (1 + x * z):
                    x = 1 / (z * z * x)
                if x > _SPLIT:
                    continue
            # Terms of the series, over the first; they bracket the density ever more tightly.
            decay = math.pi**2 * x / 2 if x > _SPLIT else 2 / x
            u, bound = rng.random(), 0.99  # The series never falls below 0.99.
            if u > bound:
                bound = 1.0
                for n in range(1, 4):
                    bound += (-1) ** n * (2 * n + 1) * math.exp(-n * (n + 1) * decay)
            if u <= bound:
                total, drawn = total + x / 4, drawn + 1
        out[i] = total / counts[i]

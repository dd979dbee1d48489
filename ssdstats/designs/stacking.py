"""Supersaturated designs as optimal ones side by side, with their rows permuted (Tang and Wu)."""

from collections.abc import Sequence

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs.association import ALIASED, Contrasts

_TRIES = 60
_EFFORT = 2e9  # operations, for one part


def stacked(parts: Sequence[Array], rng: np.random.Generator, group: int = 1) -> Array | None:
    """Each part's order of rows is chosen for a small largest overlap with those before it.

    Rows stay together in consecutive groups of this size.
    """
    design = parts[0]
    for part in parts[1:]:
        earlier, own = Contrasts.of(design), Contrasts.of(part)
        tries = int(np.clip(_EFFORT / (earlier.columns.size * own.df.sum()), 2, _TRIES))
        options = []
        for _ in range(tries):
            groups = rng.permutation(np.arange(len(part)).reshape(-1, group))
            order = (rng.permuted(groups, axis=1) if group > 1 else groups).ravel()
            sizes = earlier.cramers_v(own._replace(columns=own.columns[order]))
            options.append((sizes.max(), np.sum(sizes == sizes.max()), order))
        largest, _, order = min(options, key=lambda option: option[:2])
        if largest >= ALIASED:
            return None
        design = np.hstack([design, part[order]])
    return design


def copies_for(part: Array, factors: int) -> list[Array]:
    """Enough of one part for this many factors."""
    return [part[:, : factors - done] for done in range(0, factors, part.shape[1])]

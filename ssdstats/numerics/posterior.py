"""The spike-and-slab prior, and the posterior that chains have sampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import SlabPrior
from ssdstats.kernels.inclusion import Prior
from ssdstats.kernels.sampler import IF_LEFT, IF_TAKEN, INCLUSION
from ssdstats.numerics.basis import Basis

AGREEMENT = 1.05  # The largest R-hat of chains that have converged.
_MOST_COLUMNS = 300
_VARIANCE_FLOOR = 0.01  # It keeps a term that is hardly ever in from failing by R-hat.


def _idle_weight(pool: int) -> float:
    return max(pool / 4, 1)


def make_prior(
    basis: Basis, slab: SlabPrior, parents: Sequence[tuple[int, int]], heredity: str
) -> Prior:
    """The active share of main effects is Beta(1, their number / 4): a few are expected."""
    count = basis.terms.size
    fixed_columns = 1 + int(basis.widths[basis.keep].sum())
    if basis.problem.least_squares and fixed_columns >= basis.regression.n:
        raise SsdError("The kept terms alone fit every row exactly.")
    child, parent = basis.links(parents)
    of_main = ~np.isin(parent, child) & ~basis.keep[child]
    child, parent = child[of_main], parent[of_main]
    mains = np.bincount(child, minlength=count)
    pool = int(np.sum((mains == 0) & ~basis.keep))
    sizes = np.arange(pool)
    return Prior(
        starts=basis.starts,
        owner=basis.owner,
        fixed=basis.keep,
        free=np.flatnonzero(~basis.keep),
        crossed=mains > 0,
        needs=np.minimum(mains, {"weak": 1, "strong": count, "none": 0}[heredity]),
        children=child[np.argsort(parent)],
        child_starts=np.append(0, np.cumsum(np.bincount(parent, minlength=count))),
        main_odds=np.log((sizes + 1) / (_idle_weight(pool) + pool - sizes - 1)),
        slabs=slab.slabs,
        fixed_precision=slab.fixed_precision,
        most_columns=min(basis.columns.size, fixed_columns + _MOST_COLUMNS),
    )


def prior_of_empty_model(prior: Prior) -> float:
    """The prior probability that no main effect is active, kept ones aside."""
    pool = prior.main_odds.size
    rest = _idle_weight(pool)
    return rest / (rest + pool)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Figures for each term of a basis. Chains are split in halves to judge convergence."""

    halves: Array  # (half chains, 3, terms), as in Chain.sums
    draws: Array  # orthonormal coefficients, then the error's scale
    sweeps: int  # per chain

    @property
    def inclusion(self) -> Array:
        return self.halves[:, INCLUSION].mean(axis=0).clip(0, 1)

    @property
    def error(self) -> Array:
        return self.halves[:, INCLUSION].std(axis=0, ddof=1) / math.sqrt(len(self.halves))

    @property
    def rhat(self) -> Array:
        """Of each term's indicator."""
        shares = self.halves[:, INCLUSION].clip(0, 1)
        within = np.mean(shares * (1 - shares), axis=0) + _VARIANCE_FLOOR
        return np.sqrt(1 + shares.var(axis=0, ddof=1) / within)

    @property
    def converged(self) -> bool:
        return bool(np.all(self.rhat <= AGREEMENT))

    @property
    def risks(self) -> Array:
        """What each term adds to the expected Type II error if left out, and Type I if taken."""
        return self.halves[:, [IF_LEFT, IF_TAKEN]].mean(axis=0).clip(0, 1)

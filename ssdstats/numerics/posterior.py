"""The spike-and-slab posterior: its prior, its chains, and whether they agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError
from ssdstats.families.family import SlabPrior
from ssdstats.kernels.inclusion import Prior
from ssdstats.kernels.passes import Problem
from ssdstats.kernels.sampler import IF_LEFT, IF_TAKEN, INCLUSION, Batch, Chain, sample
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.newton import null_start
from ssdstats.numerics.regression import compress
from ssdstats.parallel import Run

AGREEMENT = 1.05  # The largest R-hat of chains that have converged.
_MOST_COLUMNS = 300
_MOST_DOUBLINGS = 3
_MOST_EXTENDED = 1e12  # operations, about half a minute
_BATCH = 2e9  # operations between checks for Ctrl-C
_ROW_DRAW = 1000  # operations, at most, for a row's weight
_WARM_UP_PARTS = 5  # The warm-up is a fifth as long as what follows.
# The most that half a chain keeps.
_KEPT_DRAWS = 250
_KEPT_VALUES = 250_000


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
    child, parent = np.array(basis.links(parents), np.int64).reshape(-1, 2).T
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
        return self.halves[:, INCLUSION].mean(axis=0)

    @property
    def error(self) -> Array:
        return self.halves[:, INCLUSION].std(axis=0, ddof=1) / math.sqrt(len(self.halves))

    @property
    def rhat(self) -> Array:
        """Of each term's indicator. The 0.01 keeps a term that is hardly ever in from failing."""
        shares = self.halves[:, INCLUSION]
        return np.sqrt(
            1 + shares.var(axis=0, ddof=1) / (np.mean(shares * (1 - shares), axis=0) + 0.01)
        )

    @property
    def converged(self) -> bool:
        return bool(np.all(self.rhat <= AGREEMENT))

    @property
    def risks(self) -> Array:
        """What each term adds to the expected Type II error if left out, and Type I if taken."""
        return self.halves[:, [IF_LEFT, IF_TAKEN]].mean(axis=0)


def _start(problem: Problem, prior: Prior, rng: np.random.Generator) -> Chain:
    """Chains start from different models, so that their agreement means something."""
    active = prior.fixed.copy()
    widths = np.diff(prior.starts)
    parentless = prior.free[~prior.crossed[prior.free] & (widths[prior.free] < 50)]
    active[rng.permutation(parentless)[:3]] = True
    slab = rng.integers(prior.slabs.size, size=1)
    return Chain(active, null_start(problem, prior.starts[-1]), slab, np.zeros((3, active.size)))


def _advance(
    problem: Problem, prior: Prior, sweeps: int, chain: Chain, run: Run
) -> tuple[Chain, Array, Array]:
    """Warm up, then run two halves. Returns the state, the halves' means and some draws."""
    chain = Chain(*(part.copy() for part in chain))
    size = chain.beta.size
    half = sweeps // 2
    sweep_cost = problem.y.size * (_ROW_DRAW + size * min(size, 100)) + 2000 * size
    longest = max(int(_BATCH / sweep_cost), 1)
    kept_share = min(1, _KEPT_VALUES / (size * half), _KEPT_DRAWS / half)
    means = []
    draws = []
    for length, share in ((sweeps // _WARM_UP_PARTS, 0.0), (half, 1 / half), (half, 1 / half)):
        chain.sums[:] = 0
        for done in range(0, length, longest):
            count = min(longest, length - done)
            draws.append(np.empty((math.ceil(count * kept_share) if share else 0, size + 1)))
            run.check_interrupt()
            sample(problem, prior, chain, run.rng, Batch(count, share, draws[-1]))
        means.append(chain.sums.copy())
    return chain, np.array(means[1:]), np.concatenate(draws)


def _with_centred_offset(problem: Problem) -> Problem:
    """The intercept's prior is then on the typical row, whatever the offset's units."""
    if not problem.offset.size:
        return problem
    mean = float(np.average(problem.offset, weights=problem.weights))
    intercept = problem.null_intercept + mean
    return problem._replace(offset=problem.offset - mean, null_intercept=intercept)


class Chains(NamedTuple):
    number: int
    sweeps: int
    extend: bool  # whether, if they disagree, they go on for twice as long, a few times over


def sample_posterior(
    basis: Basis, prior: Prior, chains: Chains, dispersion: float, run: Run
) -> Posterior:
    """Under extra variation, the likelihood is raised to the power 1 / `dispersion`."""
    # Each column is turned to face one way, so that swapping a factor's levels keeps the draws.
    signs = np.where(basis.regression.signature[basis.columns] < 0, -1.0, 1.0)
    problem = compress(basis.orthonormal._replace(scale=basis.orthonormal.scale * signs))
    problem = _with_centred_offset(problem._replace(weights=problem.weights / dispersion))
    if problem.y.size * basis.columns.size < 5000:  # Starting workers would take longer.
        run = replace(run, seed=run.rng, n_jobs=1)
    states = [_start(problem, prior, run.rng) for _ in range(chains.number)]
    for doublings in range(_MOST_DOUBLINGS + 1):
        length = chains.sweeps << doublings
        outcomes = run.map(partial(_advance, problem, prior, length), states, "Sampling")
        states, halves, draws = map(list, zip(*outcomes, strict=True))
        posterior = Posterior(
            np.concatenate(halves), np.concatenate(draws) * np.append(signs, 1), length
        )
        costly = chains.number * length * problem.y.size * basis.columns.size**2 > _MOST_EXTENDED
        if posterior.converged or not chains.extend or costly:
            break
    return posterior

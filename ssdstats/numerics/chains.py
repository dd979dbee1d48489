"""Running the sampler's chains until they agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.families.family import SlabPrior
from ssdstats.kernels.inclusion import Prior
from ssdstats.kernels.passes import RESIDUAL, VARIANCE, Problem, row_scratch
from ssdstats.kernels.sampler import Batch, Chain, Room, StandIn, new_room, sample
from ssdstats.numerics.basis import Basis
from ssdstats.numerics.least_squares import compress
from ssdstats.numerics.newton import maximize_among, null_start
from ssdstats.numerics.posterior import Posterior
from ssdstats.numerics.regression import linear_predictor, loss_at
from ssdstats.parallel import Run

_MOST_DOUBLINGS = 5
_MOST_EXTENDED = 3e11  # operations, after which a round is not doubled again
_BATCH = 5e9  # operations between checks for Ctrl-C
_ROW_DRAW = 1000  # operations, at most, for a row's weight
_ROW_LOSSES = 300  # or for its losses in a sweep
_WORTH_WORKERS = 5000  # cells
_WARM_UP_PARTS = 5  # The warm-up is a fifth as long as what follows.
_ADAPTING_SHARES = (0.2, 0.3, 0.5)  # of the warm-up, after each of which a stand-in is renewed
_ADAPTING_DRAWS = 16
# Near separation the posterior has long tails, which flatter stand-ins reach.
_FLATTENINGS = (1.0, 0.3, 0.1)
_TURN = 10  # sweeps under each of several stand-ins
_NO_STAND_IN = StandIn(np.empty(0), np.empty(0))
_MOST_AUGMENTED = 50  # outcomes
_PILOT_TOLERANCE = 0.5  # of the loss; a draw from the posterior is further out than this
_ODD_STARTERS, _WIDEST_STARTER = 3, 50  # terms that a chain starts with at random, and columns
# The most that half a chain keeps.
_KEPT_DRAWS = 250
_KEPT_VALUES = 250_000


def _start(prior: Prior, beta: Array, rng: np.random.Generator) -> Chain:
    """Chains start from different models, so that their agreement means something."""
    widths = np.diff(prior.starts)
    active = prior.fixed | (np.bincount(prior.owner[1:], beta[1:] != 0, widths.size) > 0)
    room = min((prior.most_columns - 1 - widths[active].sum()) // _ODD_STARTERS, _WIDEST_STARTER)
    parentless = prior.free[~prior.crossed[prior.free] & (widths[prior.free] <= max(room, 0))]
    active[rng.permutation(parentless)[:_ODD_STARTERS]] = True
    slab = rng.integers(prior.slabs.size, size=1)
    return Chain(active, beta.copy(), slab, np.zeros((3, active.size)))


def _stand_in(problem: Problem, draws: Array) -> StandIn:
    """The quadratic with the loss's mean slope and curvature over some draws."""
    columns = np.arange(draws.shape[1])
    rows = row_scratch(problem)
    variance, residual = np.zeros((2, problem.y.size))
    for beta in draws:
        loss_at(problem, columns, np.ascontiguousarray(beta), rows)
        variance += rows[VARIANCE]
        residual += rows[RESIDUAL]
    link = linear_predictor(problem, columns, draws.mean(axis=0))
    return StandIn(variance / len(draws), (residual + variance * link) / len(draws))


def _from_every_chain(problem: Problem, draws: Sequence[Array]) -> list[StandIn]:
    """Chains that disagree may each have a stand-in that suits only where they are."""
    fitted = [_stand_in(problem, own[:: len(own) // _ADAPTING_DRAWS + 1, :-1]) for own in draws]
    return [
        StandIn(share * own.variance, share * own.response)
        for own in fitted
        for share in _FLATTENINGS
    ]


class _Outcome(NamedTuple):
    chain: Chain
    halves: Array  # the means of each
    draws: Array


@dataclass(frozen=True, eq=False)
class _Sampler:
    problem: Problem
    prior: Prior
    sweeps: int  # after the warm-up
    corrected: bool  # whether moves are made under a stand-in
    stand_ins: Sequence[StandIn]  # to take in turn; if none, each chain finds its own

    def __call__(self, chain: Chain, run: Run) -> _Outcome:
        """Warm up, then run two halves."""
        chain = Chain(*(part.copy() for part in chain))
        room = new_room(self.problem, self.prior, chain, self.corrected)
        stand_ins = self._warm_up(chain, room, run)
        half = self.sweeps // 2
        kept = min(half, _KEPT_DRAWS, math.ceil(_KEPT_VALUES / chain.beta.size))
        means = []
        draws = []
        for _ in range(2):
            draws.append(self._run(chain, room, stand_ins, half, kept, run))
            means.append(chain.sums.copy())
        return _Outcome(chain, np.array(means), np.concatenate(draws))

    def _warm_up(self, chain: Chain, room: Room, run: Run) -> Sequence[StandIn]:
        """A stand-in follows the chain at first. It is then held, to keep the chain exact."""
        length = self.sweeps // _WARM_UP_PARTS
        if self.stand_ins:
            self._run(chain, room, self.stand_ins, length, 0, run)
            return self.stand_ins
        stand_in = _stand_in(self.problem, chain.beta[None])
        for share in _ADAPTING_SHARES:
            sweeps = math.ceil(share * length)
            draws = self._run(chain, room, [stand_in], sweeps, min(sweeps, _ADAPTING_DRAWS), run)
            stand_in = _stand_in(self.problem, draws[:, :-1])
        return [stand_in]

    def _run(
        self,
        chain: Chain,
        room: Room,
        stand_ins: Sequence[StandIn],
        sweeps: int,
        kept: int,
        run: Run,
    ) -> Array:
        """Leave the means of some sweeps in the chain's sums, and return `kept` draws."""
        size = chain.beta.size
        longest = max(int(_BATCH / self.sweep_cost(size)), 1)
        if len(stand_ins) > 1:
            longest = min(longest, _TURN)
        chain.sums[:] = 0
        draws = np.empty((kept, size + 1))
        for turn, done in enumerate(range(0, sweeps, longest)):
            count = min(longest, sweeps - done)
            own = draws[done * kept // sweeps : (done + count) * kept // sweeps]
            stand_in = stand_ins[turn % len(stand_ins)]
            run.check_interrupt()
            batch = Batch(count, 1 / sweeps, own)
            sample(self.problem, self.prior, chain, room, stand_in, run.rng, batch)
        return draws

    def sweep_cost(self, size: int) -> float:
        """In operations, roughly."""
        per_row = _ROW_LOSSES + 20 * size if self.corrected else _ROW_DRAW + size * min(size, 100)
        return self.problem.y.size * per_row + 2000 * size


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
    pilot: Array | None  # flags terms whose fit is near the posterior; None to do without


def needs_pilot(basis: Basis, slab: SlabPrior) -> bool:
    """Polya-Gamma weights need none, but they overstate what rare or foreseen outcomes tell."""
    regression = basis.regression
    if regression.family.least_squares:
        return False
    return not slab.has_polya_gamma or regression.observations.total > _MOST_AUGMENTED


def sample_posterior(
    basis: Basis, prior: Prior, chains: Chains, dispersion: Array | float, run: Run
) -> Posterior:
    """Under extra variation, each row's likelihood is raised to the power 1 / `dispersion`."""
    # Each column is turned to face one way, so that swapping a factor's levels keeps the draws.
    signs = np.where(basis.regression.signature[basis.columns] < 0, -1.0, 1.0)
    problem = compress(basis.orthonormal._replace(scale=basis.orthonormal.scale * signs))
    problem = _with_centred_offset(problem)
    beta = null_start(problem, basis.columns.size)
    if chains.pilot is not None:
        columns = basis.positions(chains.pilot | basis.keep)
        if columns.size > prior.most_columns:
            columns = basis.positions(basis.keep)
        beta = maximize_among(problem, columns, _PILOT_TOLERANCE)
    problem = problem._replace(weights=problem.weights / dispersion)
    if problem.y.size * basis.columns.size < _WORTH_WORKERS:
        run = replace(run, seed=run.rng, n_jobs=1)
    states = [_start(prior, beta, run.rng) for _ in range(chains.number)]
    corrected = chains.pilot is not None
    sampler = _Sampler(
        problem, prior, chains.sweeps, corrected, [] if corrected else [_NO_STAND_IN]
    )
    for _ in range(_MOST_DOUBLINGS + 1):
        states, halves, draws = map(list, zip(*run.map(sampler, states, "Sampling"), strict=True))
        posterior = Posterior(
            np.concatenate(halves), np.concatenate(draws) * np.append(signs, 1), sampler.sweeps
        )
        cost = chains.number * sampler.sweeps * sampler.sweep_cost(beta.size)
        if posterior.converged or not chains.extend or cost > _MOST_EXTENDED:
            break
        stand_ins = _from_every_chain(problem, draws) if corrected else sampler.stand_ins
        sampler = replace(sampler, sweeps=2 * sampler.sweeps, stand_ins=stand_ins)
    return posterior

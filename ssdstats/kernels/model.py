"""The record that the penalized solver's inner steps work on."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, inlined
from ssdstats.kernels.curvature import ModelHessian, in_single_precision
from ssdstats.kernels.groups import Charges, Groups, charges_of, violations
from ssdstats.kernels.penalty import Shape
from ssdstats.kernels.references import by_reference


@by_reference
class Factor(NamedTuple):
    """The Cholesky factor of an earlier Newton system."""

    lower: Array  # and two rows of scratch; empty if the model has no matrix
    single: Array  # the same memory, in single precision
    columns: Array  # in its order
    counts: Array


# Its size; the iterations that its age has cost; those left for this model; and 1 while it may be
# in single precision.
SIZE, WASTED, LEFT, IS_SINGLE = range(4)
# The rows of `Quadratic.vectors`, which are scratch.
STEP, CHANGE, TRIAL, GRADIENT, SOLVED, KINKS, CORRECTION, REBOUND = range(8)


@by_reference
class Quadratic(NamedTuple):
    """A model of the loss around some point, with the intercept profiled out."""

    curvature: ModelHessian
    factor: Factor
    score: Array  # at `beta`
    beta: Array
    starts: Array  # as in Groups
    charges: Charges
    may_jump: Array  # groups that go to their global minimum, not just downhill
    jumped: Array  # groups that did
    vectors: Array


def new_factor(room: int, is_single: bool) -> Factor:
    lower = np.empty((room + 2, room))
    counts = np.array([0, 0, 0, is_single], np.int64)
    return Factor(lower, in_single_precision(lower), np.empty(room, np.int64), counts)


@helper
def use_double_precision(factor: Factor) -> None:
    """For good. The factor starts afresh."""
    if factor.counts[IS_SINGLE]:
        factor.counts[IS_SINGLE] = factor.counts[SIZE] = 0


def new_model(curvature: ModelHessian, factor: Factor, groups: Groups) -> Quadratic:
    size = groups.columns.size
    count = groups.factors.size
    return Quadratic(
        curvature=curvature,
        factor=factor,
        score=np.empty(size),
        beta=np.empty(size),
        starts=groups.starts,
        charges=charges_of(groups),
        may_jump=np.empty(count, np.bool_),
        jumped=np.empty(count, np.bool_),
        vectors=np.zeros((REBOUND + 1, size)),
    )


@inlined
def violation_at(model: Quadratic, shape: Shape, beta: Array, score: Array) -> float:
    """The largest departure of any group from its optimality condition."""
    return violations(shape, model.charges, beta, score, model.vectors[GRADIENT])[0]

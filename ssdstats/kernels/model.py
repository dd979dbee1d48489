"""The record that the penalized solver's inner steps work on."""

from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.curvature import ModelHessian


class Groups(NamedTuple):
    """Some groups of a problem's columns, side by side. Group 0 is the intercept."""

    columns: Array
    starts: Array  # group g has columns[starts[g]:starts[g + 1]]
    factors: Array  # a group's lam, over the path's
    signs: Array  # that a group of one column must have; 0 if either will do


class Factor(NamedTuple):
    """The Cholesky factor of an earlier Newton system."""

    lower: Array  # empty if the model has no matrix
    columns: Array  # in its order
    counts: Array  # its size; the iterations that its age has cost; and those left for this model


SIZE, WASTED, LEFT = range(3)
# The rows of `Quadratic.vectors`, which are scratch.
STEP, CHANGE, TRIAL, GRADIENT, SOLVED, KINKS, CORRECTION, REBOUND = range(8)


class Quadratic(NamedTuple):
    """A model of the loss around some point, with the intercept profiled out."""

    curvature: ModelHessian
    factor: Factor
    score: Array  # at `beta`
    beta: Array
    starts: Array  # This and the next are as in Groups.
    signs: Array
    lams: Array  # of each group
    may_jump: Array  # groups that go to their global minimum, not just downhill
    jumped: Array  # groups that did
    vectors: Array


def new_factor(room: int) -> Factor:
    return Factor(np.empty((room, room)), np.empty(room, np.int64), np.zeros(3, np.int64))


def new_model(curvature: ModelHessian, factor: Factor, groups: Groups) -> Quadratic:
    size = groups.columns.size
    count = groups.factors.size
    return Quadratic(
        curvature=curvature,
        factor=factor,
        score=np.empty(size),
        beta=np.empty(size),
        starts=groups.starts,
        signs=groups.signs,
        lams=np.empty(count),
        may_jump=np.empty(count, np.bool_),
        jumped=np.empty(count, np.bool_),
        vectors=np.zeros((REBOUND + 1, size)),
    )

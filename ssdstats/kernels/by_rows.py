"""The penalized solver's quadratic model, where a ridge part lets columns far outnumber rows.

The Hessian would then be far larger than the columns themselves, so it is held as its root: their
weighted values. A sweep keeps the rows' shifts up to date, and not the columns' scores. Anderson's
extrapolation takes the place of Newton's step.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import as_variable, helper, inlined
from ssdstats.kernels.linalg import (
    add_scaled,
    assign,
    cholesky,
    dot,
    fill,
    solve_lower,
    solve_upper,
)
from ssdstats.kernels.passes import RESIDUAL, SPARE, Problem, read_rows

MEMORY = 6  # sweeps between extrapolations


class Roots(NamedTuple):
    values: Array  # (columns, rows), with the intercept profiled out
    shift: Array  # of each row: the values times the step so far
    start_score: Array  # before any step
    history: Array  # (MEMORY + 1, columns + rows): the coefficients and the shift after each sweep
    system: Array  # (MEMORY + 1, MEMORY), scratch


# numba drops what follows `if roots is None`, so other problems never wait for this to compile.
NO_ROOTS = cast(Roots, None)


def new_roots(columns: int, rows: int) -> Roots:
    return Roots(
        values=np.empty((columns, rows)),
        shift=np.empty(rows),
        start_score=np.empty(columns),
        history=np.empty((MEMORY + 1, columns + rows)),
        system=np.empty((MEMORY + 1, MEMORY)),
    )


@helper
def form_roots(problem: Problem, columns: Array, rows: Array, roots: Roots, first: Array) -> None:
    """From the variances in `rows[SPARE]`. `first` receives the Hessian's row for the intercept.

    In Cox's model a row's expected events stand in for its variance, which overstates curvature.
    """
    if roots is None:
        return
    factor = rows[SPARE]
    for i in range(factor.size):
        variance = problem.y[i] - rows[RESIDUAL, i] if problem.censored else factor[i]
        factor[i] = math.sqrt(max(variance, 0.0) * problem.weights[i] / problem.total)
    read_rows(problem, columns, as_variable(0), factor, roots.values)
    pivot = dot(factor, factor) + 1e-300
    for j in range(columns.size):
        first[j] = dot(factor, roots.values[j])
        add_scaled(roots.values[j], -first[j] / pivot, factor)
    if problem.censored:
        fill(first, 0.0)


@helper
def start_from(roots: Roots, score: Array) -> None:
    if roots is None:
        return
    assign(roots.start_score, score)
    fill(roots.shift, 0.0)


@inlined
def curvature_between(roots: Roots, hessian: Array, i: int, j: int) -> float:
    if roots is None:
        return hessian[i, j]
    return dot(roots.values[i], roots.values[j])


@inlined
def record_move(roots: Roots, hessian: Array, score: Array, j: int, move: float) -> None:
    if roots is None:
        add_scaled(score, -move, hessian[j])
    else:
        add_scaled(roots.shift, move, roots.values[j])


@inlined
def refresh_scores(roots: Roots, score: Array, first: int, last: int) -> None:
    if roots is None:
        return
    for j in range(first, last):
        score[j] = roots.start_score[j] - dot(roots.shift, roots.values[j])


@helper
def remember(roots: Roots, beta: Array, place: int) -> None:
    assign(roots.history[place, : beta.size], beta)
    assign(roots.history[place, beta.size :], roots.shift)


@helper
def extrapolate(roots: Roots, size: int) -> None:
    """The mix of the last sweeps whose moves most nearly cancel. It overwrites the first."""
    history = roots.history
    system = roots.system
    for a in range(MEMORY):
        for b in range(a + 1):
            product = 0.0
            for j in range(size):
                product += (history[a + 1, j] - history[a, j]) * (history[b + 1, j] - history[b, j])
            system[a, b] = product
    shares = system[MEMORY]
    fill(shares, 1.0)
    cholesky(system, as_variable(MEMORY), as_variable(0))
    solve_lower(system, shares)
    solve_upper(system, shares)
    total = 0.0
    for a in range(MEMORY):
        total += shares[a]
    fill(history[0], 0.0)
    for a in range(MEMORY):
        add_scaled(history[0], shares[a] / total, history[a + 1])

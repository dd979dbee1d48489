"""The best design that construction and search can find. Effort is counted, so a seed repeats."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs import criteria
from ssdstats.designs.constructions import orthogonal_columns, supersaturated
from ssdstats.designs.fractions import orthogonal_design
from ssdstats.kernels.design_search import BAYES, UNBALANCED, VARIANCE, Walk, anneal, tabu_search

FLIP_CRITERIA = {"ues2": UNBALANCED, "var_s+": VARIANCE, "bayes_d": BAYES}
LEAST_UE_EFFICIENCY = 0.8  # for Var(s+), as in Weese, Edwards and Smucker
_WALK = 6e7  # operations, about a twentieth of a second
_MOST_WALKS = 16


def random_design(n: int, m: int, rng: np.random.Generator) -> Array:
    """Columns as balanced as possible, no two aliased; beyond those, any distinct columns."""
    if n <= 16 and 2 * m > criteria.most_balanced_columns(n):
        every = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=n - 1)][1:])
        every = rng.permutation(every)
        return every[np.argsort(np.abs(every.sum(axis=1)), kind="stable")[:m]].T
    columns: dict[bytes, Array] = {}
    while len(columns) < m:
        column = rng.permutation(np.resize([1, -1], n))
        columns[(column * column[0]).tobytes()] = column
    return np.column_stack(list(columns.values()))


def _off_diagonal(matrix: Array) -> Array:
    np.fill_diagonal(matrix, 0)
    return matrix


def _tabu(
    start: Array, cap: float, goal: float, rng: np.random.Generator
) -> tuple[Array | None, Array]:
    """One walk: the best design with no |s| above `cap` if any, and where the walk ended."""
    n, m = start.shape
    columns = np.array(start.T, float, order="C")
    outer = columns.T @ columns
    walk = Walk(
        columns,
        _off_diagonal(columns @ columns.T),
        outer,
        columns @ outer,
        np.zeros((m, n), np.int64),
    )
    best = np.empty_like(columns)
    steps = int(_WALK / (m * (n * n / 4 + 8 * n + m / 4) + 200)) + 1
    least = tabu_search(walk, float(cap), goal * math.comb(m, 2) + 1e-6, steps, rng, best)
    return (best.T.astype(int) if least < math.inf else None), columns.T


def _constructed(n: int, m: int, rng: np.random.Generator) -> list[tuple[str, Array]]:
    orthogonal = orthogonal_design(n, m, rng)
    return [orthogonal] if orthogonal else supersaturated(n, m, rng)


def best_balanced(n: int, m: int, rng: np.random.Generator) -> tuple[str, Array]:
    """Least E(s2), then least s_max."""
    bound = criteria.es2_bound(n, m)
    options = _constructed(n, m, rng)
    name, best = options[0] if options else ("search", random_design(n, m, rng))

    def offer(design: Array | None) -> bool:
        nonlocal name, best
        better = design is not None and criteria.rank(design) < criteria.rank(best)
        if design is not None and better:
            name = "search"
            best = design
        return better

    if name == "cyclic" and m == 2 * n - 2:
        return name, best
    walks = [best, random_design(n, m, rng)]
    for k in range(_MOST_WALKS):
        if criteria.es2(best) <= bound + 1e-9:
            break
        found, walks[k % 2] = _tabu(walks[k % 2], n - 1, bound, rng)
        offer(found)
    start = best
    for _ in range(5):
        es2, s_max, _ = criteria.rank(best)
        # No |s| below the root mean square can be the largest.
        if (s_max - (2 if n % 2 else 4)) ** 2 < es2 or s_max <= 2:
            break
        found, start = _tabu(start, s_max - 1, es2, rng)
        offer(found)
    return name, best


def _hadamard_rows(n: int, m: int, rng: np.random.Generator) -> Array | None:
    """Rows of a Hadamard matrix near m + 1 wide have the least UE(s2) (Jones and Majumdar)."""
    order = 4 * round((m + 1.1) / 4)
    block = orthogonal_columns(order) if order >= n else None
    for _ in range(20 if block is not None else 0):
        extra = rng.choice([-1, 1], (n, max(m - order + 1, 0)))
        design = np.hstack([rng.permutation(np.asarray(block))[:n], extra])[:, :m]
        if not criteria.has_aliases(design):
            return design
    return None


def best_by_flips(n: int, m: int, criterion: str, rng: np.random.Generator) -> tuple[str, Array]:
    """The criteria that do not ask for balance, by simulated annealing."""
    bound = criteria.ue_s2_bound(n, m)
    limit = max(bound / LEAST_UE_EFFICIENCY, 2.0)

    def spread(design: Array) -> tuple[float, ...]:
        s = criteria.inner_products(criteria.with_intercept(design))
        if criterion == "ues2":
            return float(np.mean(s**2)), np.abs(s).max()
        return max(np.mean(s**2) - limit, 0.0), float(s.mean() <= 0), float(s.var())

    cost: Callable[[Array], tuple[float, ...]] = spread
    if criterion == "bayes_d":
        cost = lambda design: (-criteria.bayes_d(design),)  # noqa: E731
    options = _constructed(n, m, rng)[:1]
    if criterion == "bayes_d" and m <= criteria.most_balanced_columns(n):
        options = [best_balanced(n, m, rng)]  # These are close to optimal here too.
    if (rows := _hadamard_rows(n, m, rng)) is not None:
        options.append(("Hadamard rows", rows))
    if (
        criterion == "ues2"
        and options
        and min(cost(design)[0] for _, design in options) <= bound + 1e-9
    ):
        return min(options, key=lambda option: cost(option[1]))
    sweeps = int(
        np.clip(_WALK / (n * m * (m + 20) * (3 if criterion == "bayes_d" else 1)), 3, 3000)
    )
    hottest = 0.5 / m if criterion == "bayes_d" else 4 * math.sqrt(m)
    for start in [
        *(design for _, design in options),
        *(random_design(n, m, rng) for _ in range(6)),
    ]:
        model = np.ascontiguousarray(criteria.with_intercept(start))
        inverse = np.linalg.inv(criteria.posterior_precision(start))
        heat = hottest * np.linspace(1, 0, sweeps) ** 2
        anneal(
            model,
            _off_diagonal(model.T @ model),
            inverse,
            FLIP_CRITERIA[criterion],
            limit,
            heat,
            rng,
        )
        options.append(("search", model[:, 1:].astype(int)))
    return min(options, key=lambda option: cost(option[1]))

"""Two-level designs by the criteria that do not ask for balance, as signs (runs, factors)."""

import math

import numpy as np

from ssdstats.arrays import Array
from ssdstats.designs import criteria
from ssdstats.designs.association import repeated_runs
from ssdstats.designs.constructions import orthogonal_columns, random_design
from ssdstats.designs.fractions import orthogonal_design
from ssdstats.designs.search import best_balanced
from ssdstats.designs.walks import WALK
from ssdstats.kernels.flips import BAYES, UNBALANCED, VARIANCE, anneal

FLIP_CRITERIA = {"ues2": UNBALANCED, "var_s+": VARIANCE, "bayes_d": BAYES}
LEAST_UE_EFFICIENCY = 0.8  # for Var(s+), as in Weese, Edwards and Smucker
_RANDOM_STARTS = 6
_FEWEST_SWEEPS, _MOST_SWEEPS = 3, 3000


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


def _starts(n: int, m: int, criterion: str, rng: np.random.Generator) -> list[tuple[str, Array]]:
    options = [own for own in [orthogonal_design(n, m, rng)] if own]
    is_close = m < n or criterion == "bayes_d"  # Balanced designs are then close to optimal too.
    if not options and is_close and m <= criteria.most_balanced_columns(n):
        name, codes = best_balanced(n, np.full(m, 2), rng)
        options.append((name, 2 * codes - 1))
    if (rows := _hadamard_rows(n, m, rng)) is not None:
        options.append(("Hadamard rows", rows))
    return options


def _annealed(start: Array, criterion: str, limit: float, rng: np.random.Generator) -> Array:
    n, m = start.shape
    sweep = n * m * (m + 20) * (3 if criterion == "bayes_d" else 1)
    sweeps = int(np.clip(WALK / sweep, _FEWEST_SWEEPS, _MOST_SWEEPS))
    hottest = 0.5 / m if criterion == "bayes_d" else 4 * math.sqrt(m)
    model = np.ascontiguousarray(criteria.with_intercept(start))
    inner = model.T @ model
    np.fill_diagonal(inner, 0)
    inverse = np.linalg.inv(criteria.posterior_precision(start))
    heat = hottest * np.linspace(1, 0, sweeps) ** 2
    anneal(model, inner, inverse, FLIP_CRITERIA[criterion], limit, heat, rng)
    return model[:, 1:].astype(int)


def best_by_flips(n: int, m: int, criterion: str, rng: np.random.Generator) -> tuple[str, Array]:
    """By construction if that meets the bound, and else by simulated annealing."""
    bound = criteria.ue_s2_bound(n, m)
    limit = max(bound / LEAST_UE_EFFICIENCY, 2.0)

    def cost(option: tuple[str, Array]) -> tuple[float, ...]:
        _, design = option
        if criterion == "bayes_d":
            return -round(criteria.bayes_d(design), 9), repeated_runs(design)
        s = criteria.inner_products(criteria.with_intercept(design))
        if criterion == "ues2":
            return float(np.mean(s**2)), repeated_runs(design), np.abs(s).max()
        return max(np.mean(s**2) - limit, 0.0), float(s.mean() <= 0), float(s.var())

    options = _starts(n, m, criterion, rng)
    if criterion == "ues2" and options and min(map(cost, options))[0] <= bound + 1e-9:
        return min(options, key=cost)
    starts = [design for _, design in options]
    starts += [random_design(n, m, rng) for _ in range(_RANDOM_STARTS)]
    options += [("search", _annealed(start, criterion, limit, rng)) for start in starts]
    return min(options, key=cost)

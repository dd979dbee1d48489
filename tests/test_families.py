"""Each family against its own definition, and the rule that nothing else tells them apart."""

import ast
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import ssdstats as ssd
from ssdstats.families.family import Spread
from ssdstats.families.table import FAMILIES
from ssdstats.numerics.columns import store_blocks
from ssdstats.numerics.regression import Terms, evaluate, information, standardize
from ssdstats.rows.observations import Observations

ROWS = 2500


def log_density(name, y, mean, trials):
    if name == "binomial":
        return stats.binom.logpmf(np.round(y * trials), trials, mean)
    return stats.poisson.logpmf(y, mean) if name == "poisson" else -((y - mean) ** 2) / 2


@pytest.mark.parametrize("name", [name for name, own in FAMILIES.items() if not own.censored])
@pytest.mark.parametrize("plain", [True, False])
def test_the_kernel_is_the_familys_likelihood(name, plain):
    rng, family = np.random.default_rng(0), FAMILIES[name]
    x = np.vstack([np.ones(ROWS), rng.normal(size=(3, ROWS)), rng.integers(3, size=(3, ROWS))])
    offset = None if plain else rng.normal(size=ROWS)
    trials = rng.integers(1, 9, ROWS) * 1.0 if family.takes_trials and not plain else None
    y = family.draw(family.mean(x[1]), rng, Spread(trials=trials))
    frequency = rng.integers(1, 4, ROWS) * 1.0
    observations = Observations(name="y", y=y, frequency=frequency, trials=trials, offset=offset)
    terms = Terms(np.arange(-1, 6), np.zeros(6, bool), np.ones(6, int), np.zeros(6, bool))
    regression = standardize(store_blocks([x], 7, ROWS)[0], terms, observations, family)

    problem, columns, beta = regression.problem, np.arange(7), rng.normal(0, 0.5, 7)
    loss, score, _, variance = evaluate(problem, columns, beta)
    link = regression.to_data_scale(beta) @ x + (0 if plain else offset)
    fitted, saturated = (
        frequency @ log_density(name, y, mean, 1 if trials is None else trials)
        for mean in (family.mean(link), y)
    )
    assert regression.deviance(loss) == approx(2 * (saturated - fitted), rel=1e-12)
    assert variance == approx(family.variance(family.mean(link)))
    if not family.least_squares:
        assert regression.log_likelihood(loss) == approx(fitted, rel=1e-12)

    pairs = [[evaluate(problem, columns, beta + h * e) for h in (1e-5, -1e-5)] for e in np.eye(7)]
    assert [(down.loss - up.loss) / 2e-5 for up, down in pairs] == approx(score, rel=1e-6)
    hessian = np.array([(down.score - up.score) / 2e-5 for up, down in pairs])
    assert information(problem, columns, variance) == approx(hessian, rel=1e-5, abs=1e-4)
    null = evaluate(problem, columns[:1], np.array([problem.null_intercept]))
    assert null.score == approx(0, abs=1e-8)


def test_the_kernel_takes_an_unknown_family_for_none_that_it_knows():
    problem = ssd.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}).frame.regression.problem
    assert np.isnan(evaluate(problem._replace(family=99), np.arange(2), np.zeros(2)).loss)


def tells_families_apart(node):
    """A family's name, code or class, anywhere but as the default of a `family` option."""
    known = {word for name in FAMILIES for word in (name, name.upper(), name.title())}
    if isinstance(node, ast.Compare):
        parts = [node.left, *node.comparators]
        named = any(ast.unparse(p).endswith(("family", "family.name", ".code")) for p in parts)
        return named and not any(ast.unparse(part) == "None" for part in parts)
    return isinstance(node, ast.Name | ast.Constant) and ast.unparse(node).strip("'") in known


def test_only_the_families_know_which_is_which():
    package = Path(ssd.__file__).parent
    offenders = []
    for path in package.rglob("*.py"):
        if path.parent.name == "families" or path == package / "kernels" / "families.py":
            continue
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        defaults = [d for node in nodes for d in getattr(node, "kw_defaults", ())]
        defaults += [node.value for node in nodes if isinstance(node, ast.AnnAssign)]
        offenders += [
            f"{path.name}:{node.lineno}"
            for node in nodes
            if tells_families_apart(node) and node not in defaults
        ]
    assert offenders == []

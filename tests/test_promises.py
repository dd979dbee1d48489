"""A quick slice of benchmarks/promises.py: a few cells of each promise, on few data sets.

Validation by resampling is slow at its defaults. test_resampling.py and test_chains.py simulate it.
"""

import pytest

from benchmarks import audit, promises
from ssdstats.workflows import selectors

CHECKS = {str(check): check for check in promises.checks()}
SLICE = {
    "infer: 100x50 independent, binomial, three strong": 25,
    "infer: 300x25 rare, unequal errors, one weak": 25,
    "bayes with fdr: 300x25 independent, poisson, many weak": 15,
    "enet: 300x25 independent, binomial, nothing": 4,
    "splitting after glm: 300x25 independent, unequal errors, one weak": 15,
    "adjusted screens: 24x22 independent, heavy tails, nothing": 200,
    "adjusted screens: 2,000x70 rare, binomial, nothing": 200,
    "glm: 300x25 independent, binomial, three strong": 100,
    "glm: 300x6 independent, negative binomial, three strong": 100,
    "glm: 300x6 independent, gaussian, three strong, 12 uneven clusters": 100,
    "glm: 300x6 independent, binomial, three strong, survey": 100,
    "glm: 300x25 independent, censored, three strong": 100,
    "glm: 300x6 independent, gaussian, three strong, gaps": 50,
    "adjusted screens: 300x25 rare, binomial, nothing, weighted clusters": 40,
    "validate on new rows: 300x6 independent, binomial, many weak": 20,
    "effect: 300x6 independent, binomial, three strong": 20,
    "stability: 300x25 independent, binomial, nothing": 8,
    "bayes: 24x22 independent, gaussian, its prior": 40,
    "bayes: 100x14 pairs, binomial, nothing": 10,
    "sequential: 100x14 pairs, gaussian, nothing": 15,
    **{
        f"{method}: {cell}": 15
        for method in ("scad", "lasso", "stepwise", "best_subset", "sequential", "dantzig")
        for cell in (
            "14x24 independent, gaussian, nothing",
            "14x24 independent, gaussian, three strong",
            "100x98 independent, gaussian, three strong",
        )
    },
}


@pytest.mark.parametrize("name", SLICE)
def test_the_promise_holds(name):
    check = CHECKS[name]
    rows = audit.measured(check, SLICE[name], audit.generator(check))
    found = audit.findings(check, rows)
    assert found and [finding for finding in found if not finding.holds] == []


def test_every_method_of_the_table_is_audited():
    audited = {check.method for check in CHECKS.values()}
    audited |= {figure.split(",")[0] for check in CHECKS.values() for figure in check.limits}
    synonyms = {"chisq", "penalized"}
    assert selectors.method_table().keys() - audited - promises.NO_PROMISE == synonyms


def test_a_broken_promise_is_found(monkeypatch):
    """BIC keeps nearly every term when the columns near the rows."""
    table = selectors.method_table()
    table["scad"] = table["scad"][0], {"tune": "bic"}
    monkeypatch.setattr(selectors, "method_table", lambda: table)
    check = CHECKS["scad: 100x98 independent, gaussian, nothing"]
    rows = audit.measured(check, 10, audit.generator(check))
    assert not any(finding.holds for finding in audit.findings(check, rows))

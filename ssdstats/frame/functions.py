"""The one table of what a formula may call, and of what to write in place of the rest."""

from collections.abc import Callable
from dataclasses import asdict
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from ssdstats.errors import SsdError, listing
from ssdstats.frame import arithmetic, factors
from ssdstats.frame.arithmetic import comparison, either, elementwise, statistic, variance
from ssdstats.frame.bases import BASES, Scale
from ssdstats.frame.scope import Scope, numbers_of, plain
from ssdstats.frame.table import nearest_name
from ssdstats.rows.cells import Values
from ssdstats.rows.quantiles import interpolated_quantiles

OFFSET = "offset"
CBIND = "cbind"
SURV = "Surv"
STRATA = "strata"
REST = "..."


class Function(NamedTuple):
    """`compute` takes a Scope, the first `required` arguments, and then the others by name.

    Such a name has "_" for R's ".". An argument called "..." takes all the unnamed ones.
    """

    compute: Callable[..., Values]
    arguments: str = "x"
    required: int = 1
    takes_labels: bool = False  # whether a column given as x is a factor as it stands


def _log(scope: Scope, x: Values, base: Values | None = None) -> Values:
    if base is None:
        return elementwise(np.log)(scope, x)
    return elementwise(lambda x, base: np.log(x) / np.log(base))(scope, x, base)


def _round(scope: Scope, x: Values, digits: Values | None = None) -> Values:
    return elementwise(arithmetic.round_as_r)(scope, *filter(None, [x, digits]))


def _scale(scope: Scope, x: Values, **options: Values) -> Values:
    settled = {name: plain(value) for name, value in options.items()}
    learnt = scope.learn(x, lambda *rows: asdict(Scale.learn(*rows, **settled)))
    return Values(Scale(**learnt).columns(numbers_of(x))[0])


def _quantile_of(*shares: float) -> Callable[..., np.ndarray]:
    return lambda numbers, counts: interpolated_quantiles(numbers, counts, np.array(shares))


_NUMERIC = {
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "expm1", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "trunc")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh")},
    "ceiling": np.ceil,
    "plogis": special.expit,
    "qlogis": special.logit,
    "pnorm": special.ndtr,
    "qnorm": special.ndtri,
    "as.logical": lambda x: x != 0,
}
_STATISTICS: dict[str, Callable[..., object]] = {
    "mean": lambda numbers, counts: np.average(numbers, weights=counts),
    "var": variance,
    "sd": lambda *rows: variance(*rows) ** 0.5,
    "median": lambda *rows: _quantile_of(0.5)(*rows)[0],
    "IQR": lambda *rows: np.ptp(_quantile_of(0.25, 0.75)(*rows)),
    "min": lambda numbers, counts: numbers.min(),
    "max": lambda numbers, counts: numbers.max(),
    "sum": np.dot,
}
LEARNT_FROM_ROWS = (*_STATISTICS, "quantile", "scale")
FUNCTIONS: dict[str, Function] = {
    "I": Function(lambda scope, x: x),
    "log": Function(_log, "x base"),
    **{name: Function(elementwise(function)) for name, function in _NUMERIC.items()},
    "round": Function(_round, "x digits"),
    "pmin": Function(arithmetic.extreme(np.minimum), REST, 0),
    "pmax": Function(arithmetic.extreme(np.maximum), REST, 0),
    "xor": Function(elementwise(np.logical_xor), "x y", 2),
    "ifelse": Function(factors.if_else, "test yes no", 3),
    "is.na": Function(arithmetic.is_na),
    "as.numeric": Function(arithmetic.as_numeric),
    "as.double": Function(arithmetic.as_numeric),
    "as.integer": Function(arithmetic.as_integer),
    "as.Date": Function(arithmetic.as_date),
    "c": Function(arithmetic.combine, REST, 0),
    "seq": Function(arithmetic.sequence, "from to by length.out", 2),
    **{name: Function(statistic(own), "x ... na.rm") for name, own in _STATISTICS.items()},
    "quantile": Function(arithmetic.quantiles, "x probs na.rm"),
    "scale": Function(_scale, "x center scale"),
    "factor": Function(factors.factor, "x levels labels ... ordered", takes_labels=True),
    "ordered": Function(factors.ordered_factor, "x levels labels", takes_labels=True),
    "as.ordered": Function(factors.ordered_factor, takes_labels=True),
    "as.factor": Function(factors.as_factor, takes_labels=True),
    "C": Function(factors.as_factor, takes_labels=True),
    "as.character": Function(factors.as_character, takes_labels=True),
    "droplevels": Function(factors.drop_levels, takes_labels=True),
    "relevel": Function(factors.relevel, "x ref", 2, takes_labels=True),
    "addNA": Function(factors.add_na, takes_labels=True),
    "interaction": Function(factors.interaction, "... drop sep", 0),
    STRATA: Function(factors.interaction, "... drop sep", 0),
    "cut": Function(factors.cut, "x breaks labels include.lowest right dig.lab ordered_result", 2),
}
OPERATORS: dict[str, Callable[..., Values]] = {
    "(": FUNCTIONS["I"].compute,
    "+": elementwise(lambda *parts: reduce(np.add, parts)),
    "-": elementwise(np.negative),
    "*": elementwise(np.multiply),
    "/": elementwise(np.divide),
    "^": elementwise(np.power),
    "%%": elementwise(np.mod),
    "%/%": elementwise(np.floor_divide),
    "%in%": arithmetic.is_in,
    ":": arithmetic.sequence,
    "==": comparison(np.equal),
    "!=": comparison(np.not_equal),
    "<": comparison(np.less),
    "<=": comparison(np.less_equal),
    ">": comparison(np.greater),
    ">=": comparison(np.greater_equal),
    "!": elementwise(np.logical_not),
    "&": either(decisive=False),
    "|": either(decisive=True),
}
_INSTEAD = {
    **dict.fromkeys(("s", "te", "lo", "pspline"), "For a smooth curve, write ns(x, 3)."),
    **dict.fromkeys(("pol", "polym"), "Write poly(x, 2) for each variable."),
    "Error": "To adjust for a group, write factor(g).",
    **dict.fromkeys(("cluster", "frailty"), "For rows that belong together, pass cluster='g'."),
    "tt": "If a hazard ratio changes with time, put that variable in strata().",
    **dict.fromkeys(("case_when", "if_else", "recode"), "Write ifelse(test, yes, no)."),
    **dict.fromkeys(("fct_relevel", "reorder"), "Write relevel(x, ref = 'b')."),
    **dict.fromkeys(("ntile", "cut2"), "Write cut(x, quantile(x), include.lowest = TRUE)."),
    **dict.fromkeys(("paste", "paste0"), "To cross factors, write interaction(a, b)."),
    "lsp": "For a linear spline, write bs(x, knots = c(4, 8), degree = 1).",
}
_KNOWN = list(dict.fromkeys([*FUNCTIONS, *BASES, OFFSET, CBIND, SURV]))


def check_known(name: str, arguments: int) -> None:
    if name == "C" and arguments > 1:
        raise SsdError("Contrasts are always against a reference; choose it with relevel(x, 'b').")
    if name in _KNOWN:
        return
    advice = _INSTEAD.get(name) or (
        f"Compute it as a column of the table first. The nearest that they know is "
        f"{nearest_name(name, _KNOWN)}(); all are {listing(sorted(_KNOWN), len(_KNOWN))}."
    )
    raise SsdError(f"Formulas do not support {name}(). {advice}")

"""A model written out in full, as assignments that R can run."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import check_count
from ssdstats.frame.bases import Power
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import Variable, quote
from ssdstats.frame.syntax import CALL, OPERATOR
from ssdstats.models.fitted import FittedModel

Piece = tuple[float, list[str]]  # a coefficient, and the factors that it multiplies


def _argument(call: Call) -> str:
    """The first, as a factor in a product."""
    tree = call.tree
    keywords = tree.keywords or ("",)
    node = tree.args[keywords.index("x") if "x" in keywords else keywords.index("")]
    return f"({node.text})" if node.kind == OPERATOR else node.text


def _expression(variable: Variable) -> str:
    is_identity = (
        isinstance(variable, Call) and variable.tree.kind == CALL and variable.function == "I"
    )
    return quote(variable)[1:] if is_identity else quote(variable)


@dataclass(frozen=True, eq=False)
class _Writer:
    model: FittedModel
    digits: int

    def _number(self, value: float) -> str:
        return f"{abs(value):.{self.digits}g}"

    def _power(self, x: str, power: Power) -> str:
        """A knot keeps all its digits, since its powers nearly cancel."""
        shifted = (
            f"{x} {'-' if power.origin > 0 else '+'} {abs(power.origin):.15g}"
            if power.origin
            else x
        )
        base = f"pmax({shifted}, 0)" if power.truncated else f"({shifted})" if power.origin else x
        return base if power.exponent == 1 else f"{base}^{power.exponent}"

    def _parts(self, t: int, v: int) -> tuple[list[list[str]], Array]:
        """What a variable brings to a term, and the matrix that converts its coefficients."""
        spec = self.model.spec
        variable = spec.formula.variables[v]
        choices = spec.choices(spec.formula.terms[t], v)
        if v in spec.bases and isinstance(variable, Call):
            powers, matrix = spec.bases[v].in_powers()
            x = _argument(variable)
            return [[], *([self._power(x, power)] for power in powers)], matrix
        x = _expression(variable)
        if v not in spec.factors:
            return [[x]], np.eye(1)
        factor = spec.factors[v]
        labels = [factor.name(code) for code in choices]
        spelt = [
            own.upper() if factor.logical else json.dumps(own, ensure_ascii=False) for own in labels
        ]
        return [[f"({x} == {own})"] for own in spelt], np.eye(len(choices))

    def _pieces(self, t: int, slopes: Array) -> Iterator[Piece]:
        parts, matrices = zip(
            *(self._parts(t, v) for v in self.model.spec.formula.terms[t]), strict=True
        )
        values = slopes.reshape([matrix.shape[1] for matrix in matrices])
        for axis, matrix in enumerate(matrices):
            values = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
        for value, factors in zip(values.ravel().tolist(), itertools.product(*parts), strict=True):
            yield value, [*own for own in factors]

    def lines(self) -> Iterator[str]:
        model = self.model
        spec = model.spec
        constant, *values = model.raw_coefficients.tolist()
        slopes = np.zeros(spec.owner.size)
        slopes[model.reported[model.places][model.first_slope :]] = values
        sums: dict[str, float] = {"": constant}
        for t in np.unique(spec.owner[slopes != 0]).tolist():
            for value, factors in self._pieces(t, slopes[spec.owner == t]):
                product = " * ".join(factors)
                sums[product] = sums.get(product, 0.0) + value
        constant = sums.pop("")
        terms = [
            f"{'-' if value < 0 else '+'} {self._number(value)} * {product}"
            for product, value in sums.items()
            if value
        ]
        terms += [f"+ {_argument(offset)}" for offset in spec.formula.offsets]
        yield f"link = ({'-' * (constant < 0)}{self._number(constant)}"
        yield from (f"    {term}" for term in terms)
        yield ")"
        yield model.family.prediction_text


def equation(model: FittedModel, digits: int) -> str:
    check_count("digits", digits, 1, 17)
    return "\n".join(_Writer(model, digits).lines()).replace("\n)\n", ")\n")

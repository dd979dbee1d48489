"""A call in a formula, such as log(x) or I(x^2). It is interpreted, never executed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, listing
from ssdstats.frame.bases import BASES, Expansion
from ssdstats.frame.functions import CBIND, FUNCTIONS, OFFSET, OPERATORS, REST, SURV, Function
from ssdstats.frame.scope import Constant, Memory, Scope, constant, numbers_of, plain
from ssdstats.frame.syntax import CALL, NAME, OPERATOR, TEXT, Node
from ssdstats.rows.cells import Values

LOGICAL = "logical"  # a kind of node, for TRUE, FALSE and NA
ColumnReader = Callable[[Scope, str, bool], Values]  # given a name, and whether it is a factor
_OWN_PLACE = {
    OFFSET: "offset() must be added to the formula by itself, with '+'",
    CBIND: "cbind() belongs on the left of '~'; join terms with +",
    SURV: "Surv() belongs on the left of '~'",
}


@dataclass(frozen=True)
class Call:
    """In its tree, every name is a column's."""

    tree: Node
    columns: tuple[str, ...] = field(compare=False)

    @property
    def label(self) -> str:
        return self.tree.text

    @property
    def function(self) -> str:
        return str(self.tree.value) if self.tree.kind == CALL else ""

    @property
    def argument_labels(self) -> list[str]:
        return [str(node.value) if node.kind == NAME else node.text for node in self.tree.args]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except SsdError:
            raise
        except ValueError as error:
            columns = f" (columns: {listing(self.columns)})" * bool(self.columns)
            raise SsdError(f"Cannot compute {self.label}: {error}{columns}.") from None
        except TypeError, IndexError, OverflowError:
            raise SsdError(f"Cannot compute {self.label}: check its arguments.") from None

    def evaluate(self, scope: Scope, read: ColumnReader) -> Values:
        """The call's values. For a basis such as poly(x, 2), those of x; see `learn_basis`."""
        interpreter = _Interpreter(scope, read)
        with self._explaining():
            if self.function not in BASES:
                return interpreter.column(self.tree)
            names = ("x", *BASES[self.function].arguments)
            (x,), options = _bind(self.tree, names, required=1)
            if any(node.kind == NAME for node in options.values()):
                raise ValueError(f"it takes one column; write {self.function}() for each")
            numbers = numbers_of(interpreter.column(x))
            if scope.training:  # What the options ask of the rows is not needed again.
                apart = _Interpreter(replace(scope, memory=Memory()), read)
                settled = {name: plain(apart.value(node)) for name, node in options.items()}
                scope.memory.basis_options = settled
            return Values(numbers)

    def arguments(self, scope: Scope, read: ColumnReader, count: int) -> list[Array]:
        """For a call that only marks a role, as offset() does: the numbers that it is given."""
        if len(self.tree.args) != count:
            raise SsdError(f"{self.label} must have {count} argument(s).")
        with self._explaining():
            return [numbers_of(_Interpreter(scope, read).column(node)) for node in self.tree.args]

    def time_and_status(self, scope: Scope, read: ColumnReader) -> tuple[Array, Values]:
        """Of Surv(). Without a status, every time is an event's."""
        if len(self.tree.args) > 2:
            raise SsdError(
                f"{self.label}: only right-censored times can be fitted, as Surv(time, event). "
                "For late entry, model rates with family='poisson' and offset(log(time))."
            )
        interpreter = _Interpreter(scope, read)
        with self._explaining():
            (time,), status = _bind(self.tree, ("time", "event"), required=1)
            times = interpreter.column(time)
            if times.dated:
                raise ValueError("it needs a length of time, such as end - start, not a date")
            events = Values(np.ones(times.numbers.size))
            return numbers_of(times), interpreter.column(status["event"]) if status else events

    def learn_basis(self, numbers: Array, frequency: Array, memory: Memory) -> Expansion:
        with self._explaining():
            return BASES[self.function].learn(numbers, frequency, **memory.basis_options)


def _bind(call: Node, names: tuple[str, ...], required: int) -> tuple[list[Node], dict[str, Node]]:
    """Match arguments as R does: by name or its beginning, and then the others in order."""
    shown = ", ".join(name for name in names if name != REST or not required)
    usage = ValueError(f"write {call.value}({shown})")
    bound: dict[str, Node] = {}
    unnamed = []
    for keyword, node in zip(call.keywords, call.args, strict=True):
        if not keyword:
            unnamed.append(node)
            continue
        matches = [keyword] if keyword in names else [n for n in names if n.startswith(keyword)]
        if len(matches) != 1 or matches[0] in bound:
            raise usage
        bound[matches[0]] = node
    before_rest = names[: names.index(REST)] if REST in names else names
    free = [name for name in before_rest if name not in bound]
    bound |= dict(zip(free, unnamed, strict=False))
    rest = unnamed[len(free) :]
    if (rest and required) or not bound.keys() >= set(names[:required]):
        raise usage
    leading = [bound.pop(name) for name in names[:required]]
    return [*leading, *rest], {name.replace(".", "_"): node for name, node in bound.items()}


@dataclass(frozen=True)
class _Interpreter:
    scope: Scope
    read: ColumnReader

    def column(self, node: Node) -> Values:
        values = self.value(node)
        if isinstance(values, Constant):
            raise SsdError(f"{self.scope.label} uses no column, or only a summary of one.")
        if np.isinf(values.numbers).any():
            raise ValueError(self.scope.first_infinity or "it gives inf")
        return values

    def value(self, node: Node, as_factor: bool = False) -> Values:
        if node.kind == NAME:
            return self.read(self.scope, str(node.value), as_factor)
        if node.kind == OPERATOR:
            return OPERATORS[str(node.value)](self.scope, *map(self.value, node.args))
        if node.kind == CALL:
            return self._call(node)
        if node.kind == TEXT:
            return constant(str(node.value))
        return replace(constant(float(node.value)), logical=node.kind == LOGICAL)

    def _call(self, node: Node) -> Values:
        name = str(node.value)
        if name not in FUNCTIONS:
            raise ValueError(_OWN_PLACE.get(name, f"{name}() must be the outermost call of a term"))
        function = FUNCTIONS[name]
        leading, options = _bind(node, tuple(function.arguments.split()), function.required)
        operands = (
            self._branches(*leading) if name == "ifelse" else self._operands(function, leading)
        )
        settled = {option: self.value(own) for option, own in options.items()}
        return function.compute(self.scope, *operands, **settled)

    def _operands(self, function: Function, nodes: list[Node]) -> list[Values]:
        return [self.value(node, function.takes_labels and not k) for k, node in enumerate(nodes)]

    def _branches(self, test: Node, yes: Node, no: Node) -> list[Values]:
        """A branch may fail in the rows that do not take it, as in ifelse(x > 0, log(x), 0)."""
        scope = self.scope
        operands = [self.value(test)]
        truth = numbers_of(operands[0])
        outer = scope.matters
        for branch, taken in ((yes, np.abs(truth) > 0), (no, truth == 0)):
            scope.matters = outer & taken
            operands.append(self.value(branch))
        scope.matters = outer
        return operands

"""R's syntax for expressions, by precedence climbing. Text in, a tree out; nothing is evaluated."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ssdstats.errors import SsdError

NAME_PATTERN = r"(?:[^\W\d]|\.(?=[^\W\d]|\.))[\w.]*"
NAME, NUMBER, TEXT, DOT, CALL, OPERATOR = "name", "number", "text", "dot", "call", "operator"
_TOKEN = re.compile(
    r"`(?P<quoted>(?:[^`\\]|\\.)*)`|(?P<text>\"(?:[^\"\\]|\\.)*\"|'(?:[^'\\]|\\.)*')"
    rf"|(?:\w+:::?|np\.)?(?P<call>{NAME_PATTERN})\s*\(|(?P<keyword>{NAME_PATTERN})\s*=(?!=)"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)L?(?![\w.])"
    rf"|(?P<name>{NAME_PATTERN}|\d[\w.]*)|(?P<symbol>%[^%\s]*%|\*\*|&&|\|\||[<>=!]=|\S)",
    re.DOTALL,
)
_SYNONYMS = {"**": "^", "&&": "&", "||": "|"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# From the loosest to the tightest, as in R.
_TILDE, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _PERCENT, _COLON, _SIGN, _POWER = range(11)
_PREFIXES = {"-": _SIGN, "+": _SIGN, "!": _NOT}
_INFIXES = {
    "~": _TILDE,
    "|": _OR,
    "&": _AND,
    **dict.fromkeys(_COMPARISONS, _COMPARE),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/", _PRODUCT),
    **dict.fromkeys(("%in%", "%%", "%/%"), _PERCENT),
    ":": _COLON,
    "^": _POWER,
}
_ADVICE = {
    "$": "Write a column's name alone; it is looked up in the table.",
    "[": "Name the columns themselves, and write a list of values as c(1, 2).",
    "=": "To compare, write ==.",
}
_USUAL_ADVICE = "Join terms with +, and put a name with spaces or symbols in backticks."
_DEEPEST = 100


@dataclass(frozen=True)
class Node:
    """A sum is one node, with a unary "-" on each part that it subtracts. Brackets are "("."""

    kind: str
    value: str | float
    args: tuple[Node, ...] = ()
    keywords: tuple[str, ...] = ()  # for each argument of a call; empty if it has none
    text: str = field(default="", compare=False)  # as written

    def is_operator(self, symbol: str) -> bool:
        return self.kind == OPERATOR and self.value == symbol

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()


class _Token(NamedTuple):
    kind: str
    value: str
    start: int
    end: int


def read_expression(text: str) -> Node:
    parser = _Parser(text)
    tree = parser.expression(_TILDE, depth=0)
    if parser.next.kind != "end":
        parser.fail()
    return tree


def has_one_tilde(text: str) -> bool:
    return sum(token["symbol"] == "~" for token in _TOKEN.finditer(text)) == 1


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = _TOKEN.finditer(text)
        self.next = _Token("start", "", 0, 0)
        self.advance()

    def advance(self) -> _Token:
        taken = self.next
        self.end = taken.end
        if match := next(self.matches, None):
            kind = str(match.lastgroup)
            value = _SYNONYMS.get(match[kind], match[kind]) if kind == "symbol" else match[kind]
            self.next = _Token(kind, value, *match.span())
        else:
            self.next = _Token("end", "", len(self.text), len(self.text))
        return taken

    @property
    def symbol(self) -> str:
        return self.next.value if self.next.kind == "symbol" else ""

    def fail(self) -> NoReturn:
        rest = self.text[self.next.start :][:30]
        where = f"at {rest!r}" if rest else "at its end"
        advice = _ADVICE.get("=" if self.next.kind == "keyword" else self.symbol, _USUAL_ADVICE)
        raise SsdError(f"Cannot read the formula {where}. {advice}")

    def node(self, symbol: str, start: int, *args: Node) -> Node:
        return Node(OPERATOR, symbol, args, text=self.text[start : self.end])

    def expression(self, loosest: int, depth: int) -> Node:
        """Up to an operator that binds more loosely than this."""
        start = self.next.start
        left = self.operand(depth + 1)
        while (level := _INFIXES.get(self.symbol, -1)) >= loosest:
            depth += 1
            if level == _SUM:
                left = self.sum(left, start, depth)
                continue
            symbol = self.advance().value
            right = self.expression(_SIGN if level == _POWER else level + 1, depth)
            left = self.node(symbol, start, left, right)
            if level == _COMPARE and self.symbol in _COMPARISONS:
                raise SsdError(f"Join comparisons with &, as in {left.text} & ...")
        return left

    def sum(self, first: Node, start: int, depth: int) -> Node:
        parts = [first]
        while self.symbol in ("+", "-"):
            sign = self.advance()
            part = self.expression(_SUM + 1, depth)
            parts.append(part if sign.value == "+" else self.node("-", sign.start, part))
        return self.node("+", start, *parts)

    def operand(self, depth: int) -> Node:
        if depth > _DEEPEST:
            raise SsdError("The formula nests its terms too deeply.")
        symbol = self.symbol
        if self.next.kind in ("keyword", "end") or symbol not in ("", "(", ".", *_PREFIXES):
            self.fail()
        token = self.advance()
        written = self.text[token.start : token.end]
        if symbol in _PREFIXES:
            return self.node(symbol, token.start, self.expression(_PREFIXES[symbol], depth))
        if symbol == "(":
            inner = self.expression(_OR, depth)
            self.close(token)
            return self.node("(", token.start, inner)
        if symbol == ".":
            return Node(DOT, ".", text=written)
        if token.kind == CALL:
            return self.call(token, depth)
        if token.kind == NUMBER:
            return Node(NUMBER, float(token.value), text=written)
        if token.kind == TEXT:
            return Node(TEXT, re.sub(r"\\([\"'\\])", r"\1", token.value[1:-1]), text=written)
        return Node(NAME, token.value, text=written)

    def call(self, opening: _Token, depth: int) -> Node:
        args, keywords = [], []
        while self.symbol != ")" and self.next.kind != "end":
            keywords.append(self.advance().value if self.next.kind == "keyword" else "")
            args.append(self.expression(_OR, depth))
            if self.symbol != ",":
                break
            self.advance()
        self.close(opening)
        written = self.text[opening.start : self.end]
        return Node(CALL, opening.value, tuple(args), tuple(keywords), written)

    def close(self, opening: _Token) -> None:
        if self.next.kind == "end":
            opened = self.text[opening.start :][:30]
            raise SsdError(f"The formula does not close the bracket of {opened!r}.")
        if self.symbol != ")":
            self.fail()
        self.advance()

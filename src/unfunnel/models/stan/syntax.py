"""Statements and expressions of a Stan program that the compiler has accepted, as pieces of its text."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_CONTROL = re.compile(r"(?:for|while|if|profile)\s*\(|else\b")
#: What stands before the brace of a function, and nothing before braces alone.
_DEFINITION = re.compile(r"([^;{=~]*\)\s*)?(?=\{)")
#: An array that begins a statement, as in `{1, 2} ~ poisson(rate)`.
_ARRAY = re.compile(r"\{[\s{]*[^\s{};][^;}]*\}")
_NAME = re.compile(r"(?<![\w.])[A-Za-z]\w*\b(?!\s*\()")
_CALL = re.compile(r"(?<![\w.])([A-Za-z]\w*)\s*\(")
_ASSIGNMENT = re.compile(r"(?:\.?[*/]|[-+]|(?<![<>=!]))=(?!=)")
#: A sign between two operands, and not the one in `1e-3`.
_SIGN = r"(?<=[\w)\]}'.])(?<!\d[eE])(?<!\d\.[eE])\s*[-+]"


class Statement(NamedTuple):
    """A simple statement without its semicolon, or the heading of a compound one, such as `for (n in 1:N)`.

    A function's heading is its signature, and that of braces alone is empty.
    An `else` is a statement of its own, after its `if`.
    """

    text: str
    body: tuple["Statement", ...] | None = None

    def __str__(self) -> str:
        return f"{self.text};" if self.body is None else f"{self.text} {{{written(self.body)}}}"


class Call(NamedTuple):
    name: str
    arguments: list[str]


def statements(text: str) -> tuple[Statement, ...]:
    """`text` is the inside of a block, without comments."""
    found: list[Statement] = []
    while text := text.lstrip():
        more, text = _first(text)
        found += more
    return tuple(found)


def _first(text: str) -> tuple[list[Statement], str]:
    """The first statement, with its `else` if it has one, and the text that follows."""
    if control := _CONTROL.match(text):
        end = control.end() if control[0] == "else" else closing(text, control.end() - 1) + 1
    elif (definition := _DEFINITION.match(text)) and not _ARRAY.match(text):
        end = definition.end()
    else:
        end = text.index(";")
        return [Statement(text[:end].strip())], text[end + 1 :]
    heading, text = text[:end], text[end:].lstrip()
    if text[0] == "{":
        end = closing(text, 0)
        body, text = list(statements(text[1:end])), text[end + 1 :]
    else:
        body, text = _first(text)
    found = [Statement(heading, tuple(body))]
    if heading.startswith("if") and re.match(r"\s*else\b", text):
        otherwise, text = _first(text.lstrip())
        found += otherwise
    return found, text


def written(body: Iterable[Statement]) -> str:
    return "\n".join(map(str, body))


def simple(body: Iterable[Statement], within: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Every simple statement, with the headings that it stands under."""
    for text, inner in body:
        if inner is None:
            yield text, within
        else:
            yield from simple(inner, (*within, text))


def replaced(body: Iterable[Statement], replace: Callable[[str], str]) -> tuple[Statement, ...]:
    """The same statements, with `replace` applied to each simple one."""
    return tuple(
        Statement(replace(text)) if inner is None else Statement(text, replaced(inner, replace))
        for text, inner in body
    )


def closing(text: str, place: int) -> int:
    """Where the bracket that opens at this place closes."""
    depth = 0
    for bracket in re.compile(r"[][(){}]").finditer(text, place):
        depth += 1 if bracket[0] in "([{" else -1
        if not depth:
            return bracket.start()
    return len(text)


def outermost(text: str) -> str:
    """The text with a filler for all that lies inside brackets."""
    while inner := re.search(r"[(\[{](?!#*[)\]}])", text):
        end = closing(text, inner.start())
        text = text[: inner.end()] + "#" * (end - inner.end()) + text[end:]
        if end == len(text):
            break
    return text


def split(text: str, separator: str) -> list[tuple[str, str]]:
    """The pieces between the matches of a pattern that lie outside brackets, each after its separator."""
    pieces, start, before = [], 0, ""
    for found in re.finditer(separator, outermost(text)):
        pieces.append((before, text[start : found.start()].strip()))
        start, before = found.end(), found[0].strip()
    return [*pieces, (before, text[start:].strip())]


def terms(expression: str) -> list[tuple[str, str]]:
    """The terms of a sum with their signs. An expression whose last operation is another is one term."""
    expression = unwrapped(expression)
    if re.search(r"[?<>=|&]", outermost(expression)):
        return [("+", f"({expression})")]
    pieces = split(expression if expression[0] not in "+-" else f"0 {expression}", _SIGN)
    return [(sign or "+", term) for sign, term in pieces[expression[0] in "+-" :]]


def unwrapped(expression: str) -> str:
    """Without the parentheses that enclose all of it."""
    expression = expression.strip()
    while expression.startswith("(") and closing(expression, 0) == len(expression) - 1:
        expression = expression[1:-1].strip()
    return expression


def calls(text: str) -> Iterator[Call]:
    """Every call in the text, the outer ones first."""
    for found in _CALL.finditer(text):
        inside = text[found.end() : closing(text, found.end() - 1)]
        yield Call(found[1], [piece for _, piece in split(inside, r",|(?<!\|)\|(?!\|)") if piece])


def as_call(expression: str) -> Call | None:
    """The call that the whole expression is, if it is one."""
    is_call = re.fullmatch(r"\w+\s*\(#*\)", outermost(expression.strip()))
    return next(calls(expression), None) if is_call else None


def names(text: str) -> set[str]:
    """The words that can be variables."""
    return set(_NAME.findall(re.sub(r'"[^"]*"', "", text)))


def assignment(statement: str) -> tuple[str, str, str] | None:
    """What stands on the left, the operator, and the value. A declaration's type counts as the left."""
    bare = re.sub(
        r"<\s*(lower|upper|offset|multiplier)\s*=[^>]*>",
        lambda bounds: "#" * len(bounds[0]),
        outermost(statement),
    )
    if not (found := _ASSIGNMENT.search(bare)):
        return None
    return statement[: found.start()].strip(), found[0], statement[found.end() :].strip()


class Tilde(NamedTuple):
    """`outcome ~ distribution(arguments)`, and the `T[...]` that follows, if any."""

    outcome: str
    distribution: str
    arguments: list[str]
    truncation: str


def as_tilde(statement: str) -> Tilde | None:
    sides = split(statement, "~")
    if len(sides) != 2:
        return None
    (_, outcome), (_, law) = sides
    return Tilde(outcome, *next(calls(law)), law[closing(law, law.index("(")) + 1 :].strip())

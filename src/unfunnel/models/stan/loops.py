"""Loops over rows, written as vector expressions. stanli unrolls a loop as it loads, in time and memory
that grow with every operation of every row."""

import re
from collections.abc import Iterable, Mapping

from unfunnel.models.stan.source import Declaration, Program, declared_in
from unfunnel.models.stan.syntax import (
    Statement,
    as_call,
    assignment,
    names,
    split,
    statements,
    terms,
    unwrapped,
    written,
)

Scope = Mapping[str, Declaration]

_LOOP = re.compile(r"for\s*\(\s*(\w+)\s+in\s+1\s*:\s*(\w+)\s*\)")
_ENTRY = re.compile(r"(\w+)\s*\[\s*(\w+)\s*(?:\[\s*(\w+)\s*\]\s*)?\]")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ELEMENTWISE = frozenset({"exp", "log", "log1p", "sqrt", "square", "inv", "inv_logit", "log1p_exp"})
PRODUCT = r"\.?[*/]"


class Irregular(Exception):
    """The code does not have the form that a rewrite needs."""


def without_row_loops(program: Program) -> Program:
    """The same density, with `v[n] += a[J[n]] * z[n]` for each `n` of the model block done at once."""
    body = statements(program.blocks.get("model", ""))
    rewritten = _rewritten(body, program.globals())
    return program if rewritten == body else program.with_blocks({"model": written(rewritten)})


def is_scalar(expression: str, scope: Scope) -> bool:
    """Whether it is a number, a scalar variable, or one entry of a vector."""
    if entry := re.fullmatch(r"(\w+)\s*\[\s*\d+\s*\]", expression):
        return is_column(entry[1], scope)
    return bool(_NUMBER.fullmatch(expression)) or (expression in scope and not scope[expression].sizes)


def is_column(name: str, scope: Scope, kinds: Iterable[str] = ("vector", "real", "ordered")) -> bool:
    """Whether it is a vector, or an array of scalars with one axis."""
    return name in scope and scope[name].type in kinds and len(scope[name].sizes) == 1


def _rewritten(body: Iterable[Statement], scope: Scope) -> tuple[Statement, ...]:
    scope, found = dict(scope), []
    for statement in body:
        if statement.body is None:
            scope |= {each.name: each for each in declared_in(statement.text)}
        else:
            try:
                statement = _at_once(statement, scope)
            except Irregular:
                statement = statement._replace(body=_rewritten(statement.body or (), scope))
        found.append(statement)
    return tuple(found)


def _at_once(loop: Statement, scope: Scope) -> Statement:
    heading = _LOOP.fullmatch(loop.text)
    if not (heading and loop.body and len(loop.body) == 1 and loop.body[0].body is None):
        raise Irregular
    index, length = heading.groups()
    # A local integer may have changed since it gave a size.
    if length not in scope or scope[length].type != "int" or scope[length].is_local:
        raise Irregular

    def has_every_row(name: str, *kinds: str) -> bool:
        return is_column(name, scope, kinds) and scope[name].sizes == (length,)

    def lifted(expression: str) -> str:
        """The vector of the expression's values, or the scalar itself if it is the same in every row."""
        if is_scalar(expression := unwrapped(expression), scope):
            return expression
        if len(summed := terms(expression)) > 1 or expression[0] == "-":
            return f"({' '.join(f'{sign} {lifted(term)}' for sign, term in summed).removeprefix('+')})"
        if len(factors := split(expression, PRODUCT)) > 1:
            text, varies = lifted(factors[0][1]), index in names(factors[0][1])
            for operator, factor in factors[1:]:
                also = index in names(factor)
                text += f" {'.' * (also and (varies or '/' in operator))}{operator[-1]} {lifted(factor)}"
                varies |= also
            return f"({text})"
        if (call := as_call(expression)) and call.name in _ELEMENTWISE and len(call.arguments) == 1:
            return f"{call.name}({lifted(call.arguments[0])})"
        name, first, second = entry.groups() if (entry := _ENTRY.fullmatch(expression)) else ("", "", "")
        if (first, second) == (index, None) and has_every_row(name, "vector", "real"):
            column = name
        elif second == index and has_every_row(first, "int") and is_column(name, scope):
            column = f"{name}[{first}]"
        else:
            raise Irregular
        return f"to_vector({column})" if scope[name].type == "real" else column

    left, operator, value = assignment(loop.body[0].text) or ("", "", "")
    target = left.partition("[")[0].strip()
    is_regular = operator in ("=", "+=", "-=") and has_every_row(target, "vector") and lifted(left) == target
    if not is_regular or index not in names(value) or target in names(value) or "[" in _ENTRY.sub("", left):
        raise Irregular
    return Statement(f"{target} {operator} {lifted(value)}")

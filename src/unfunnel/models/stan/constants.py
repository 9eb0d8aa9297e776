"""What a marginal likelihood needs of a Stan program: the constants that it drops, and its priors."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from unfunnel.models.stan.source import Program, blanked

_DISCRETE = re.compile(
    r"bernoulli|binomial|beta_binomial|beta_neg_binomial|categorical|dirichlet_multinomial|discrete_range"
    r"|hypergeometric|multinomial|neg_binomial|ordered_|poisson|yule_simon"
)
_UNNORMALISED = re.compile(r"_lup([dm])f\b")
_CONTROL = re.compile(r"\s*(?:else\b|(?:for|while|if)\s*(\())")
_DISTRIBUTION = re.compile(r"~\s*(\w+)\s*(\()")
_DENSITY_BLOCKS = ("functions", "transformed parameters", "model")


class _Tilde(NamedTuple):
    """A statement `outcome ~ distribution(arguments)`, and where it lies, its semicolon included."""

    start: int
    end: int
    outcome: str
    distribution: str
    arguments: str
    is_truncated: bool


def with_constants(program: Program) -> str | None:
    """A program with the same density but for its constants, which it keeps. None if none is dropped."""
    functions = program.blocks.get("functions", "")
    texts = {name: _rewritten(text, functions) for name, text in program.blocks.items()}
    if all(texts.get(name) == program.blocks.get(name) for name in _DENSITY_BLOCKS):
        return None
    names = ("functions", "parameters", "transformed parameters", "model")
    return program.cut_down({name: texts.get(name, "") for name in names})


def without_priors(program: Program) -> list[str]:
    """The parameters that no distribution is stated for, directly or through a variable made from them."""
    text = blanked(" ; ".join(program.blocks.get(name, "") for name in _DENSITY_BLOCKS[1:]))
    outcomes = [tilde.outcome for tilde in _tildes(text)]
    outcomes += re.findall(r"_lu?p[dm]f\s*\(([^|;]*)", text) + re.findall(r"\w_lp\s*\(([^;]*)", text)
    stated = set(re.findall(r"\w+", " ".join(outcomes)))
    # A term written out by hand may be any parameter's prior.
    terms = [term for term in re.findall(r"\btarget\s*\+=([^;]*)", text) if "|" not in term]
    stated.update(re.findall(r"\w+", " ".join(terms)))
    for name, value in reversed(re.findall(r"(\w+)\s*(?:\[[^;=]*\])?\s*=(?!=)([^;]*)", text)):
        if name in stated:
            stated.update(re.findall(r"\w+", value))
    return [each.name for each in program.declarations.get("parameters", []) if each.name not in stated]


def _rewritten(text: str, functions: str) -> str:
    text = _UNNORMALISED.sub(r"_lp\1f", text)
    for start, end, outcome, distribution, arguments, is_truncated in reversed(list(_tildes(text))):
        own = re.search(rf"\b{distribution}_lp([dm])f\s*\(", functions)
        kind = own[1] if own else "m" if _DISCRETE.match(distribution) else "d"
        call = f"({outcome} | {arguments})" if arguments.strip() else f"({outcome})"
        statement = f"target += {distribution}_lp{kind}f{call}"
        # Only `~` can truncate, and its truncation drops nothing. So it stays, and gets its constant back.
        if is_truncated:
            statement = f"{text[start:end]} {statement} - {distribution}_lup{kind}f{call}"
        text = f"{text[:start]} {{ {statement}; }}{text[end:]}"
    return text


def _tildes(text: str) -> Iterator[_Tilde]:
    bare = blanked(text)
    for found in _DISTRIBUTION.finditer(bare):
        start, closing = _statement_start(bare, found.start()), _closing(bare, found.start(2))
        end = bare.index(";", closing) + 1
        outcome, arguments = text[start : found.start()], text[found.end() : closing]
        yield _Tilde(start, end, outcome, found[1], arguments, bool(bare[closing + 1 : end - 1].strip()))


def _statement_start(text: str, place: int) -> int:
    """Where the simple statement that holds this place begins, after any `for`, `if` or `else`."""
    depth = 0
    while place and (depth or text[place - 1] not in ";{}"):
        place -= 1
        depth += (text[place] in ")]") - (text[place] in "([")
    while control := _CONTROL.match(text, place):
        place = _closing(text, control.start(1)) + 1 if control[1] else control.end()
    return place


def _closing(text: str, place: int) -> int:
    """Where the parenthesis that opens at this place closes."""
    depth = 1
    while depth:
        place += 1
        depth += (text[place] == "(") - (text[place] == ")")
    return place

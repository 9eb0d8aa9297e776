"""The declarations of a Stan program, read from its text once the compiler has accepted it.

The C interface lists only output entries. It says nothing of data, integers or empty variables.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from unfunnel.errors import InputError
from unfunnel.models.stan.syntax import statements

DENSITY_BLOCKS = ("parameters", "transformed parameters", "model")
OUTPUT_BLOCKS = ("parameters", "transformed parameters", "generated quantities")

_NOISE = re.compile(r'"[^"]*"|//[^\n]*|/\*.*?\*/|#include\s+("[^"]*"|<[^>]*>|\S+)', re.DOTALL)
#: Within a string, what would look like syntax is held as a character of Unicode's private range.
_HIDDEN = {ord(mark): 0xE000 + ord(mark) for mark in "[](){};~=,|"}
_SHOWN = {hidden: mark for mark, hidden in _HIDDEN.items()}
_TOKEN = re.compile(r"[\w.]+|\S")
_OPENING, _CLOSING = frozenset("([{"), frozenset(")]}")
_SQUARE = frozenset({"cov_matrix", "corr_matrix", "cholesky_factor_corr", "cholesky_factor_cov"})
_TYPES = _SQUARE | {
    *("int", "real", "vector", "row_vector", "matrix", "ordered", "positive_ordered", "simplex"),
    *("unit_vector", "sum_to_zero_vector", "sum_to_zero_matrix"),
    *("row_stochastic_matrix", "column_stochastic_matrix"),
    *("complex", "complex_vector", "complex_row_vector", "complex_matrix", "tuple"),
}


class Source(NamedTuple):
    """A program as the user wrote it, and the folder that its includes lie in."""

    code: str
    folder: Path


class Declaration(NamedTuple):
    """A variable at the top level of a block. `sizes` has an expression for each axis, as do `bounds`."""

    name: str
    type: str
    sizes: tuple[str, ...]
    bounds: tuple[str, str] = ("", "")
    #: Whether it has an offset or a multiplier.
    rescaled: bool = False
    is_local: bool = False

    @property
    def plain_type(self) -> str:
        """The type that holds the same values, with no constraint."""
        if self.type in ("int", "real", "row_vector"):
            return self.type
        return "matrix" if "matrix" in self.type or "cholesky" in self.type else "vector"

    def unconstrained(self, name: str) -> str:
        """The declaration of a variable of that type and of these sizes."""
        axes = len(self.sizes) - {"int": 0, "real": 0, "matrix": 2}.get(self.plain_type, 1)
        outer, own = (
            f"[{','.join(sizes)}]" if sizes else "" for sizes in (self.sizes[:axes], self.sizes[axes:])
        )
        return f"{outer and 'array' + outer} {self.plain_type}{own} {name}"


class Program(NamedTuple):
    """Each block's text without comments, and its declarations, by the block's name."""

    blocks: dict[str, str]
    declarations: dict[str, list[Declaration]]

    @property
    def is_random(self) -> bool:
        """Whether transformed data draws random numbers. Stan makes every such function end in `_rng`."""
        return bool(re.search(r"_rng\s*\(", self.blocks.get("transformed data", "")))

    def globals(self) -> dict[str, Declaration]:
        """The variables that the model block can see."""
        blocks = ("data", "transformed data", *OUTPUT_BLOCKS[:2])
        return {each.name: each for block in blocks for each in self.declarations.get(block, [])}

    def density_text(self) -> str:
        """All the code that a gradient can run."""
        return " ".join(self.blocks.get(name, "") for name in ("functions", *DENSITY_BLOCKS))

    def __str__(self) -> str:
        return self.cut_down(self.only((*DENSITY_BLOCKS, OUTPUT_BLOCKS[-1])))

    def only(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.blocks.get(name, "") for name in names}

    def with_blocks(self, blocks: Mapping[str, str]) -> "Program":
        """With other code in these blocks, which must declare the same variables."""
        return self._replace(blocks=self.blocks | dict(blocks))

    def cut_down(self, outputs: Mapping[str, str]) -> str:
        """A program with this one's functions and data, and these blocks in place of the rest."""
        kept = {name: self.blocks.get(name, "") for name in ("functions", "data", "transformed data")}
        return "".join(f"{name} {{{text}}}" for name, text in {**kept, **outputs}.items()).translate(_SHOWN)

    def parameters_up_to(self, name: str) -> str:
        """The `parameters` block as far as the statement that declares `name`."""
        text = self.blocks["parameters"]
        return text[: text.index(";", next(re.finditer(rf"\b{name}\s*[,;]", text)).start()) + 1]


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from error


def read_program(code: str, folder: Path) -> Program:
    """`folder` is where included files lie."""
    blocks = dict(_blocks(_expand(code, folder)))
    declarations = {
        name: [
            found._replace(is_local=False) for each in statements(text) for found in declared_in(each.text)
        ]
        for name, text in blocks.items()
        if name not in ("functions", "model")
    }
    return Program(blocks, declarations)


def declared_in(statement: str) -> list[Declaration]:
    """The variables that a simple statement declares, taken to be local."""
    tokens = _TOKEN.findall(statement)
    return list(_declared(tokens)) if tokens and (tokens[0] == "array" or tokens[0] in _TYPES) else []


def blanked(code: str) -> str:
    """The code with spaces for its comments, strings and includes, and all else where it was."""
    return _NOISE.sub(lambda noise: re.sub(".", " ", noise[0]), code)


def _expand(code: str, folder: Path) -> str:
    """The code with its includes written out, its comments gone, and its strings' punctuation hidden."""

    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return _expand(read_text(folder / match[1].strip('"<>'), "included file"), folder)
        return match[0].translate(_HIDDEN) if match[0].startswith('"') else " "

    return _NOISE.sub(replace, code)


def _blocks(code: str) -> Iterator[tuple[str, str]]:
    depth = heading = body = 0
    for brace in re.finditer("[{}]", code):
        depth += 1 if brace[0] == "{" else -1
        if brace[0] == "{" and depth == 1:
            body = brace.end()
        elif depth == 0:
            yield " ".join(code[heading : body - 1].split()), code[body : brace.start()]
            heading = brace.end()


def _outside_brackets(tokens: list[str]) -> Iterator[tuple[int, str]]:
    """The tokens after which no bracket is open, with their places."""
    depth = 0
    for place, token in enumerate(tokens):
        depth += (token in _OPENING) - (token in _CLOSING)
        if depth == 0:
            yield place, token


def _split(tokens: list[str], separator: str) -> Iterator[list[str]]:
    start = 0
    for place, token in _outside_brackets(tokens):
        if token == separator:
            yield tokens[start:place]
            start = place + 1
    yield tokens[start:]


def _take(tokens: list[str], opening: str, closing: str) -> tuple[list[str], list[str]]:
    """What a leading pair of brackets holds, if there is one, and what follows."""
    if tokens[0] != opening:
        return [], tokens
    end = next(place for place, token in _outside_brackets(tokens) if token == closing)
    return tokens[1:end], tokens[end + 1 :]


def _declared(tokens: list[str]) -> Iterator[Declaration]:
    outer, tokens = _take(tokens[1:], "[", "]") if tokens[0] == "array" else ([], tokens)
    kind = tokens[0]
    constraint, tokens = _take(tokens[1:], *(("(", ")") if kind == "tuple" else ("<", ">")))
    inner, tokens = _take(tokens, "[", "]")
    sizes = [["".join(size) for size in _split(part, ",") if size] for part in (outer, inner)]
    if kind in _SQUARE and len(sizes[1]) == 1:
        sizes[1] *= 2
    limits = {part[0]: "".join(part[2:]) for part in _split(constraint, ",") if part}
    bounds = (limits.get("lower", ""), limits.get("upper", ""))
    rescaled = "offset" in limits or "multiplier" in limits
    for declarator in _split(tokens, ","):
        yield Declaration(declarator[0], kind, (*sizes[0], *sizes[1]), bounds, rescaled, True)

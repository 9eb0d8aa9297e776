"""Calls of a Stan program's own functions, for brms's `expose_functions`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.stan.load import from_stan
from unfunnel.models.stan.source import read_program

_TYPE = r"(?:array\s*\[[\s,]*\]\s*)?(?:int|real|vector|row_vector|matrix)\b"
_HEADING = re.compile(rf"({_TYPE})\s*(\w+)\s*\(([^()]*)\)\s*\{{")
_ARGUMENT = re.compile(rf"({_TYPE})\s*(\w+)")
_OWN_AXES = {"int": 0, "real": 0, "vector": 1, "row_vector": 1, "matrix": 2}


class Signature(NamedTuple):
    """`ranks` counts the axes of each argument."""

    result: str
    names: list[str]
    types: list[str]
    ranks: list[int]


def signatures(code: str) -> dict[str, Signature]:
    """The functions that return a value and need no `target`. Of several with one name, the first."""
    found: dict[str, Signature] = {}
    for result, name, inside in _HEADING.findall(_functions_of(code)):
        arguments = _ARGUMENT.findall(inside)
        types = [kind for kind, _ in arguments]
        if not name.endswith("_lp"):
            found.setdefault(
                name, Signature(result, [each for _, each in arguments], types, [*map(_rank, types)])
            )
    return found


def called(code: str, name: str, arguments: Sequence[Floats], seed: int) -> Floats:
    """The function's value at each row of the arguments, by a program that has them as data."""
    signature, count = signatures(code)[name], len(arguments[0]) if arguments else 1
    data = {f"unfunnel_{label}": each for label, each in zip(signature.names, arguments, strict=True)}
    for label, rank, each in zip(signature.names, signature.ranks, arguments, strict=True):
        if each.ndim != rank + 1:
            raise InputError(f"`{label}` of `{name}` needs {rank} dimensions, and has {each.ndim - 1}.")
    declared = "".join(
        _declaration(kind, [str(size) for size in each.shape], label)
        for kind, (label, each) in zip(signature.types, data.items(), strict=True)
    )

    def call(row: str) -> str:
        inside = ",".join(f"{label}[{row}]" for label in data)
        if name.endswith(("_lpdf", "_lpmf", "_lcdf", "_lccdf", "_cdf")):
            inside = inside.replace(",", "|", 1)
        return f"{name}({inside})"

    rank = _rank(signature.result)
    sizes = f"array[{rank}] int unfunnel_sizes = dims({call('1')});" if rank else ""
    lengths = [str(count), *(f"unfunnel_sizes[{axis + 1}]" for axis in range(rank))]
    program = (
        f"functions {{{_functions_of(code)}}} data {{{declared}}} transformed data {{{sizes}}} "
        f"generated quantities {{ {_declaration(signature.result, lengths, 'unfunnel_value')} "
        f"for (unfunnel_row in 1:{count}) unfunnel_value[unfunnel_row] = {call('unfunnel_row')}; }}"
    )
    model = from_stan(code=program, data=data, seed=seed)
    return np.asarray(model.constrain(np.empty((1, 0)), ["unfunnel_value"], seed)["unfunnel_value"][0], float)


def _functions_of(code: str) -> str:
    return read_program(code, Path()).blocks.get("functions", "")


def _element(kind: str) -> str:
    return kind.rpartition("]")[2].strip()


def _rank(kind: str) -> int:
    return kind.count("[") + kind.count(",") + _OWN_AXES[_element(kind)]


def _declaration(kind: str, sizes: list[str], name: str) -> str:
    """An array of this unsized type. The first of `sizes` is that of the added axis."""
    outer = len(sizes) - _OWN_AXES[_element(kind)]
    own = f"[{','.join(sizes[outer:])}]" if sizes[outer:] else ""
    return f"array[{','.join(sizes[:outer])}] {_element(kind)}{own} {name};"

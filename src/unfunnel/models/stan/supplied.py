"""What stanli lacks of the Stan language, supplied in Stan. The functions are in `supplied.stan`."""

import collections
import contextlib
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from unfunnel.errors import InputError
from unfunnel.models.stan.guards import drawing_once, without_leaks
from unfunnel.models.stan.handles import compile_once
from unfunnel.models.stan.source import Program, Source, blanked, read_program
from unfunnel.models.stan.syntax import Statement, calls, statements

_PREFIX = "unfunnel_"
_SUFFIX = re.compile(r"_lu?pdf$")
#: The functions that stanli lacks only in some blocks, by their number of arguments. "" is the library.
_ONLY_IN = {
    ("log_mix", 3): ("", "transformed data"),
    ("csr_matrix_times_vector", 6): ("", "transformed data", "generated quantities"),
}
_OLD_ARRAY = re.compile(
    r"\b((?:int|real)\b(?:\s*<[^;>]*>)?|(?:(?:row_)?vector|matrix|simplex)\b(?:\s*<[^;>]*>)?\s*\[[^;\]]*\])"
    r"(\s+\w+)\s*(\[[^;=]*\])(?=\s*[;=])"
)


def with_new_arrays(code: str) -> str:
    """With `array[N] int y` for the `int y[N]` of Stan before 2.33, which brms writes for sparse matrices."""
    for old in reversed(list(_OLD_ARRAY.finditer(blanked(code)))):
        code = f"{code[: old.start()]}array{old[3]} {old[1]}{old[2]}{code[old.end() :]}"
    return code


def runnable(source: Source) -> Program:
    """A valid program as stanli can run it. A call that no form here fits is left for stanli to refuse."""
    program = without_leaks(read_program(*source))
    if (supplied := with_supplied(program)) is not program:
        with contextlib.suppress(InputError):
            compile_once(str(supplied))
            program = supplied
    return drawing_once(program)


def with_supplied(program: Program) -> Program:
    """With the functions that it calls and stanli lacks. It is this very program if there are none."""
    own = {_name(each) for each in statements(program.blocks.get("functions", "")) if each.body is not None}
    jacobians = "|".join(name for name in own if name.endswith("_jacobian")) or "(?!)"
    blocks = {
        name: re.sub(
            r"\bjacobian\s*\+=([^;]*)",
            r"add_jacobian_lp(total_of(\1))",
            re.sub(rf"\b({jacobians})\b", r"\1_lp", text),
        )
        for name, text in program.blocks.items()
    }
    library, wanted = _library(), set()

    def renamed(text: str, block: str) -> str:
        def name_for(use: re.Match[str]) -> str:
            name, arguments = next(calls(text[use.start() :]))
            name, lacking = _stem(name), _ONLY_IN.get((name, len(arguments)), [block])
            if name not in library or name in own or block not in lacking:
                return use[0]
            wanted.add(name)
            return _PREFIX + use[0]

        return re.sub(r"(?<![\w.])[A-Za-z]\w*(?=\s*\()", name_for, text)

    blocks = {name: renamed(text, name) for name, text in blocks.items()}
    added: dict[str, str] = {}
    while unread := sorted(wanted - added.keys()):
        added |= {name: renamed(library[name], "") for name in unread}
    if blocks == program.blocks:
        return program
    return program.with_blocks(blocks | {"functions": "".join(added.values()) + blocks.get("functions", "")})


def _stem(name: str) -> str:
    return _SUFFIX.sub("", name)


def _name(definition: Statement) -> str:
    return _stem(next(calls(definition.text)).name)


@functools.cache
def _library() -> dict[str, str]:
    """The text of all the forms of each function."""
    code = Path(__file__).with_suffix(".stan").read_text(encoding="utf-8")
    library: dict[str, str] = collections.defaultdict(str)
    for definition in statements(read_program(f"functions {{{code}}}", Path()).blocks["functions"]):
        library[_name(definition)] += str(definition) + "".join(_vectorised(definition))
    return dict(library)


def _vectorised(definition: Statement) -> Iterator[str]:
    """The forms of a random number function in which some arguments are vectors or arrays."""
    if not (found := re.fullmatch(r"(\w+) (\w+_rng)\((real \w+(?:, real \w+)*)\)\s*", definition.text)):
        return
    result, name, count = found[1], found[2], found[3].count(",") + 1
    yield str(definition).replace(name, f"{_PREFIX}one_{name}")
    for kinds in itertools.product(("real", "vector", "array[] real"), repeat=count):
        if long := [place for place, kind in enumerate(kinds) if kind != "real"]:
            arguments = ", ".join(f"{kind} x{place}" for place, kind in enumerate(kinds))
            entries = ", ".join(f"x{place}{'[n]' * (place in long)}" for place in range(count))
            size = f"num_elements(x{long[0]})"
            yield (
                f"array[] {result} {name}({arguments}) {{ array[{size}] {result} drawn; "
                f"for (n in 1:{size}) drawn[n] = {_PREFIX}one_{name}({entries}); return drawn; }}"
            )

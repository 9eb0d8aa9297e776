"""Names, counts and lists in the sentences that users read."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence

_MOST_LISTED = 4
#: A name or a piece of code within a sentence.
CODE = re.compile(r"`([^`]+)`")


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a name cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def wrapped(text: str, indent: str) -> str:
    """A printable paragraph, with no line break inside backticks."""
    glued = CODE.sub(lambda code: code[0].replace(" ", "\0"), printable(text))
    lines = textwrap.fill(
        glued, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return lines.replace("\0", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(words: Sequence[str], most: int = _MOST_LISTED) -> str:
    """`a, b and c`, cut short when there are many."""
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def listed(names: Iterable[str]) -> str:
    """Scalars by name, with many entries of one variable counted: "`mu` and 8 entries of `theta`"."""
    entries: dict[str, list[str]] = {}
    for name in names:
        entries.setdefault(variable_of(name), []).append(name)
    words = []
    for variable, members in entries.items():
        words += [f"{len(members):,} entries of `{variable}`"] if members[2:] else [f"`{m}`" for m in members]
    return joined(words)


def chains_listed(chains: Iterable[int]) -> str:
    numbers = [str(chain) for chain in chains]
    return f"chain{'s' if numbers[1:] else ''} {joined(numbers)}"


def entry_counts(names: Iterable[str]) -> list[int]:
    """How many entries each variable has, among names that are in order."""
    return [len(list(entries)) for _, entries in itertools.groupby(names, variable_of)]


def variable_of(name: str) -> str:
    """`theta`, for `theta[3]`."""
    return name.rpartition("[")[0] if name.endswith("]") else name

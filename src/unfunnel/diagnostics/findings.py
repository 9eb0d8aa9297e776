"""What a diagnosis returns, and how it is worded."""

import html
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_MOST_LISTED = 4
_CODE = re.compile(r"`([^`]+)`")


class SamplingWarning(UserWarning):
    """The draws should not be trusted as they are. `unfunnel.diagnose` gives the whole verdict."""


@dataclass(frozen=True)
class Finding:
    """One thing that was noticed. It is mere information when `ok` is true."""

    kind: str
    parameters: tuple[str, ...]
    message: str
    ok: bool = False


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether the draws can be trusted, and why. Problems come before information."""

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)

    @property
    def headline(self) -> str:
        problems = sum(not finding.ok for finding in self.findings)
        if problems:
            return f"Do not trust these draws yet: {counted(problems, 'problem')} found."
        return "No problem was found with these draws."

    def __repr__(self) -> str:
        items = (wrapped(f"- {_label(finding)}: {finding.message}", "  ") for finding in self.findings)
        return "\n".join([self.headline, *items])

    def _repr_html_(self) -> str:
        items = (
            f"<li><b>{_markup(_label(item))}:</b> {_markup(item.message)}</li>" for item in self.findings
        )
        return f"<div><p><b>{self.headline}</b></p><ul>{''.join(items)}</ul></div>"


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a name cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def wrapped(text: str, indent: str) -> str:
    """A printable paragraph, with no line break inside backticks."""
    glued = _CODE.sub(lambda code: code[0].replace(" ", "\0"), printable(text))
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


def variable_of(name: str) -> str:
    """`theta`, for `theta[3]`."""
    return name.rpartition("[")[0] if name.endswith("]") else name


def _label(finding: Finding) -> str:
    return f"{'Note' if finding.ok else 'Problem'} ({finding.kind})"


def _markup(text: str) -> str:
    return _CODE.sub(r"<code>\1</code>", html.escape(printable(text)))

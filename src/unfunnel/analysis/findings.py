"""What a diagnosis returns."""

import html
from dataclasses import dataclass

from unfunnel.wording import CODE, counted, printable, wrapped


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


def _label(finding: Finding) -> str:
    return f"{'Note' if finding.ok else 'Problem'} ({finding.kind})"


def _markup(text: str) -> str:
    return CODE.sub(r"<code>\1</code>", html.escape(printable(text)))

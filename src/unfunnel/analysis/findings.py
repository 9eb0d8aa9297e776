"""What a diagnosis returns."""

import html
from dataclasses import dataclass, field

from unfunnel.wording import CODE, counted, joined, printable, wrapped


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
    #: Whether the run spent many gradients on each effective draw.
    slow: bool = False
    #: What the user can run to see the notes, which an ok verdict leaves out when it is printed.
    for_notes: str = field(default="print(verdict.details)", compare=False)

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)

    @property
    def headline(self) -> str:
        problems = sum(not finding.ok for finding in self.findings)
        if problems:
            return f"Do not trust these draws yet: {counted(problems, 'problem')} found."
        return "No problem was found with these draws."

    @property
    def details(self) -> str:
        """The headline and every finding, as text."""
        return "\n".join([self.headline, *map(_item, self.findings)])

    def __repr__(self) -> str:
        if not self.ok:
            return self.details
        shown = [finding for finding in self.findings if self.slow and finding.kind == "structure"]
        kinds = list(dict.fromkeys(finding.kind for finding in self.findings if finding not in shown))
        offer = f" For notes on {joined(kinds)}, run `{self.for_notes}`." if kinds else ""
        return "\n".join([self.headline + printable(offer), *map(_item, shown)])

    def _repr_html_(self) -> str:
        items = "".join(
            f"<li><b>{_markup(_label(item))}:</b> {_markup(item.message)}</li>" for item in self.findings
        )
        if not items:
            return f"<p><b>{self.headline}</b></p>"
        opening = "<details>" if self.ok and not self.slow else "<details open>"
        return f"{opening}<summary><b>{self.headline}</b></summary><ul>{items}</ul></details>"


def _item(finding: Finding) -> str:
    return wrapped(f"- {_label(finding)}: {finding.message}", "  ")


def _label(finding: Finding) -> str:
    return f"{'Note' if finding.ok else 'Problem'} ({finding.kind})"


def _markup(text: str) -> str:
    return CODE.sub(r"<code>\1</code>", html.escape(printable(text)))

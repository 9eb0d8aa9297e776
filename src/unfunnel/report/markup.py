"""The pieces of HTML that the page is made of. Every function here escapes the text that it is given."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

from unfunnel.wording import printable


def text(words: str) -> str:
    return html.escape(printable(words))


def prose(words: str) -> str:
    """Text in which `backticks` mark code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", text(words))


def paragraph(words: str) -> str:
    return f"<p>{prose(words)}</p>"


def section(title: str, parts: Iterable[str]) -> str:
    """`parts` are HTML already. A section with none is left out."""
    body = "\n".join(parts)
    return f"<section>\n<h2>{text(title)}</h2>\n{body}\n</section>" if body else ""


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], kind: str) -> str:
    """Each row starts with its name. `kind` is its class in the style sheet."""
    head = "".join(f'<th scope="col">{text(heading)}</th>' for heading in headings)
    lines = [f"<thead><tr><td></td>{head}</tr></thead>"] if headings else []
    for name, *cells in rows:
        data = "".join(f"<td>{prose(cell)}</td>" for cell in cells)
        lines.append(f'<tr><th scope="row">{text(name)}</th>{data}</tr>')
    body = "\n".join(lines)
    return f'<div class="scroll" tabindex="0"><table class="{kind}">\n{body}\n</table></div>'


def image(png: bytes, description: str) -> str:
    return f'<img alt="{text(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def figure(images: Iterable[str], caption: str) -> str:
    """Images side by side, or one under another on a narrow screen."""
    panels = f'<div class="panels">{"".join(images)}</div>'
    return f"<figure><figcaption>{prose(caption)}</figcaption>{panels}</figure>"

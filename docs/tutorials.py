"""Run the tutorials' code, and refresh their output and pictures: python docs/tutorials.py"""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

TUTORIALS = ("leapfrog.md", "conditioning.md")

# A block of code, and the block that holds what it printed last time.
_BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n.*?```\n)?", re.DOTALL)


def refresh(page: Path) -> dict[str, Any]:
    """Run a page's blocks in order, in its folder, and return the names that they define."""
    names: dict[str, Any] = {}

    def run(block: re.Match[str]) -> str:
        with contextlib.chdir(page.parent), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[1], page.name, "exec"), names)
        output = f"\n```text\n{printed.getvalue()}```\n" if printed.getvalue() else ""
        return f"```python\n{block[1]}```\n{output}"

    page.write_text(_BLOCK.sub(run, page.read_text(encoding="utf-8")), encoding="utf-8")
    return names


if __name__ == "__main__":
    for name in TUTORIALS:
        refresh(Path(__file__).with_name(name))

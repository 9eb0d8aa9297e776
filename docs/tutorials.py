"""Run the tutorials, and refresh their output and pictures: python docs/tutorials.py [PAGE...]

Blocks marked `python`, `console` or `r` are run in order, in a scratch folder that has `examples` as a clone
does. What each prints goes in a `text` block after it. The R tutorial needs `Rscript` on the PATH, with brms
and lme4, and installs this clone's R package for itself.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unfunnel.cli import main

DOCS = Path(__file__).resolve().parent
TUTORIALS = ("tutorial-stan.md", "tutorial-pymc.md", "tutorial-brms.md", "leapfrog.md", "conditioning.md")

# A block of code, and the block that holds what it printed last time.
_BLOCK = re.compile(r"```(python|console|r)\n(.*?)```\n(?:\n```text\n.*?```\n)?", re.DOTALL)
_END_OF_BLOCK = "<end of block>\n"
_R_PREAMBLE = """
.libPaths(c("library", .libPaths()))
options(warn = 1, width = 100)
sink(stdout(), type = "message")
"""


def refresh(page: Path) -> dict[str, Any]:
    """Rewrite a page's output, and its pictures in `images`. Returns the names that its Python defines."""
    text, names = page.read_text(encoding="utf-8"), {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(DOCS.parent / "examples", "examples")
        Path("images").mkdir()
        from_r = iter(_run_r([code for language, code in _BLOCK.findall(text) if language == "r"]))

        def run(block: re.Match[str]) -> str:
            language, code = block.groups()
            printed = next(from_r) if language == "r" else _run_here(language, code, names)
            printed = "\n".join(line.rstrip() for line in printed.splitlines()).strip("\n")
            return f"```{language}\n{code}```\n" + (f"\n```text\n{printed}\n```\n" if printed else "")

        page.write_text(_BLOCK.sub(run, text), encoding="utf-8")
        for picture in Path().rglob("*.png"):
            shutil.copy(picture, page.parent / "images")
    return names


def _run_here(language: str, code: str, names: dict[str, Any]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(compile(code, "<tutorial>", "exec"), names)
        for line in code.replace("\\\n", "").splitlines() if language == "console" else ():
            program, *arguments = shlex.split(line)
            if program != "unfunnel" or main(arguments):
                raise RuntimeError(f"This command failed: {line}")
    return printed.getvalue()


def _run_r(blocks: Sequence[str]) -> list[str]:
    """All in one session. R's messages go with what it prints, as they do in a console."""
    if not blocks:
        return []
    Path("library").mkdir()
    _output(["R", "CMD", "INSTALL", "--library=library", str(DOCS.parent / "r")])
    script = _R_PREAMBLE + "".join(f"{code}cat({_END_OF_BLOCK!r})\n" for code in blocks)
    Path("tutorial.R").write_text(script, encoding="utf-8")
    return _output(["Rscript", "tutorial.R"]).split(_END_OF_BLOCK)


def _output(command: Sequence[str]) -> str:
    """This Python's own `unfunnel` comes first on the PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise RuntimeError(f"`{shlex.join(command)}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    for name in sys.argv[1:] or TUTORIALS:
        refresh(DOCS / Path(name).name)

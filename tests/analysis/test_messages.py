"""The manual's page of messages has every kind of finding, and no other."""

import ast
import re
from pathlib import Path

import unfunnel
from unfunnel.analysis.verdict import HARMLESS_NOTES
from unfunnel.maps.layer import Layer
from unfunnel.maps.map import KINDS

PACKAGE = Path(unfunnel.__file__).parent
PAGE = Path(__file__).parents[2] / "docs" / "diagnostics.md"
#: The evidence has findings and a page of its own.
ELSEWHERE = ("evidence.py", "marginal.py")


def kinds_in(text):
    """The first argument of each `Finding`, and of each `(kind, sentence)` pair that is made a note."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Finding":
            yield from words_of(node.args[0])
        elif isinstance(node, ast.FunctionDef):
            for statement in ast.walk(node):
                if isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign | ast.Return) and (
                    "notes" in node.name or re.search(r"(?<!['\"])\bnotes\b", ast.unparse(statement))
                ):
                    pairs = (each for each in ast.walk(statement) if isinstance(each, ast.Tuple))
                    yield from (
                        word for pair in pairs if len(pair.elts) == 2 for word in words_of(pair.elts[0])
                    )


def words_of(node):
    options = [node.body, node.orelse] if isinstance(node, ast.IfExp) else [node]
    return [each.value for each in options if isinstance(getattr(each, "value", None), str)]


def test_every_kind_is_on_the_page():
    files = (path for path in PACKAGE.rglob("*.py") if path.name not in ELSEWHERE)
    kinds = {kind for path in files for kind in kinds_in(path.read_text("utf-8"))} | set(HARMLESS_NOTES)
    ours = (kind for kind in KINDS if kind.__module__.startswith("unfunnel."))
    kinds |= {kind.name for kind in ours if kind.describe is not Layer.describe}
    # The note `probed` becomes a sentence of `divergences`.
    assert set(re.findall(r"^### `(\w+)`$", PAGE.read_text("utf-8"), re.MULTILINE)) == kinds - {"probed"}

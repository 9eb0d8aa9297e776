"""Imports point down the table of docs/architecture.md."""

import ast
from pathlib import Path

import unfunnel

PACKAGE = Path(unfunnel.__file__).parent
#: From the top down. Those on one line may import each other.
LEVELS = (
    "__init__ __main__ plots targets pymc",
    "cli report",
    "sampling many marginal",
    "analysis",
    "run",
    "store",
    "engines",
    "warmup",
    "maps",
    "structure",
    "estimators",
    "kernel",
    "models",
    "dynamics",
    "arrays cores errors jit wording",
)
DEPTH = {name: depth for depth, names in enumerate(LEVELS) for name in names.split()}


def imported_by(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def upward_imports(package, text):
    ours = (name.split(".")[1] for name in imported_by(text) if name.startswith("unfunnel."))
    return sorted({name for name in ours if DEPTH.get(name, 0) < DEPTH[package]})


def test_no_import_points_up():
    found = {
        str(path): upward
        for path in (each.relative_to(PACKAGE) for each in PACKAGE.rglob("*.py"))
        if (upward := upward_imports(path.parts[0].removesuffix(".py"), (PACKAGE / path).read_text("utf-8")))
    }
    assert found == {}


def test_an_import_that_points_up_is_seen():
    assert upward_imports("kernel", "def f():\n    from unfunnel.maps import map") == ["maps"]

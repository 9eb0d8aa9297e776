"""Lines and tuned numbers by package, for one source tree or for several side by side.

A tuned number is a literal other than 0, 1, 2 or a half that is not an index, a range or an exponent. It is
named if it is part of a module's constant, and otherwise inline.
"""

import argparse
import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

PLAIN = (0, 1, 2, 0.5)
COLUMNS = ("lines", "named", "inline")


def tuned_numbers(node: ast.AST) -> Iterator[float]:
    match node:
        case ast.Constant(value=int() | float() as value) if value not in PLAIN:
            yield value
        case (
            ast.Subscript(value=inner) | ast.BinOp(op=ast.Pow(), left=inner, right=ast.Constant(value=int()))
        ):
            yield from tuned_numbers(inner)
        case ast.Call(func=ast.Name(id="range"), args=[ast.Constant()]):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from tuned_numbers(child)


def measure(tree: Path) -> dict[str, Counter[str]]:
    packages: dict[str, Counter[str]] = defaultdict(Counter)
    for path in tree.rglob("*.py"):
        text, parts = path.read_text(encoding="utf-8"), path.relative_to(tree).parts
        counts = Counter(lines=len(text.splitlines()))
        for statement in ast.parse(text).body:
            kind = "named" if isinstance(statement, ast.Assign | ast.AnnAssign) else "inline"
            counts[kind] += len(list(tuned_numbers(statement)))
        for name in parts[0] if len(parts) > 1 else "(top)", "total":
            packages[name] += counts
    return packages


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.source_size", description=__doc__)
    own = Path(__file__).parents[1] / "src" / "unfunnel"
    parser.add_argument("trees", nargs="*", type=Path, default=[own], help="folders such as src/unfunnel")
    measured = [measure(tree) for tree in parser.parse_args().trees]
    print("| Package | Lines | Named numbers | Inline numbers |\n|---|--:|--:|--:|")
    for name in sorted(
        {name for each in measured for name in each}, key=lambda name: (name == "total", name)
    ):
        cells = (" → ".join(f"{each[name][column]:,}" for each in measured) for column in COLUMNS)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

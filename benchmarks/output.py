"""What every benchmark prints and saves: Markdown on standard output, raw rows as JSON."""

import argparse
import json
import math
import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
PACKAGES = ("unfunnel", "numpy", "numba", "stanli", "nutpie", "walnutpie", "pymc", "jax", "numpyro")


def command_line(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.{name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--output", type=Path, default=RESULTS / f"{name}.json", help="file for the raw rows")
    return parser


def machine() -> str:
    """The hardware and versions, in a sentence."""
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    versions = [
        f"{each.name} {each.version}" for name in PACKAGES for each in metadata.distributions(name=name)
    ]
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {platform.system()}; "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def save(arguments: argparse.Namespace, rows: Iterable[Mapping[str, Any]]) -> None:
    """One row a line. Paths are kept by their last part, which means the same on any machine."""
    settings = json.dumps(vars(arguments), default=lambda path: path.name)
    lines = ",\n".join(map(json.dumps, rows))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(
        f'{{"machine": {json.dumps(machine())},\n"settings": {settings},\n"rows": [\n{lines}\n]}}\n'
    )


def note(text: str) -> None:
    """Progress, kept apart from the tables."""
    print(text, file=sys.stderr, flush=True)


def figure(value: float | None) -> str:
    """Three significant digits, or a dash where there is no value."""
    if value is None or not math.isfinite(value):
        return "–"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:#.3g}"


def times(ratio: float | None) -> str:
    return "–" if ratio is None else f"{figure(ratio)}×"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], remark: str = "") -> None:
    print(f"### {title}\n")
    for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(f"\n{remark}\n" if remark else "", flush=True)

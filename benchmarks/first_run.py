"""Seconds for the README's first command with an empty cache, under each of some source trees in turn."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = ["sample", "examples/eight_schools.stan", "--data", "examples/eight_schools.json", "--seed", "1"]


def cpu_seconds() -> float:
    spent = os.times()
    return spent.children_user + spent.children_system


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_run", description=__doc__)
    parser.add_argument("trees", nargs="*", type=Path, default=[ROOT / "src"], help="folders such as src")
    print("| Source | Seconds | CPU seconds |\n|---|--:|--:|")
    for tree in parser.parse_args().trees:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"PYTHONPATH": str(tree.resolve()), "UNFUNNEL_CACHE_DIR": cache}
            command = [sys.executable, "-m", "unfunnel", *COMMAND]
            began, cpu = time.perf_counter(), cpu_seconds()
            subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
            print(f"| {tree} | {time.perf_counter() - began:.1f} | {cpu_seconds() - cpu:.1f} |")


if __name__ == "__main__":
    main()

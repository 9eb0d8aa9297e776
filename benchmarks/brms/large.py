"""What a large Stan program costs to load and to differentiate, beside stanli on the program as written."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import stanli

import unfunnel as uf
from benchmarks.output import command_line, figure, machine, print_table, save

_CALLS = 30


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def measure(folder: Path) -> dict[str, Any]:
    program, data = str(folder / "model.stan"), str(folder / "data.json")
    loading, model = timed(lambda: uf.from_stan(program, data))
    their_loading, twin = timed(lambda: stanli.Model(stan_file=program, data=data))
    position, evaluate = 0.3 * np.random.default_rng(0).normal(size=model.dim), model.evaluator()
    ours, theirs = (
        [timed(lambda f=f: f(position)) for _ in range(_CALLS)] for f in (evaluate, twin.log_prob_grad)
    )  # type: ignore[misc]
    gradient, their_gradient = ours[0][1][1], theirs[0][1][1]
    return {
        "program": folder.name,
        "Loading, s": loading,
        "As written, s": their_loading,
        "Gradient, ms": 1e3 * min(seconds for seconds, _ in ours),
        "As written, ms": 1e3 * min(seconds for seconds, _ in theirs),
        "difference": float(np.abs(gradient - their_gradient).max() / np.abs(their_gradient).max()),
    }


def main() -> None:
    parser = command_line("brms.large", __doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each with a model.stan and a data.json")
    arguments = parser.parse_args()
    uf.from_stan(code="parameters { real a; }")  # which loads the library
    rows = [measure(folder) for folder in arguments.folders]
    save(arguments, rows)
    timings = list(rows[0])[1:-1]
    print_table(
        "Large Stan programs",
        ["Program", *timings],
        [[f"`{row['program']}`", *(figure(row[name]) for name in timings)] for row in rows],
        f"CPU time. The gradients differ by at most {max(row['difference'] for row in rows):.0e} of their "
        f"largest entry.\n\n{machine()}",
    )


if __name__ == "__main__":
    main()

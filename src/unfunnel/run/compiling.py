"""Compilation ahead of need: of everything, on request, and of the later parts, beside a first run."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.cores import usable_cores
from unfunnel.estimators.convergence import screen
from unfunnel.jit import is_cached
from unfunnel.kernel.transition import run_transitions
from unfunnel.maps.layer import KINDS, Layer, Problem
from unfunnel.maps.ridges import CONTROLS, Ridges
from unfunnel.maps.sample import Sample
from unfunnel.structure.sparsity import find_entries

_DRAWS, _CHILDREN, _SHAPE = 400, 8, 3.0


def example_problem() -> Problem:
    """Exact draws that every fitted kind of layer can better: a funnel, whose log precision is a log
    gamma."""

    def probe(positions: Floats) -> Floats:
        precision, children = np.exp(positions[:, :1]), positions[:, 1:]
        squares = np.square(children).sum(axis=1, keepdims=True)
        return np.hstack([_SHAPE + _CHILDREN / 2 - precision * (1 + squares / 2), -precision * children])

    rng = np.random.default_rng(0)
    precision = rng.gamma(_SHAPE, size=(_DRAWS, 1))
    positions = np.hstack([np.log(precision), rng.normal(size=(_DRAWS, _CHILDREN)) / np.sqrt(precision)])
    sample = Sample(positions, probe(positions))
    return Problem(sample, sample.residuals(), np.ones(sample.dim), np.inf, probe, {})


def examples_of(kind: type[Layer]) -> Iterator[Layer]:
    if kind is Ridges:
        yield Ridges(np.zeros(1, np.int64), np.ones((1, 1)), np.zeros(1), np.zeros((1, 1, CONTROLS)))
    yield from kind.fit(example_problem())


def compile_kinds(kinds: Iterable[type[Layer]]) -> None:
    # The example's precision is diagonal, and so does not need this.
    find_entries(
        lambda rows: rows.cumsum(axis=1) + rows[:, ::-1].cumsum(axis=1)[:, ::-1],
        4 * _CHILDREN,
        np.random.default_rng(0),
    )
    for kind in kinds:
        with np.errstate(all="ignore"):
            for layer in examples_of(kind):
                layer.unwhiten(layer.whiten(*example_problem().training).positions)


@contextmanager
def compiling_ahead(cores: int | None) -> Iterator[None]:
    """While a first run compiles the kernel, a spare core fills the cache with what it will need next.

    That takes a process, since Numba compiles one function at a time. The run never waits for it.
    """
    with ExitStack() as stack:
        if cores != 1 and usable_cores() > 1 and not is_cached(run_transitions):
            quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            # With -P, no module in the working folder can stand in for ours.
            command = [sys.executable, "-P", "-m", __name__]
            with suppress(OSError):
                stack.callback(stack.enter_context(subprocess.Popen(command, **quiet)).kill)
        yield


if __name__ == "__main__":
    compile_kinds(kind for kind in reversed(KINDS) if kind.probed)
    screen(example_problem().training.positions[None])
    compile_kinds(KINDS)

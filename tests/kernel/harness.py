"""Ways to drive the kernel from chosen points, compiled or as plain Python, and what to drive it on."""

import math

import numba
import numpy as np

from unfunnel.kernel.chain import NO_TUNING, Chain, place, state_of
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.orbit import RECORD, Orbit
from unfunnel.kernel.system import N_SIGNALS, System, view
from unfunnel.kernel.transition import Log, run_transitions
from unfunnel.maps.map import identity_map
from unfunnel.models.calling import NO_DENSITY, OK
from unfunnel.models.targets import Target
from unfunnel.warmup.methods import HMC, NUTS, classical_orbit

# Every float here is written as one: an integer in its place would compile the kernel afresh.
TEXTBOOK = Integrator(fitted=0.0, tolerance=math.inf, max_halvings=0)
FITTED = TEXTBOOK._replace(fitted=1.0)
REFINED = Integrator(fitted=1.0, tolerance=1.0, max_halvings=8)
_MIX = Orbit(REFINED, nuts_share=0.4, max_depth=5, nuts_step_limit=1.2, duration=1.6, n_steps=0, jitter=0.2)
ORBITS = {
    "classical NUTS": classical_orbit(NUTS(max_depth=5)),
    "classical HMC": classical_orbit(HMC(None, 3, jitter=0)),
    "jittered HMC": classical_orbit(HMC(None, 3, jitter=0.5)),
    "refined NUTS": _MIX._replace(nuts_share=1.0),
    "timed": _MIX._replace(nuts_share=0.0),
    "mix": _MIX,
}
_LINKED = []


def half_normal():
    """A standard normal in one dimension, with a hard wall at its peak and no density below."""
    return Target("half_normal", {"x": (1,)}, _half_normal_density, _draw_half_normal)


def _half_normal_density(context, position, log_density, gradient):
    log_density[0], gradient[0] = -0.5 * position[0] ** 2, -position[0]
    return OK if position[0] > 0 else NO_DENSITY


def _draw_half_normal(rng, n, dim):
    return np.abs(rng.standard_normal((n, dim)))


def new_signals():
    return np.zeros(N_SIGNALS, np.int64)


def points_at(model, map, positions):
    """The kernel's rows for these positions."""
    evaluator = model.evaluator()
    levels, gradients = zip(*(evaluator(position) for position in positions), strict=True)
    return place(map, np.array(positions, float), np.array(gradients), np.array(levels))


def chain_at(model, map, position, step_size):
    (point,) = points_at(model, map, [position])
    return Chain(point, state_of(np.random.Generator(np.random.SFC64(0))), step_size, 0)


def python_system(evaluator, map):
    """For calling `hot` functions uncompiled. The evaluator must outlive it."""
    _LINKED.append(map.linked())
    return System(evaluator.density, _LINKED[-1].table, new_signals())


def move(model, start, orbit, step_size, transitions, map=None, compiled=True):
    """Advance each row of `start` on its own. Returns the end positions, and records by row."""
    map = map or identity_map(model.dim)
    evaluator, rng = model.evaluator(), np.random.Generator(np.random.SFC64(1))
    points, records = points_at(model, map, start), np.zeros((len(start), transitions), RECORD)
    assert np.isfinite(points).all()
    nothing, never = np.empty((0, model.dim)), transitions + 1
    if not compiled:
        records = records.view(np.recarray)
    layers = map.linked()
    shared = evaluator.density, new_signals(), layers.table, orbit, NO_TUNING, rng

    def arguments(row):
        return *shared, points[row], step_size, 0, Log(records[row], nothing, nothing, nothing, never, never)

    # Working out the arguments' types costs more than a few transitions do, so it is done once.
    run = run_transitions.py_func
    if compiled:
        run = run_transitions.compile(tuple(numba.typeof(each) for each in arguments(0)))
    for row in range(len(start)):
        run(*arguments(row))
    return np.array([view(point).position for point in points]), records

"""Tests on the chains' recent draws: still drifting, running away, or straggling where there is no mass."""

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.errors import RunError
from unfunnel.maps.map import Map
from unfunnel.maps.sample import Sample, scale_sample
from unfunnel.models.contract import Model
from unfunnel.structure.probing import Probe, hessian_products
from unfunnel.warmup.engine import Engine, Trace

# No parameter of a sensible model is this large, unless its tails are very heavy.
_FAR = 1e15
# Out there `−x·g` is over 1 under any proper density. This much is round-off.
_NO_PULL = 1e-6
# In standard deviations of the log density: a rise that is a drift, and a gap that sets two chains apart.
_DRIFT, _APART = 1.5, 3
# A region holds no mass if its log mass is this far below another's, and this many of those deviations more.
_NO_MASS, _MASS_ERRORS = 12, 2
# Weighing a region takes a gradient for each coordinate and a dense eigenproblem. Past this it is not tried.
_MOST_WEIGHED = 1000
_MOST_NAMED = 8


def log_density_noise(dim: int) -> float:
    """About the standard deviation of the log density in equilibrium."""
    return float(np.sqrt(dim / 2) + 1)


def is_drifting(log_densities: Floats, dim: int) -> bool:
    """Whether the log density is still rising, or the chain has moved once at most."""
    early, late = np.array_split(log_densities, 2)
    return bool(late.mean() - early.mean() > _DRIFT * log_density_noise(dim) or len(set(log_densities)) <= 2)


def refuse_runaway(model: Model, sample: Sample) -> None:
    """End the run if a coordinate has gone very far with nothing pulling it back."""
    positions, gradients = sample
    if not positions.size or max(positions.max(), -positions.min()) < _FAR:
        return
    far = np.abs(positions) >= _FAR
    for loose in np.flatnonzero(far.any(axis=0) & ~(far & (-positions * gradients > _NO_PULL)).any(axis=0)):
        raise RunError(
            f"`{model.coordinate_names()[loose]}` ran away to {max(positions[:, loose], key=abs):.3g} "
            "with nothing to pull it back. The posterior is probably improper: give it a prior."
        )


def restart_stragglers(engine: Engine, trace: Trace, notes: list[tuple[str, str]]) -> Flags:
    """Move any chain whose region is shown to hold no mass, and say so. Returns which were left in place."""
    deficits = mass_deficits(trace, engine.map, engine.probe)
    lost, sound = np.flatnonzero(deficits), np.flatnonzero(deficits == 0)
    if len(lost):
        moved = engine.restart(lost, np.resize(sound, len(lost)))
        text = (
            f"{_named(moved)} restarted during warm-up, from a region whose log mass was about "
            f"{deficits[lost].min():.0f} below that of the best chain."
        )
        notes.append(("restart", text))
    return deficits == 0


def _named(chains: Integers) -> str:
    if len(chains) > _MOST_NAMED:
        return f"{len(chains):,} of the chains were"
    return f"Chain {chains[0]} was" if len(chains) == 1 else f"Chains {', '.join(map(str, chains))} were"


def mass_deficits(trace: Trace, map: Map, probe: Probe) -> Floats:
    """For each chain whose region holds no mass, how far its log mass falls short. For the others, 0.

    The draws only raise a suspicion: a chain sees too little of a thin, slanted region to tell its volume.
    The evidence is the Laplace approximation at two draws of each chain, taken in the suspect's favour.
    """
    n_chains, count, dim = trace.positions.shape
    deficits, noise = np.zeros(n_chains), log_density_noise(dim)
    heights, margin = trace.log_densities.mean(axis=1), _NO_MASS + _MASS_ERRORS * noise
    if np.ptp(heights) <= _APART * noise or dim > _MOST_WEIGHED:
        return deficits
    widths = np.array([_widths(trace.of(chain).sample, map.scales) for chain in range(n_chains)])
    rough = heights + np.log(widths).sum(axis=1)
    best = int(np.argmax(rough))

    def log_masses(chain: int) -> list[float]:
        return [laplace(trace.of((chain, draw)), widths[chain], probe) for draw in (count // 2, -1)]

    suspects = np.flatnonzero(
        (rough[best] - rough > margin) & (np.abs(heights - heights[best]) > _APART * noise)
    )
    least = np.min(log_masses(best)) if len(suspects) else 0.0
    deficits[suspects] = [least - np.max(log_masses(chain)) for chain in suspects.tolist()]
    return np.where(deficits > margin, deficits, 0.0)


def _widths(sample: Sample, fallback: Floats) -> Floats:
    """From the gradients where they can tell. In a neck the positions still wander, but all together."""
    return np.fmin(1 / sample.gradients.std(axis=0), scale_sample(sample, fallback).scale)


def laplace(draw: Trace, widths: Floats, probe: Probe, most_rise: float = np.inf) -> float:
    """The log mass of the normal with the density's height, slope and size of curvature at one draw.

    Its peak is at most `most_rise` above the draw: a slope with next to no curvature would put it anywhere.
    """
    position, gradient, log_density = draw
    hessian = hessian_products(probe, position, gradient, np.diag(widths)) * widths
    if not np.isfinite(hessian).all():
        return np.nan
    curvatures, axes = np.linalg.eigh(hessian + hessian.T)
    curvatures = np.abs(curvatures) / 2
    rise = np.minimum(np.square((gradient * widths) @ axes) @ (1 / curvatures) / 2, most_rise)
    return float(log_density + rise - np.log(curvatures).sum() / 2 + np.log(widths).sum())

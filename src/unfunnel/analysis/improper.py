"""The finding of an improper posterior: a direction in which the density is flat, and nothing ends it.

A proper density pulls back in every direction `v`, since `E[(v·x)(v·g)] = −1` for the gradient `g`. Here
`v·g` is zero, to rounding, at every draw. That is so for an empty cell or collinear predictors, and for a
chain that has gone out along a flat tail.
"""

from collections.abc import Iterator

import numpy as np

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.analysis.movement import APART_RHAT
from unfunnel.analysis.ridges import some_draws
from unfunnel.analysis.walls import LEAST_SHARE
from unfunnel.arrays import Floats, Integers
from unfunnel.estimators.convergence import screen
from unfunnel.store.thinned import ThinnedSample, rows_of

#: A pull under this share of the usual one is rounding.
_FLAT = 1e-11
#: Draws that have gone this many of a coordinate's own widths are held by rounding, and by no bound.
_FAR = 1e8
#: Coordinates that spread over this many, up to so many of them, may be flat in combination.
_LOOSE, _MOST_COMBINED = 10, 100
_MOST_CHAINS = 8
_WITH_A_PRIOR = {
    "brms": ", such as `prior(normal(0, 5), class = b)` for all the coefficients",
    "bambi": " in `priors`",
}


def improper_findings(facts: Facts, sample: ThinnedSample, has_problems: bool) -> Iterator[Finding]:
    chains, draws, _ = sample.positions.shape
    if draws < 2:
        return
    # A chain may find a flat tail late, or alone, and it then disagrees with the others.
    alone = [np.s_[chain : chain + 1, draws // 2 :] for chain in range(min(chains, _MOST_CHAINS))]
    diverging = facts.statistic("diverging")
    has_walls = diverging is not None and diverging.mean() > LEAST_SHARE
    for part in [np.s_[:, :], *alone * has_problems]:
        flat, widths = _flat_coordinates(sample.positions[part], sample.gradients[part])
        wandering = screen(sample.positions[..., flat]).mixing.rhat > APART_RHAT
        if (widths > _FAR).any() or (wandering.any() and not has_walls):
            yield _finding(facts, sample, flat)
            return


def _flat_coordinates(positions: Floats, gradients: Floats) -> tuple[Integers, Floats]:
    """Those that take part in a flat direction, and how far each has gone, in its own widths."""
    spreads = np.sqrt(some_draws(positions).var(axis=1).mean(axis=0))
    pulls = np.sqrt(np.square(some_draws(gradients)).mean(axis=(0, 1)))
    widths = np.maximum(spreads, np.abs(positions[:, -1]).max(axis=0)) * np.maximum(pulls, 1)
    flat = (spreads * pulls < _FLAT) & (spreads > 1)
    loose = np.flatnonzero(np.isfinite(pulls) & (pulls > 0) & ((spreads * pulls > _LOOSE) | (widths > _FAR)))
    if len(loose := loose[np.argsort(-(widths * pulls)[loose])[:_MOST_COMBINED]]) > 1:
        rows = np.nan_to_num(rows_of(gradients[..., loose]) / pulls[loose])
        # A draw that is repeated says nothing new, and too few draws are flat in some direction by chance.
        rows = rows[np.diff(rows, axis=0, prepend=np.inf).any(axis=1)]
        if (room := min(len(loose), len(rows) // 2)) > 1:
            rows = rows[:: len(rows) // (2 * room), :room]
            _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
            flat[loose[:room]] |= np.square(directions[sizes < _FLAT * sizes[0]]).sum(axis=0) > _FLAT
    return np.flatnonzero(flat), widths[flat]


def _finding(facts: Facts, sample: ThinnedSample, flat: Integers) -> Finding:
    names, say = tuple(sample.names[index] for index in flat), facts.say
    reach = f"the draws went as far as {np.abs(sample.positions[..., flat]).max():.0e} (unconstrained)"
    if names[1:]:
        what, whom = f"{say.listed(names)} can change together", "them"
        cause = "Collinear predictors do this, as do an empty cell and an effect that can fade to nothing."
    else:
        what, whom = f"{say.listed(names)} can change", "it"
        cause = "An empty cell does this, as do an unused parameter and an effect that can fade to nothing."
    return Finding(
        "improper",
        names,
        f"The posterior is improper: {what} without end and with no change in the density, and {reach}. "
        f"{cause} Give {whom} a proper prior{_WITH_A_PRIOR.get(say.language, '')}, or drop the term that the "
        "data cannot estimate. A longer run will not help.",
    )

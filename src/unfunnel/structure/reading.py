"""From points around the posterior to its structure. What does not depend on them is read once in a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.centring import Centring, find_centring
from unfunnel.structure.probing import NoStructure, Probe
from unfunnel.structure.quadratic import (
    NORMAL,
    CurvatureReader,
    Place,
    Quadratic,
    curvature_reader,
    find_quadratic,
    recentred,
    resloped,
    unbiased,
)
from unfunnel.structure.split import Split, bends, find_split

# The curvature is read anew once the centre has moved by this mean square, in standard deviations.
_LEAST_MOVE = 0.05
# A table is made anew when its coordinate has moved by this share of its reach.
_STALE = 0.3
# A split's misfit foretells the block's to within about this factor.
_ROUGHNESS = 3
# A stand-in whose errors add more than this to the divergence was read too far away. They grow down a neck.
_ROUND_OFF = 1e-6
# The median of a normal's absolute value, in standard deviations.
_QUARTILE = 0.6745


class Structure(NamedTuple):
    """Given the hyperparameters, the centred latent coordinates have about this quadratic log density.

    `typical` is a position that has the hyperparameters where the points were.
    """

    centring: Centring
    split: Split
    quadratic: Quadratic
    typical: Floats

    @property
    def is_normal(self) -> bool:
        return self.split.misfit < NORMAL


@dataclass
class Reader:
    """A run's reader. Its probes are random, but the same in every run.

    `sizes` has, for each coordinate, the size of its variable. Small ones are tried first as hyperparameters.
    """

    sizes: Integers | int = 0
    #: Those that an earlier fit had as hyperparameters.
    known: Sequence[int] = ()
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    centring: Centring | None = None
    last: Structure | None = None
    #: Coordinates that change the others' precision in no simple way, and so count as latent.
    _formless: Sequence[int] = ()
    #: Where the curvature was last read, and how to read it again.
    _place: Place | None = None
    _reread: CurvatureReader | None = None

    def read(
        self, probe: Probe, positions: Floats, gradients: Floats, to_beat: float, split: bool
    ) -> Structure:
        """With `split`, it is asked anew which coordinates are hyperparameters. Raises `NoStructure`."""
        dim = positions.shape[1]
        # Far from the mass a scale can vanish and hide its children, so none being found is not final.
        is_doubted = split and not (self.last and self.last.is_normal)
        if self.centring is None or (is_doubted and not len(self.centring.children)):
            place, offsets, widths = _place_of(positions, gradients, gradients, Centring.absent(dim))
            scores, sizes = bends(probe, place.centre, offsets, widths)([]), np.broadcast_to(self.sizes, dim)
            self.centring = find_centring(probe, np.median(positions, axis=0), scores, sizes, self.rng)
            self.last = None if len(self.centring.children) else self.last
        centring, last, typical = self.centring, self.last, np.median(positions, axis=0)

        def force(points: Floats) -> Floats:
            return probe(points) + centring.prior.pull(points)

        forces = centring.centred(positions, gradients + centring.prior.pull(positions))[1]
        positions, gradients = centring.centred(positions, gradients)
        place, offsets, widths = _place_of(positions, gradients, forces, centring)
        if last is None or split:
            known = [each for each in self.known if each not in centring.hyperparameters]
            known = last.split.hyperparameters if last else known
            suspects = np.setdiff1d(np.arange(dim), [*centring.children, *self._formless])
            found = find_split(bends(force, place.centre, offsets, widths), offsets, widths, suspects, known)
        else:
            found = last.split
        quadratic = None
        if (
            last
            and set(found.hyperparameters) == set(last.split.hyperparameters)
            and _covers(last.quadratic, place)
        ):
            quadratic = self._updated(force, last._replace(split=found), place, offsets)
        if quadratic is None:
            quadratic = self._first(force, centring, found, place, to_beat)
            if formless := np.intersect1d(found.hyperparameters, quadratic.latents).tolist():
                held = [each for each in found.hyperparameters if each not in formless]
                misfit = float(bends(force, place.centre, offsets, widths)(held).sum())
                found, self._formless = Split(held, misfit), [*self._formless, *formless]
            if last and found.misfit >= NORMAL:
                self._reread = curvature_reader(quadratic, found.misfit)
                quadratic = self._reread(force, quadratic, place, offsets) or quadratic
        if found.misfit >= NORMAL:
            quadratic = unbiased(quadratic, positions, forces)
        elif last and not quadratic.tabulated:
            errors = ((forces - quadratic.gradients(positions)) * widths)[:, quadratic.latents]
            if np.median(np.square(errors).sum(axis=1)) > _ROUND_OFF + _ROUGHNESS * found.misfit:
                quadratic = resloped(quadratic, force, self.rng)
        self.last = Structure(centring, found, quadratic, typical)
        return self.last

    def _first(
        self, force: Probe, centring: Centring, split: Split, place: Place, to_beat: float
    ) -> Quadratic:
        candidates = np.setdiff1d(np.arange(len(place.centre)), centring.hyperparameters)
        if not (centring.hyperparameters or split.hyperparameters):
            raise NoStructure("no parameter was seen to set the scale of others")
        if len(split.hyperparameters) == len(candidates) or not split.misfit < _ROUGHNESS * to_beat:
            raise NoStructure(
                "the other parameters are far from normal, even given those that set their scale"
            )
        quadratic = find_quadratic(force, place, candidates, split, self.rng)
        varies = (
            each and row.any() for each, row in zip(quadratic.products, quadratic.curvatures, strict=True)
        )
        if not (centring.hyperparameters or any(varies)):
            raise NoStructure("the parameters that set the scale of others do so in no simple way")
        self._place, self._reread = place, None
        return quadratic

    def _updated(self, force: Probe, last: Structure, place: Place, offsets: Floats) -> Quadratic | None:
        assert self._place
        changes = _changes(place, self._place)[last.quadratic.latents]
        if last.is_normal or np.square(changes).mean() < _LEAST_MOVE:
            return recentred(last.quadratic, place.centre)
        self._place, self._reread = place, self._reread or curvature_reader(last.quadratic, last.split.misfit)
        return self._reread(force, last.quadratic, place, offsets)


def _covers(quadratic: Quadratic, place: Place) -> bool:
    """Whether the tabulated hyperparameters are still about the middle of their spans."""
    spans = quadratic.tabulated.items()
    return all(abs(place.centre[each] - middle) < _STALE * reach for each, (middle, reach) in spans)


def _changes(new: Place, old: Place) -> Floats:
    return (np.abs(new.centre - old.centre) + np.abs(new.spreads - old.spreads)) / np.maximum(
        new.spreads, old.spreads
    )


def _place_of(
    positions: Floats, gradients: Floats, forces: Floats, centring: Centring
) -> tuple[Place, Floats, Floats]:
    """From centred points: where to probe, their offsets from there, and conditional widths."""
    centre = positions.mean(axis=0)
    offsets = positions - centre
    centre[centring.hyperparameters], offsets[:, centring.hyperparameters] = centring.reference, 0.0
    spreads = offsets.std(axis=0)
    conditional, widths = (
        _QUARTILE / np.median(np.abs(each - np.median(each, axis=0)), axis=0) for each in (gradients, forces)
    )
    # The data may say nothing of a child, but its prior does.
    widths[centring.children] = np.minimum(widths, np.maximum(spreads, 1.0))[centring.children]
    conditional[centring.hyperparameters] = 0.0
    conditional, widths = (np.where(np.isfinite(each), each, spreads) for each in (conditional, widths))
    return Place(centre, widths, spreads), offsets, conditional

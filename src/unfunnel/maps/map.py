"""A whole change of coordinates, and the list of the kinds of layer that come with the package."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

import unfunnel.maps.block.layer
import unfunnel.maps.funnels.layer
import unfunnel.maps.ridges
import unfunnel.maps.shapes.layer  # noqa: F401
from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.kernel.linking import Linked
from unfunnel.kernel.transform import Whitened
from unfunnel.maps.affine import Affine
from unfunnel.maps.layer import KINDS, Arrays, Layer, Stored
from unfunnel.maps.sample import Sample

Kind = TypeVar("Kind", bound=Layer)


class Map(NamedTuple):
    """`layers` are in the order that takes whitened coordinates to the model's."""

    dim: int
    layers: tuple[Layer, ...]

    @property
    def linear(self) -> bool:
        return all(layer.linear for layer in self.layers)

    @property
    def cost(self) -> float:
        return sum(layer.cost for layer in self.layers)

    @property
    def log_scale(self) -> float:
        """What must be added to the log Jacobians of `whiten` and of the kernel to make them whole."""
        return sum(layer.log_scale for layer in self.layers)

    @property
    def scales(self) -> Floats:
        """Each coordinate's scale in the innermost layer."""
        return (self.layer(Affine) or Affine.identity(self.dim)).scale

    @property
    def searched(self) -> Layer | None:
        """The searched layer, which maps to the model's coordinates."""
        return next((layer for layer in self.layers[-1:] if layer.searched), None)

    def layer(self, kind: type[Kind]) -> Kind | None:
        return next((layer for layer in self.layers if isinstance(layer, kind)), None)

    def linked(self) -> Linked:
        each = [layer.linked() for layer in self.layers]
        return Linked(np.array([one.table[0] for one in each], np.int64).reshape(-1, 2), each)

    def whiten(self, positions: Floats, gradients: Floats) -> Whitened:
        """Rows of model positions and gradients, in whitened coordinates."""
        self._check(len(positions), positions, gradients)
        total = np.zeros(len(positions))
        for layer in reversed(self.layers):
            positions, gradients, log_jacobians = layer.whiten(positions, gradients)
            total += log_jacobians
        return Whitened(positions, gradients, total)

    def unwhiten(self, whitened: Floats) -> Floats:
        """Rows of whitened positions, in the model's coordinates."""
        self._check(len(whitened), whitened)
        for layer in self.layers:
            whitened = layer.unwhiten(whitened)
        return whitened

    def recentred(self, sample: Sample) -> "Map":
        """The map with its origin at the sample's mean of `z + g`, which is the mean of a unit normal."""
        positions, gradients, _ = self.whiten(*sample)
        affine, *outer = self.layers
        assert isinstance(affine, Affine)
        (centre,) = affine.unwhiten((positions + gradients).mean(axis=0, keepdims=True))
        return map_of(replace(affine, centre=centre), *outer)

    def stored(self) -> Stored:
        """Named numeric arrays, for files."""
        arrays: Stored = {}
        for kind in KINDS:
            layer = self.layer(kind)
            arrays |= layer.stored() if layer else kind.stored_when_absent(self.dim)
        return arrays

    def _check(self, n_rows: int, *arrays: Floats) -> None:
        """Compiled code checks no bounds, so this does."""
        for rows in arrays:
            if np.shape(rows) != (n_rows, self.dim):
                raise InputError(
                    f"The map is for {self.dim} coordinates, but the draws have shape {np.shape(rows)}. "
                    "Use the model that the result came from."
                )


def map_of(*layers: Layer) -> Map:
    """The first layer must be affine."""
    assert isinstance(layers[0], Affine)
    return Map(len(layers[0].centre), layers)


def diagonal_map(centre: Floats, scale: Floats) -> Map:
    return map_of(Affine.diagonal(centre, scale))


def identity_map(dim: int) -> Map:
    return map_of(Affine.identity(dim))


def read_map(stored: Mapping[Any, Any]) -> Map:
    """The map that gave these arrays. A damaged one is refused here, before it can reach compiled code."""
    arrays = Arrays(stored)
    try:
        dim = len(arrays.floats("affine_centre", None))
        return Map(dim, tuple(layer for kind in KINDS if (layer := kind.read(arrays, dim))))
    except (KeyError, ValueError) as error:
        raise InputError(f"The stored map is damaged ({error}). Sample again.") from error

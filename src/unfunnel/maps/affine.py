"""The affine layer: a centre, a scale for each coordinate, and a few stretched directions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import hot
from unfunnel.kernel.linking import Code
from unfunnel.kernel.transform import Whitened
from unfunnel.kernel.vectors import add, dot
from unfunnel.maps.directions import LARGEST_SUBSPACE, SMALL_SUBSPACE, directions
from unfunnel.maps.layer import Arrays, Layer, Problem, Stored, require
from unfunnel.maps.sample import Scaled, scale_sample

# Nanoseconds for each entry of the basis, there and back.
_ENTRY_COST = 0.4
# Past this dimension the small subspace is searched first.
_LOW_DIMENSION = 200
# The large one follows only if the last direction of the small one is still stretched by this factor.
_CLEAR_STRETCH = 2
# Ranks are offered in steps of this factor.
_RANK_STEP = 2


class _AffineTables(NamedTuple):
    centre: Floats
    scale: Floats
    basis: Floats
    stretch: Floats


@hot
def _stretch(tables: _AffineTables, values: Floats) -> None:
    """The operator is its own transpose."""
    for row in range(len(tables.stretch)):
        add(values, (tables.stretch[row] - 1.0) * dot(tables.basis[row], values), tables.basis[row])


@hot
def _transform(tables: _AffineTables, values: Floats, inverse: bool) -> float:
    """Only ever forwards: rows go back through BLAS, in `whiten`."""
    _stretch(tables, values)
    for i in range(len(values)):
        values[i] = tables.centre[i] + tables.scale[i] * values[i]
    return 0.0


@hot
def _pull_back(tables: _AffineTables, gradient: Floats) -> None:
    for i in range(len(gradient)):
        gradient[i] *= tables.scale[i]
    _stretch(tables, gradient)


@dataclass(frozen=True, eq=False)
class Affine(Layer):
    """`v = centre + scale * (z + basis.T @ ((stretch - 1) * (basis @ z)))`, with orthonormal rows."""

    centre: Floats
    scale: Floats
    basis: Floats
    stretch: Floats

    name, place, linear = "affine", 0, True

    @classmethod
    def diagonal(cls, centre: Floats, scale: Floats) -> Self:
        return cls(centre, scale, np.zeros((0, len(centre))), np.zeros(0))

    @classmethod
    def identity(cls, dim: int) -> Self:
        return cls.diagonal(np.zeros(dim), np.ones(dim))

    @classmethod
    def along(cls, scaled: Scaled, basis: Floats | None = None, stretch: Floats | None = None) -> Self:
        """The layer for a sample, with any directions, centred at `mean x + covariance · mean g`."""
        if basis is None or stretch is None:
            return cls.diagonal(scaled.mean + scaled.scale * scaled.mean_gradient, scaled.scale)
        shift = scaled.mean_gradient + ((stretch**2 - 1) * (basis @ scaled.mean_gradient)) @ basis
        return cls(scaled.mean + scaled.scale * shift, scaled.scale, basis, stretch)

    @classmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        """The diagonal, and then ever more directions, those that remove most divergence first."""
        scaled = scale_sample(problem.training, problem.scales)
        yield cls.along(scaled)
        dim, rank = len(scaled.scale), 0
        for most in (SMALL_SUBSPACE, LARGEST_SUBSPACE)[dim <= _LOW_DIMENSION :] if dim > 1 else ():
            basis, stretch = directions(scaled.sample, most)
            wide, steep = (np.square(rows @ basis.T).mean(axis=0) for rows in scaled.sample)
            order = np.argsort(wide * (stretch**-2 - 1) + steep * (stretch**2 - 1))
            # A subspace holds only its leading directions well.
            reach = len(order) // _RANK_STEP if most == SMALL_SUBSPACE else len(order)
            while rank < reach:
                rank = min(max(_RANK_STEP * rank, 1), reach)
                yield cls.along(scaled, basis[order[:rank]], stretch[order[:rank]])
            if not rank or abs(np.log(stretch[order[rank - 1]])) < np.log(_CLEAR_STRETCH):
                return

    def resized(self, sources: Integers) -> Self:
        # A new coordinate is likely to be of a kind with the one before it.
        like = np.maximum.accumulate(np.where(sources >= 0, np.arange(len(sources)), 0))
        basis = self.basis[:, sources] * (sources >= 0)
        return type(self)(
            self.centre[sources[like]],
            self.scale[sources[like]],
            np.linalg.qr(basis.T)[0].T,
            self.stretch[: len(sources)],
        )

    def code(self) -> Code:
        arrays = self.centre, self.scale, self.basis, self.stretch
        return Code(_transform, _pull_back, _AffineTables(*map(np.ascontiguousarray, arrays)))

    def whiten(self, positions: Floats, gradients: Floats) -> Whitened:
        positions, gradients = (positions - self.centre) / self.scale, gradients * self.scale
        if len(self.stretch):
            positions += ((positions @ self.basis.T) * (1 / self.stretch - 1)) @ self.basis
            gradients += ((gradients @ self.basis.T) * (self.stretch - 1)) @ self.basis
        return Whitened(positions, gradients, np.zeros(len(positions)))

    @property
    def log_scale(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    @property
    def cost(self) -> float:
        return _ENTRY_COST * self.basis.size

    def stored(self) -> Stored:
        return {
            "affine_centre": (("coordinate",), self.centre),
            "affine_scale": (("coordinate",), self.scale),
            "affine_basis": (("direction", "coordinate"), self.basis),
            "affine_stretch": (("direction",), self.stretch),
        }

    @classmethod
    def read(cls, arrays: Arrays, dim: int) -> Self:
        scale, stretch = arrays.floats("affine_scale", dim), arrays.floats("affine_stretch", None)
        require((scale > 0).all(), "affine_scale")
        require((stretch > 0).all(), "affine_stretch")
        return cls(
            arrays.floats("affine_centre", dim),
            scale,
            arrays.floats("affine_basis", len(stretch), dim),
            stretch,
        )

"""Learn `u = B(t) w`, from centred coordinates `w` to a model's non-centred ones, and the prior of `u`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled
from unfunnel.structure.forms import Gauge, write_centring
from unfunnel.structure.links import families_of, find_links, gather_effects
from unfunnel.structure.probing import NoStructure, Probe
from unfunnel.structure.scales import NECK, all_children, find_scales
from unfunnel.structure.sparsity import find_entries, symmetric
from unfunnel.structure.tape import LINK, ONE, Tape, run

# The coordinates of variables up to this size are all tried as hyperparameters, up to the second number.
_SMALL_VARIABLE, _MOST_SURE = 16, 100
# An entry of the prior's precision under this is round-off.
_ROUND_OFF = 1e-9


class Prior(NamedTuple):
    """The children's precision is `precision + constraint constraintᵀ`, with a row for each coordinate."""

    precision: sparse.csr_array
    constraint: Floats

    def pull(self, points: Floats) -> Floats:
        pulls = np.asarray(points @ self.precision)
        return pulls + np.outer(points @ self.constraint, self.constraint) if self.constraint.any() else pulls


class Centring(NamedTuple):
    """`B` is the identity where the `hyperparameters` are at their `reference`. Indices are coordinates."""

    hyperparameters: list[int]
    reference: Floats
    children: Integers
    tape: Tape
    diagonal: Integers
    links: NDArray[np.void]
    prior: Prior

    @classmethod
    def absent(cls, dim: int) -> "Centring":
        prior = Prior(sparse.csr_array((dim, dim)), np.zeros(dim))
        return cls([], np.zeros(0), np.zeros(0, int), Tape(), np.full(dim, ONE), np.zeros(0, LINK), prior)

    def centred(self, positions: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """Rows of `w` and of the gradient by it. That by the hyperparameters is left as it is."""
        positions, pulled = np.array(positions, order="C"), np.empty(gradients.shape)
        gradients = np.ascontiguousarray(gradients)
        _centre_rows(*self.tape.arrays(), self.diagonal, self.links, positions, gradients, pulled)
        return positions, pulled


@compiled
def _centre_rows(
    nodes: NDArray[np.void],
    curves: Floats,
    diagonal: Integers,
    links: NDArray[np.void],
    positions: Floats,
    gradients: Floats,
    pulled: Floats,
) -> None:
    values, slopes = np.zeros(len(nodes)), np.zeros((len(nodes), 2))
    for row in range(len(positions)):
        run(nodes, curves, positions[row], values, slopes)
        for i in range(len(diagonal)):
            positions[row, i] /= values[diagonal[i]]
            pulled[row, i] = gradients[row, i] * values[diagonal[i]]
        for link in links:
            positions[row, link.row] -= (
                values[link.node] / values[diagonal[link.row]] * positions[row, link.column]
            )
            pulled[row, link.column] += values[link.node] * gradients[row, link.row]


def find_centring(
    probe: Probe, medians: Floats, scores: Floats, sizes: Integers, rng: np.random.Generator
) -> Centring:
    """`scores` say how like a hyperparameter each coordinate is, and `sizes` how large its variable is."""
    is_small = sizes <= _SMALL_VARIABLE
    suspects, n_sure = np.lexsort((-scores, ~is_small)), min(int(is_small.sum()), _MOST_SURE)
    base, scales = find_scales(probe, medians, suspects, n_sure, rng)

    def gauge_at(base: Floats, left_out: list[int]) -> tuple[Gauge, list[int]]:
        return _new_gauge(probe, base, scales, suspects[~np.isin(suspects, left_out)], n_sure)

    if not scales or not len((first := gauge_at(base, []))[0].children):
        return Centring.absent(len(medians))
    try:
        gauge, hyperparameters, tape, diagonal, links = write_centring(*first, gauge_at, scales, medians, rng)
        prior = _find_prior(gauge, scales, rng)
    except NoStructure:
        # The stand-in may yet find the form of these coordinates as they are written.
        return Centring.absent(len(medians))
    return Centring(
        hyperparameters, gauge.base[hyperparameters], gauge.children, tape, diagonal, links, prior
    )


def _new_gauge(
    probe: Probe, base: Floats, scales: list[int], suspects: Integers, n_sure: int
) -> tuple[Gauge, list[int]]:
    """A gauge, and the hyperparameters that mix its children."""
    gradient, children = all_children(probe, base, scales)
    families = families_of(children, len(base))
    is_child = np.zeros(len(base), bool)
    for family in families:
        is_child[family.members] = True
    # A child with no data of its own has no gradient until it is mixed with others. Nor has a correlation.
    is_unseen = (gradient == 0) & ~is_child

    def masked(points: Floats) -> Floats:
        return np.where(is_child | is_unseen, probe(points), 0.0)

    is_sure = np.arange(len(suspects)) < n_sure
    kept = ~(is_child[suspects] | np.isin(suspects, scales))
    order = np.lexsort((~is_unseen[suspects[kept]], ~is_sure[kept]))
    families, mixers = find_links(masked, base, families, suspects[kept][order], int((is_sure & kept).sum()))
    base = base.copy()
    base[list(mixers)], is_unseen[list(mixers)] = list(mixers.values()), False
    return Gauge(probe, base, masked(base[None])[0], *gather_effects(families, is_unseen)), list(mixers)


def _find_prior(gauge: Gauge, scales: list[int], rng: np.random.Generator) -> Prior:
    """In the neck of every scale, the children's gradient is their prior's."""
    children, neck = gauge.children, gauge.base.copy()
    neck[scales] = NECK
    constraint = np.zeros(len(neck))

    def multiply(vectors: Floats) -> Floats:
        points = np.tile(neck, (len(vectors), 1))
        points[:, children] = vectors
        return -(gauge.probe(points) + np.outer(points @ constraint, constraint))[:, children]

    # A soft constraint on a family's sum adds one number to every entry of its precision.
    for members, _ in sorted(gauge.families, key=lambda family: -len(family.members)):
        if len(members) > 2 and not constraint.any():
            column = multiply(1.0 * (children == members[0])[None])[0, np.isin(children, members)]
            if (common := np.median(column)) > _ROUND_OFF and np.isclose(
                column, common, atol=0
            ).mean() > 1 / 2:
                constraint[members] = np.sqrt(common)
    rows, columns, values = find_entries(multiply, len(children), rng)
    # Equal entries then stay equal, whatever weights they were read with.
    return Prior(symmetric(children[rows], children[columns], values.round(9), len(neck)), constraint)

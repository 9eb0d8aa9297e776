"""What a block says about a posterior. It is read from the precision, not from the order of elimination."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.kernel.linking import Code, link
from unfunnel.kernel.transform import through_layer
from unfunnel.maps.block.plan import BlockPlan
from unfunnel.maps.layer import REAL_SIZE, Description, Funnel
from unfunnel.structure.probing import moved
from unfunnel.structure.tape import INPUT

# A hyperparameter is followed between these quantiles of its draws.
_QUANTILES = 0.01, 0.5, 0.99
# A precision that changes by fewer e-folds than this does not depend on it.
_UNCHANGED = 1e-3
# Inner draws that show how a coordinate's spread changes, and the factor that is worth telling.
_DRAWS, _WIDER = 16, 2.0
_MOST_TOLD = 2


class _Sweep(NamedTuple):
    """One hyperparameter at its quantiles, the others at their medians, and the terms of `H` at each."""

    coordinate: int
    points: Floats
    terms: Floats
    log_precisions: Floats

    @property
    def changed(self) -> Flags:
        return np.ptp(self.log_precisions, axis=0) > _UNCHANGED


def hyperparameters_of(plan: BlockPlan) -> Integers:
    return np.unique(plan.nodes["number"][plan.nodes["kind"] == INPUT]).astype(int)


def funnels_in(plan: BlockPlan, code: Code, positions: Floats) -> list[Funnel]:
    """The funnels of real size over these draws, the largest first."""
    found = []
    for sweep in _sweeps(plan, code, positions):
        locations = _locations(plan, sweep)
        children = sweep.changed & ~locations
        logs = sweep.log_precisions[:, children]
        if (sizes := np.ptp(logs, axis=0)).max(initial=0) >= REAL_SIZE:
            slopes = np.median(np.diff(logs, axis=0), axis=1) / np.diff(sweep.points[:, sweep.coordinate])
            named = (tuple(np.sort(plan.latents[each]).tolist()) for each in (children, locations))
            found.append((sizes.sum(), Funnel(sweep.coordinate, float(max(slopes, key=abs)), *named)))
    return [funnel for _, funnel in sorted(found, reverse=True)]


def description_of(plan: BlockPlan, code: Code, positions: Floats) -> Description:
    template = "Given {}, the sampler treated {} as jointly normal, and whitened them together."
    named, linked = [hyperparameters_of(plan), np.sort(plan.latents)], link([code])
    inner = np.random.default_rng(0).standard_normal((_DRAWS, len(plan.latents)))
    told = []
    for sweep in _sweeps(plan, code, positions):
        points = np.repeat(sweep.points[[0, -1]], _DRAWS, axis=0)
        points[:, plan.latents] = np.tile(inner, (2, 1))
        low, high = (
            each[:, plan.latents].std(axis=0) for each in np.split(through_layer(linked, points, None)[0], 2)
        )
        # Its own children are told of as a funnel.
        factors = np.where(sweep.changed, 1.0, np.nan_to_num(np.maximum(low / high, high / low)))
        if factors.max() > _WIDER:
            told.append((factors.max(), sweep.coordinate, np.sort(plan.latents[factors > _WIDER]).tolist()))
    for factor, coordinate, followers in sorted(told, reverse=True)[:_MOST_TOLD]:
        template += (
            f" Through the others, {{}} sets the scale of {{}}, which varies by a factor of {factor:.0f}."
        )
        named += [np.array([coordinate]), np.array(followers)]
    return Description(template, [each.tolist() for each in named])


def _sweeps(plan: BlockPlan, code: Code, positions: Floats) -> Iterator[_Sweep]:
    if not len(positions):
        return
    quantiles, linked, terms = np.quantile(positions, _QUANTILES, axis=0), link([code]), plan.terms
    on_diagonal = terms["row"] == terms["column"]

    def nodes_at(point: Floats) -> Floats:
        through_layer(linked, point[None], None)
        return np.array(code.tables.node_values)

    for coordinate in hyperparameters_of(plan).tolist():
        points = moved(quantiles[1], coordinate, quantiles[:, coordinate])
        nodes = np.array([nodes_at(point) for point in points])
        values = nodes[:, terms["node"]] * terms["coefficient"]
        diagonals = [
            np.bincount(terms["row"][on_diagonal], row[on_diagonal], len(plan.latents)) for row in values
        ]
        yield _Sweep(coordinate, points, values, np.log(np.abs(diagonals) / nodes[:, plan.diagonal] ** 2))


def _locations(plan: BlockPlan, sweep: _Sweep) -> Flags:
    """A group's mean feels its scale too, but is tied by it to most of the children, as no child is."""
    terms, size = plan.terms, len(plan.latents)
    ties = (terms["column"] >= 0) & (terms["row"] != terms["column"]) & (np.ptp(sweep.terms, axis=0) > 0)
    pairs = np.unique(terms["row"][ties] * size + terms["column"][ties])
    counts = np.bincount(np.concatenate(np.divmod(pairs, size)), minlength=size)
    typical = np.median(counts[sweep.changed]) if sweep.changed.any() else 0
    return sweep.changed & (2 * counts >= sweep.changed.sum()) & (counts > typical)

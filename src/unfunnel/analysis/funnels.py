"""Funnels: which parameter sets the scale of which others, and whether the draws reached both ends."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.analysis.stein import standard_error
from unfunnel.analysis.transitions import divergence_ranks
from unfunnel.arrays import Floats
from unfunnel.maps import sample as draws
from unfunnel.maps.block.layer import Block
from unfunnel.maps.layer import KINDS, Funnel, Problem
from unfunnel.maps.map import Map
from unfunnel.store.columns import PosteriorColumns
from unfunnel.store.thinned import LEAST_ROWS, ThinnedSample, rows_of
from unfunnel.wording import variable_of

#: An end of a funnel is this share of the draws.
_END = 0.2
#: An end was missed if it falls this far short, and by this many standard errors. Of a classical
#: sampler a miss is to be expected, so it takes less to show one.
_SHORTFALL = 0.2
_PLAIN_SHORTFALL = 0.5
_ADAPTIVE_ERRORS = 4.5
_CLASSICAL_ERRORS = 3.0
#: A search costs milliseconds a coordinate. Past the first dimension it needs a hint from the
#: gradients, and past the second also some trouble to explain.
_SMALL, _LARGE = 30, 250
_KURTOSIS_ERRORS = 8
#: Chains mix well if every ESS is over this share of the draws.
_WELL_MIXED = 0.1
_MOST_FINDINGS = 5
_MOST_TESTED = 10


class _End(NamedTuple):
    """The neck or the mouth. Weak signs leave it neither `missed` nor `reached`."""

    name: str
    missed: bool
    reached: bool


def funnels_of(sample: ThinnedSample) -> list[Funnel]:
    """The funnels that the run's map straightened; failing any, those that the draws reveal."""
    return learned_funnels(sample) or _revealed(sample)[1]


def learned_funnels(sample: ThinnedSample) -> list[Funnel]:
    return _straightened(sample.map, sample)[1]


def searched_map(sample: ThinnedSample) -> Map:
    """The first layer that a search of the draws finds, as a map of its own. Without one it has no layers."""
    rows = draws.Sample(rows_of(sample.positions), rows_of(sample.gradients))
    problem = Problem(rows, np.zeros(0), np.ones(rows.dim), math.inf)
    with np.errstate(all="ignore"):
        found = (layer for kind in KINDS if kind.searched for layer in kind.fit(problem))
        return Map(rows.dim, tuple(itertools.islice(found, 1)))


def funnel_findings(facts: Facts, sample: ThinnedSample, problems: list[Finding]) -> Iterator[Finding]:
    outer, funnels = _straightened(sample.map, sample)
    straightened = bool(funnels)
    if not funnels and (problems or (not facts.adaptive and len(sample.names) <= _LARGE)):
        outer, funnels = _revealed(sample)
    if not funnels:
        return
    # With its children whitened, a scale's gradient is nearly that of its own marginal density.
    positions, scores = sample.through(outer)
    families: dict[tuple[str, bool], list[Funnel]] = {}
    for funnel in funnels:
        families.setdefault((variable_of(sample.names[funnel.scale]), funnel.exponent > 0), []).append(funnel)
    for family in list(families.values())[:_MOST_FINDINGS]:
        ends = [
            end for each in family[:_MOST_TESTED] for end in _ends(facts, sample, each, positions, scores)
        ]
        yield _finding(facts, sample, family, ends, straightened, problems)


def layer_findings(say: Phrases, sample: ThinnedSample) -> Iterator[Finding]:
    """What the map has to say, other than of funnels."""
    layer = sample.map.searched if sample.map else None
    if layer and (said := layer.describe(rows_of(sample.positions))):
        sets = [[sample.names[i] for i in coordinates] for coordinates in said.coordinates]
        named = tuple(dict.fromkeys(name for names in sets for name in names))
        yield Finding(layer.name, named, said.template.format(*map(say.listed, sets)), ok=True)


def _straightened(map: Map | None, sample: ThinnedSample) -> tuple[Map, list[Funnel]]:
    """The map's searched layer, as a map of its own, and the funnels that it straightens."""
    if layer := map.searched if map else None:
        return Map(len(sample.names), (layer,)), layer.funnels(rows_of(sample.positions))
    return Map(len(sample.names), ()), []


def _revealed(sample: ThinnedSample) -> tuple[Map, list[Funnel]]:
    gradients = rows_of(sample.gradients)
    rows, dim = gradients.shape
    promising = rows > 0
    if promising and dim > _SMALL:
        # A child's gradient is a mixture of scales, so its kurtosis is far above a normal's.
        squares = np.square(gradients - gradients.mean(axis=0))
        kurtosis = np.square(squares).mean(axis=0) / np.square(squares.mean(axis=0))
        promising = (kurtosis > 3 + _KURTOSIS_ERRORS * math.sqrt(24 / rows)).any()
    return _straightened(searched_map(sample) if promising else None, sample)


def _ends(
    facts: Facts, sample: ThinnedSample, funnel: Funnel, positions: Floats, scores: Floats
) -> Iterator[_End]:
    errors = _ADAPTIVE_ERRORS if facts.adaptive else _CLASSICAL_ERRORS
    values, slopes = positions[..., funnel.scale], scores[..., funnel.scale]
    for name, low in (("neck", funnel.exponent < 0), ("mouth", funnel.exponent > 0)):
        sign = 1 if low else -1
        shortfall, error = 0.0, math.inf
        if values.size >= LEAST_ROWS:
            shortfall, error = low_end_shortfall(sign * values, sign * slopes)
        missed = shortfall > max(_SHORTFALL, errors * error)
        # A chain that sticks at the edge inflates the error, and is no sign that the end was reached.
        missed |= not facts.adaptive and shortfall > max(_PLAIN_SHORTFALL, error)
        if name == "neck" and not facts.adaptive and len(sample.divergence_starts):
            rank = divergence_ranks(sample)[funnel.scale]
            missed |= (rank if low else 1 - rank) < _END
        yield _End(name, missed, reached=shortfall + 2 * error < 2 * _SHORTFALL)


def low_end_shortfall(values: Floats, scores: Floats) -> tuple[float, float]:
    """How far the lowest draws fall short of the tail that the density has, from 0 to 1, and its error.

    With `q` a low quantile, Stein's identity makes the mean of `(q − y)·score` below `q` exactly 1.
    Draws that stop while the density goes on make it less.
    """
    depths = np.maximum(np.quantile(values, _END) - values, 0)
    terms = np.where(depths > 0, 1 - depths * scores, 0) / _END
    return float(terms.mean()), standard_error(terms)


def _finding(
    facts: Facts,
    sample: ThinnedSample,
    family: list[Funnel],
    ends: list[_End],
    straightened: bool,
    problems: list[Finding],
) -> Finding:
    """`family` holds the funnels of one variable's entries."""
    missed = {end.name for end in ends if end.missed}
    # Chains that mix badly can pass the test of an end by luck.
    unproven = {end.name for end in ends if problems or not end.reached}
    first, say = family[0], facts.say
    scales = [sample.names[funnel.scale] for funnel in family]
    children = [sample.names[i] for i in sorted({child for funnel in family for child in funnel.children})]
    locations = [sample.names[i] for i in first.locations]
    around = f" around {say.listed(locations)}" if locations and len(family) == 1 else ""
    verb = "set" if scales[1:] else "sets"
    sentences = [f"{say.listed(scales)} {verb} the scale of {say.listed(children)}{around}."]
    # A run that is merely short has a low ESS and a noisy R-hat, which are no fault of the funnel's.
    least = np.fmin.reduce(facts.screen.mixing.ess, initial=np.inf)
    is_short = least > _WELL_MIXED * facts.columns.chains * facts.columns.draws
    faults = [each for each in problems if not (is_short and each.kind in ("rhat", "low_ess"))]
    blamed = {variable_of(name) for fault in faults for name in fault.parameters}
    if straightened and not blamed.isdisjoint(map(variable_of, scales + children)):
        sentences.append("The sampler allowed for this funnel, but the chains did not then mix well in it.")
        straightened = False
    elif straightened:
        sentences.append("The sampler straightened this funnel.")
    for end in sorted(missed, reverse=True):
        side = "low" if (end == "neck") == (first.exponent < 0) else "high"
        sentences.append(f"The {end} was not reached, so {side} values of {say.listed(scales)} are missing.")
    if not (missed or unproven):
        sentences.append("The draws reached both its neck and its mouth.")
    elif not (missed or straightened):
        doubted = " or its ".join(sorted(unproven, reverse=True))
        sentences.append(f"The draws do not show that its {doubted} was reached.")
    if missed or not straightened:
        sentences.append(_remedy(facts, sample, first))
    # One step size seldom gets into a neck, so a classical run has to show that it did.
    ok = not missed and (facts.adaptive or "neck" not in unproven)
    return Finding("funnel", (*scales, *children), " ".join(sentences), ok)


def _remedy(facts: Facts, sample: ThinnedSample, funnel: Funnel) -> str:
    say, scale = facts.say, sample.names[funnel.scale]
    child = Counter(variable_of(sample.names[i]) for i in funnel.children).most_common(1)[0][0]
    opening = "It may help to" if facts.adaptive else "Use unfunnel's default method, or"
    # A log standard deviation has the power 1, and a log variance one half.
    power = next((usual for usual in (0.5, 1) if abs(abs(funnel.exponent) / 2 / usual - 1) < 0.35), None)
    # A block has allowed for either form already.
    is_undone = sample.map is not None and sample.map.layer(Block) is not None
    if say.has_formula or is_undone:
        change = f"give `{say.name(scale)}` a firmer prior"
        if not is_undone and say.language == "bambi" and power and scale.split("[")[0].endswith("_sigma"):
            change += f", or build the model with `noncentered={funnel.exponent < 0}`"
    elif power is None:
        change = f"write the model so that the spread of `{child}` does not depend on `{say.name(scale)}`"
    elif funnel.exponent > 0:
        change = f"write the centred form: make the product of `{child}` and its scale the parameter"
    else:
        change = f"write the non-centred form: {_non_centred(facts, sample, funnel, child, power)}"
    return f"{opening} {change}."


def _non_centred(facts: Facts, sample: ThinnedSample, funnel: Funnel, child: str, power: float) -> str:
    language, scale, raw = facts.say.language, sample.names[funnel.scale], f"{child}_raw"
    entries = [index for index, name in enumerate(sample.names) if variable_of(name) == child]
    held = facts.columns.variables.get(child)
    if held is not None and (
        math.prod(held.shape[2:]) != len(entries)
        or not _is_unconstrained(facts, sample.names[entries[0]], sample.positions[..., entries[0]])
    ):
        return (
            f"sample `{raw}` with the same constraint as `{child}` and a scale of 1, and compute `{child}` "
            "from it and the scale"
        )
    if language == "numpyro":
        return f'`numpyro.handlers.reparam(model, {{"{child}": LocScaleReparam(0)}})`'
    prefix = "pm.math." if language == "pymc" else ""
    if _is_unconstrained(facts, scale, sample.positions[..., funnel.scale]):
        width = f"{prefix}exp({scale})" if power == 1 else f"{prefix}exp({scale} / 2)"
    else:
        width = scale if power == 1 else f"{prefix}sqrt({scale})"
    places = [sample.names[i] for i in funnel.locations]
    centre = "prior_mean + " if places[1:] else "".join(f"{place} + " for place in places)
    priors = {"stan": f"`{raw} ~ normal(0, 1)`", "pymc": f'`{raw} = pm.Normal("{raw}", 0, 1, shape=...)`'}
    return f"`{child} = {centre}{width} * {raw}`, with {priors.get(language, f'a standard normal `{raw}`')}"


def _is_unconstrained(facts: Facts, name: str, coordinates: Floats) -> bool:
    """Whether a parameter's values are its coordinates. Otherwise a scale's coordinate is about its log."""
    if variable_of(name) in facts.columns.variables:
        entries = PosteriorColumns(facts.fit, [variable_of(name)])
        if name in (names := entries.names()):
            values = entries.take([names.index(name)])
            return bool(values.min() - 1e-3 <= coordinates.min() <= coordinates.max() <= values.max() + 1e-3)
    return False

"""Funnels: which parameter sets the scale of which others, and whether the draws reached both ends."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.diagnostics.columns import Columns
from unfunnel.diagnostics.evidence import Evidence
from unfunnel.diagnostics.findings import Finding, listed, variable_of
from unfunnel.diagnostics.sample import Sample
from unfunnel.diagnostics.stein import LEAST_ROWS, standard_error
from unfunnel.diagnostics.transitions import divergence_ranks
from unfunnel.kernel.layers import Map, identity_map
from unfunnel.warmup.describe import Funnel, fit_funnel_layer, funnels_in

#: An end of a funnel is this share of the draws.
_END = 0.2
#: An end was missed if it falls this far short, and by this many standard errors. Where nothing
#: has straightened the funnel a miss is to be expected, so it takes less evidence.
_SHORTFALL = 0.2
_STRAIGHTENED_ERRORS = 4.5
_RAW_ERRORS = 3.0
#: Past this dimension a search is slow, and is made only to explain some trouble.
_ALWAYS_SEARCHED = 250
_MOST_FINDINGS = 5
_MOST_TESTED = 10


def funnels_of(sample: Sample) -> list[Funnel]:
    """The funnels that the run's map straightened; failing any, those that the draws reveal."""
    learned = [] if sample.map is None else funnels_in(sample.map, sample.positions)
    return learned or funnels_in(_fitted_layer(sample), sample.positions)


def funnel_findings(evidence: Evidence, sample: Sample, troubled: bool) -> Iterator[Finding]:
    layer = identity_map(len(sample.names))
    if sample.map is not None:
        layer = layer._replace(funnels=sample.map.funnels)
    funnels = funnels_in(layer, sample.positions)
    straightened = bool(funnels)
    if not funnels and (troubled or (not evidence.adaptive and len(sample.names) <= _ALWAYS_SEARCHED)):
        layer = _fitted_layer(sample)
        funnels = funnels_in(layer, sample.positions)
    if not funnels:
        return
    # With its children whitened, a scale's gradient is nearly that of its own marginal density.
    positions, scores = sample.through(layer)
    families: dict[tuple[str, bool], list[Funnel]] = {}
    for funnel in funnels:
        families.setdefault((variable_of(sample.names[funnel.scale]), funnel.exponent > 0), []).append(funnel)
    for family in list(families.values())[:_MOST_FINDINGS]:
        missed = None
        if positions.shape[0] * positions.shape[1] >= LEAST_ROWS:
            ends = (_missed_ends(evidence, sample, each, positions, scores) for each in family[:_MOST_TESTED])
            missed = set().union(*ends)
        yield _finding(evidence, sample, family, straightened, missed)


def _fitted_layer(sample: Sample) -> Map:
    if not sample.positions.size:
        return identity_map(len(sample.names))
    return fit_funnel_layer(sample.positions, sample.gradients)


def _missed_ends(
    evidence: Evidence, sample: Sample, funnel: Funnel, positions: Floats, scores: Floats
) -> set[str]:
    missed = set()
    errors = _STRAIGHTENED_ERRORS if evidence.adaptive else _RAW_ERRORS
    towards_mouth = -np.sign(funnel.exponent)
    for end, sign in (("neck", towards_mouth), ("mouth", -towards_mouth)):
        shortfall, error = low_end_shortfall(
            sign * positions[..., funnel.scale], sign * scores[..., funnel.scale]
        )
        if shortfall > max(_SHORTFALL, errors * error):
            missed.add(end)
    if not evidence.adaptive and len(sample.divergence_starts):
        rank = divergence_ranks(sample)[funnel.scale]
        if (rank if towards_mouth > 0 else 1 - rank) < _END:
            missed.add("neck")
    return missed


def low_end_shortfall(values: Floats, scores: Floats) -> tuple[float, float]:
    """How far the lowest draws fall short of the tail that the density has, from 0 to 1, and its error.

    With `q` a low quantile, Stein's identity makes the mean of `(q − y)·score` below `q` exactly 1.
    Draws that stop while the density goes on make it less.
    """
    depths = np.maximum(np.quantile(values, _END) - values, 0)
    terms = np.where(depths > 0, 1 - depths * scores, 0) / _END
    return float(terms.mean()), standard_error(terms)


def _finding(
    evidence: Evidence, sample: Sample, family: list[Funnel], straightened: bool, missed: set[str] | None
) -> Finding:
    """`family` holds the funnels of one variable's entries. `missed` is None where the draws are too few."""
    first = family[0]
    scales = [sample.names[funnel.scale] for funnel in family]
    children = [sample.names[i] for i in sorted({child for funnel in family for child in funnel.children})]
    locations = [sample.names[i] for i in first.locations]
    around = f" around {listed(locations)}" if locations and len(family) == 1 else ""
    sentences = [f"{listed(scales)} set{'' if scales[1:] else 's'} the scale of {listed(children)}{around}."]
    if straightened:
        sentences.append("The sampler straightened this funnel.")
    for end in sorted(missed or (), reverse=True):
        side = "low" if (end == "neck") == (first.exponent < 0) else "high"
        sentences.append(
            f"The {end} was not reached, so {side} values of `{variable_of(scales[0])}` are missing."
        )
    if not straightened and missed == set():
        sentences.append("As far as the gradients show, the draws reached both its neck and its mouth.")
    if missed or not straightened:
        sentences.append(_remedy(evidence, sample, first))
    return Finding("funnel", (*scales, *children), " ".join(sentences), ok=not missed)


def _remedy(evidence: Evidence, sample: Sample, funnel: Funnel) -> str:
    child = Counter(variable_of(sample.names[i]) for i in funnel.children).most_common(1)[0][0]
    opening = "It may help to write" if evidence.adaptive else "Use unfunnel's default method, or write"
    if funnel.exponent > 0:
        return f"{opening} the centred form: make the product of `{child}` and its scale the parameter."
    places = [sample.names[i] for i in funnel.locations]
    centre = "mean + " if places[1:] else "".join(f"{place} + " for place in places)
    width = _width(evidence, sample, funnel)
    return (
        f"{opening} the non-centred form: `{child} = {centre}{width} * {child}_raw`, "
        f"with `{child}_raw ~ normal(0, 1)`."
    )


def _width(evidence: Evidence, sample: Sample, funnel: Funnel) -> str:
    """The children's standard deviation, as a formula in the scale's own, constrained value."""
    name, power = sample.names[funnel.scale], -funnel.exponent / 2
    power = next((usual for usual in (0.5, 1.0) if abs(power / usual - 1) < 0.25), power)
    if _is_unconstrained(evidence, name, sample.positions[..., funnel.scale]):
        return f"exp({name})" if power == 1 else f"exp({power:.2g} * {name})"
    return {0.5: f"sqrt({name})", 1.0: name}.get(power, f"pow({name}, {power:.2g})")


def _is_unconstrained(evidence: Evidence, name: str, coordinates: Floats) -> bool:
    """Whether a parameter's values are its coordinates. Otherwise a scale's coordinate is about its log."""
    if variable_of(name) in evidence.columns.variables:
        entries = Columns(evidence.fit, [variable_of(name)])
        if name in (names := entries.names()):
            values = entries.take([names.index(name)])
            return bool(values.min() - 1e-3 <= coordinates.min() <= coordinates.max() <= values.max() + 1e-3)
    return False

"""The finding of an undeclared bound: a wall at which the density ends while it is still high."""

from collections.abc import Iterator

import numpy as np

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.analysis.stein import standard_error
from unfunnel.store.columns import json_attribute
from unfunnel.store.thinned import LEAST_ROWS, rows_of
from unfunnel.warmup.orbits import REFINED_NUTS

# Overflow in a far tail ends fewer of the transitions than this.
LEAST_SHARE = 0.01
# The standard errors by which a coordinate's gradient must show the wall.
_CLEAR = 4.0
_BY_PRIOR = "Give the parameter a prior that ends at that bound, such as "
_HOW_TO_DECLARE = {
    "stan": "Declare the bound on the parameter, as in `real<lower=0>`.",
    "brms": "Declare the bound with `lb` or `ub` in the parameter's `prior`.",
    "pymc": _BY_PRIOR + "`pm.HalfNormal` or `pm.Truncated`.",
    "bambi": _BY_PRIOR + '`bmb.Prior("TruncatedNormal", ...)`.',
    "numpyro": _BY_PRIOR + "`dist.HalfNormal` or `dist.TruncatedNormal`.",
}


def wall_findings(facts: Facts) -> Iterator[Finding]:
    """By Stein's identity, `E[f·g + f′]` is `f` times the density at a coordinate's walls, and otherwise 0.

    Here `f` is the distance below or above the median, so that each side is tested apart.
    """
    diverging, halvings, sample = facts.statistic("diverging"), facts.statistic("refinement"), facts.sample
    is_native = (json_attribute(facts.fit, "settings", dict) or {}).get("engine") == "native"
    if diverging is None or halvings is None or sample is None or not (facts.adaptive and is_native):
        return
    # Refinement gives up early only at a point of no density.
    at_wall = (diverging != 0) & (halvings < REFINED_NUTS.integrator.max_halvings)
    if len(rows_of(sample.positions)) < LEAST_ROWS or at_wall.mean() <= LEAST_SHARE:
        return
    offsets = sample.positions - np.median(sample.positions, axis=(0, 1))
    found: dict[str, None] = {}
    for beyond in offsets < 0, offsets > 0:
        terms = beyond * (offsets * sample.gradients + 1)
        index = int(np.nan_to_num(terms.mean(axis=(0, 1)) / terms.std(axis=(0, 1))).argmax())
        if terms[..., index].mean() > _CLEAR * standard_error(terms[..., index]):
            found[sample.names[index]] = None
    if found:
        remedy = _HOW_TO_DECLARE.get(facts.say.language, "Declare the bound with the model's `bounds`.")
        text = (
            f"There is an undeclared bound on {facts.say.listed(found)}: the density ends at a wall, which "
            f"{at_wall.mean():.0%} of the transitions ran into. That makes sampling slow. {remedy}"
        )
        yield Finding("bound", tuple(found), text)

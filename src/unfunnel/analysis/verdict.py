"""The verdict on a run: whether its draws can be trusted, what is hard, and what to change."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import xarray as xr

from unfunnel.analysis.facts import Facts, gather
from unfunnel.analysis.findings import Finding, Verdict
from unfunnel.analysis.funnels import funnel_findings, layer_findings
from unfunnel.analysis.modes import weight_findings
from unfunnel.analysis.movement import modes_findings, resonance_findings, stuck_findings
from unfunnel.analysis.precision import precision_findings
from unfunnel.analysis.ridges import ridge_findings
from unfunnel.analysis.stein import bias_findings
from unfunnel.analysis.tails import heavy_tail_findings
from unfunnel.analysis.transitions import depth_findings, divergence_findings, energy_findings
from unfunnel.analysis.walls import wall_findings
from unfunnel.cores import on_cores
from unfunnel.models.contract import Model
from unfunnel.store.columns import as_tree
from unfunnel.wording import counted

#: Any other note of a run is a problem.
_HARMLESS_NOTES = ("restart", "refinement", "rejections", "simulated", "relabelling")


def diagnose(fit: xr.DataTree, model: Model | None = None) -> Verdict:
    """Say whether the draws of `fit` can be trusted, and why.

    A result of `unfunnel.sample` needs no model. Another sampler's needs it for the checks that use
    gradients: funnels, unidentified directions and bias. Draws that do not fit it are refused.
    """
    return diagnose_on_cores(as_tree(fit), model, None)


def diagnose_on_cores(fit: xr.DataTree, model: Model | None, cores: int | None) -> Verdict:
    """`diagnose` on at most this many threads, or with None on all that the process may use."""
    # A figure that does not exist is NaN, which passes no threshold.
    with np.errstate(all="ignore"), on_cores(cores):
        facts = gather(fit, model)
        resonance = list(resonance_findings(facts))
        causes = resonance or [*stuck_findings(facts), *(list(weight_findings(fit)) or modes_findings(facts))]
        symptoms = [
            *divergence_findings(facts),
            *precision_findings(facts),
            *energy_findings(facts),
            *depth_findings(facts),
        ]
        geometry = _geometry_findings(facts, [each for each in (*causes, *symptoms) if not each.ok])
        findings = [*_run_findings(facts), *causes, *geometry, *symptoms, *heavy_tail_findings(facts)]
    return Verdict(tuple(sorted(findings, key=lambda finding: finding.ok)))


def _run_findings(facts: Facts) -> Iterator[Finding]:
    notes = facts.notes
    # This one is part of the finding on divergences.
    notes.pop("probed", None)
    if facts.fit.attrs.get("partial"):
        notes.setdefault(
            "partial", f"The run ended early, with {counted(facts.columns.draws, 'draw')} a chain."
        )
    for kind, text in notes.items():
        yield Finding(kind, (), text, ok=kind in _HARMLESS_NOTES)


def _geometry_findings(facts: Facts, problems: list[Finding]) -> Iterator[Finding]:
    if facts.sample is None:
        message = "These draws hold no gradients. Give the model too, to look for funnels, ridges and bias."
        if not any(finding.kind == "simulated" for finding in _run_findings(facts)):
            yield Finding("no_model", (), message, ok=True)
        return
    if walls := list(wall_findings(facts)):
        # The other checks assume that the density fades away at its edges.
        yield from walls
        return
    if facts.statistic("mode") is not None:
        # Funnels and ridges belong to one mode, and the map to one mode's draws.
        yield from () if problems else bias_findings(dataclasses.replace(facts.sample, map=None))
        return
    funnels = list(funnel_findings(facts, facts.sample, problems))
    yield from funnels
    yield from layer_findings(facts.sample)
    yield from ridge_findings(facts.sample, {name for funnel in funnels for name in funnel.parameters})
    # Any trouble breaks Stein's identity too, so it is news only when all else is well.
    if not problems and all(funnel.ok for funnel in funnels):
        yield from bias_findings(facts.sample)

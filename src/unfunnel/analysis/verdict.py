"""The verdict on a run: whether its draws can be trusted, what is hard, and what to change."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import xarray as xr

from unfunnel.analysis.audience import PYTHON, Audience
from unfunnel.analysis.facts import Facts, gather
from unfunnel.analysis.findings import Finding, Verdict
from unfunnel.analysis.funnels import funnel_findings, layer_findings
from unfunnel.analysis.improper import improper_findings
from unfunnel.analysis.jumps import note_any_jump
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
from unfunnel.models.given import AnyModel, as_model
from unfunnel.store.columns import as_tree
from unfunnel.wording import counted

#: Any other note of a run is a problem.
HARMLESS_NOTES = ("restart", "refinement", "rejections", "simulated", "relabelling", "structure", "jump")
#: What the author of a formula can do, in place of a note's advice on the model's code.
_FORMULA_ADVICE = {
    "hidden_mass": "If {starts} does not mend it, give that parameter a firmer prior.",
    "relabelling": "To give it one, give the components different priors.",
    "exchangeable": "To give it one, give the components different priors.",
}
#: A run is slow past this many gradients for each effective draw. An easy posterior takes a tenth of it.
_SLOW = 50


def diagnose(fit: xr.DataTree, model: AnyModel | None = None) -> Verdict:
    """Say whether the draws of `fit` can be trusted, and why.

    A result of `unfunnel.sample` needs no model. Another sampler's needs it for the checks that use
    gradients: funnels, unidentified directions and bias. Draws that do not fit it are refused.
    """
    return verdict_for(PYTHON, as_tree(fit), None if model is None else as_model(model))


def verdict_for(
    audience: Audience, fit: xr.DataTree, model: Model | None = None, cores: int | None = None
) -> Verdict:
    """`diagnose` in the words of this audience, on at most `cores` threads."""
    verdict = _judged(audience, fit, model, cores)
    if model is not None and not verdict.ok and note_any_jump(fit := fit.copy(), model, verdict):
        return _judged(audience, fit, model, cores)
    return verdict


def _judged(audience: Audience, fit: xr.DataTree, model: Model | None, cores: int | None) -> Verdict:
    # A figure that does not exist is NaN, which passes no threshold.
    with np.errstate(all="ignore"), on_cores(cores):
        facts = gather(fit, model, audience)
        findings = _findings(facts, audience.reads_notes)
    named = (
        dataclasses.replace(each, parameters=tuple(dict.fromkeys(map(facts.say.name, each.parameters))))
        for each in sorted(findings, key=lambda finding: finding.ok)
    )
    return Verdict(tuple(named), _was_slow(facts), facts.say.for_notes)


def _findings(facts: Facts, with_notes: bool) -> list[Finding]:
    causes = list(resonance_findings(facts)) or [
        *stuck_findings(facts),
        *(list(weight_findings(facts)) or modes_findings(facts)),
    ]
    symptoms = [
        *divergence_findings(facts),
        *precision_findings(facts),
        *energy_findings(facts),
        *depth_findings(facts),
    ]
    problems = [each for each in (*causes, *symptoms) if not each.ok]
    if facts.sample and (improper := list(improper_findings(facts, facts.sample, bool(problems)))):
        # Every other problem follows from this one, and its remedy would mislead.
        return improper + [each for each in _run_findings(facts) if each.ok or each.kind == "partial"]
    findings = [*_run_findings(facts), *causes, *_geometry_findings(facts, problems), *symptoms]
    if with_notes or not all(each.ok for each in findings):
        findings += [*_geometry_notes(facts, findings), *heavy_tail_findings(facts)]
    return findings


def _was_slow(facts: Facts) -> bool:
    least = np.fmin.reduce(facts.screen.mixing.ess, initial=np.inf)
    return facts.method is not None and bool(facts.fit.attrs.get("n_gradients", 0) > _SLOW * least)


def _run_findings(facts: Facts) -> Iterator[Finding]:
    notes = facts.notes
    # This one is part of the finding on divergences.
    notes.pop("probed", None)
    if facts.fit.attrs.get("partial"):
        notes.setdefault(
            "partial", f"The run ended early, with {counted(facts.columns.draws, 'draw')} a chain."
        )
    for kind, text in notes.items():
        advice = _FORMULA_ADVICE.get(kind, "") * facts.say.has_formula
        advice = advice.format(starts=facts.say.keyword("starts", 64))
        yield Finding(kind, (), f"{facts.say.note(text)} {advice}".strip(), ok=kind in HARMLESS_NOTES)


def _geometry_findings(facts: Facts, problems: list[Finding]) -> Iterator[Finding]:
    if facts.sample is None:
        message = "Funnels, ridges and bias were not looked for, since that needs the model. Give it too."
        if not any(finding.kind == "simulated" for finding in _run_findings(facts)):
            yield Finding("no_model", (), message, ok=True)
        return
    if walls := list(wall_findings(facts)):
        # The other checks assume that the density fades away at its edges.
        yield from walls
        return
    # Any trouble breaks Stein's identity too, as a jump does, so it is news only when all else is well.
    is_smooth = not problems and "jump" not in facts.notes
    if facts.statistic("mode") is not None:
        # Funnels and ridges belong to one mode, and the map to one mode's draws.
        yield from bias_findings(facts.say, dataclasses.replace(facts.sample, map=None)) if is_smooth else ()
        return
    funnels = list(funnel_findings(facts, facts.sample, problems))
    yield from funnels
    if is_smooth and all(funnel.ok for funnel in funnels):
        yield from bias_findings(facts.say, facts.sample)


def _geometry_notes(facts: Facts, findings: list[Finding]) -> Iterator[Finding]:
    if facts.sample and facts.statistic("mode") is None and all(each.kind != "bound" for each in findings):
        yield from layer_findings(facts.say, facts.sample)
        penalised = {name for each in findings if each.kind == "funnel" for name in each.parameters}
        yield from ridge_findings(facts.say, facts.sample, penalised)

"""`evidence`: the marginal likelihood, which is the integral of a model's density over that of its prior."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import xarray as xr

from unfunnel.analysis.evidence import Integral, integral
from unfunnel.analysis.findings import Finding, SamplingWarning, Verdict
from unfunnel.errors import UnfunnelError
from unfunnel.models.contract import Model, PriorMass
from unfunnel.models.given import AnyModel, as_model
from unfunnel.sampling import sample_and_judge
from unfunnel.store.columns import as_tree
from unfunnel.store.settings import Request, random_seed
from unfunnel.store.thinned import model_of
from unfunnel.warmup.methods import check_count
from unfunnel.wording import joined, wrapped

#: A prior whose log mass is within this many standard errors of 0, or this rounding, is a normalised one.
_ERRORS, _ROUNDING = 4, 1e-4


@dataclass(frozen=True, repr=False)
class Evidence:
    """The log evidence and its standard error.

    It is a marginal likelihood if `normalised`, which says that the whole prior was given a mass of 1.
    `findings` says what was noticed, and `ok` is false if the figure should not be trusted as it is.
    """

    log_value: float
    error: float
    findings: tuple[Finding, ...] = ()
    normalised: bool = False

    @property
    def ok(self) -> bool:
        return Verdict(self.findings).ok

    def __repr__(self) -> str:
        lines = [
            f"The log evidence is {self.log_value:.4f}, with a standard error of {self.error:.2g}.",
            "It is the marginal likelihood, with the prior normalised over the parameters' support."
            if self.normalised
            else "It is an integral of the density as written, whose prior is not known to have a mass of 1.",
            *(f"- Problem ({finding.kind}): {finding.message}" for finding in self.findings),
        ]
        return "\n".join(wrapped(line, "  " * line.startswith("-")) for line in lines)


def evidence(model: AnyModel, fit: xr.DataTree, *, seed: int | None = None) -> Evidence:
    """The log marginal likelihood, as `.log_value`, and its standard error, as `.error`.

    The constants that Stan's `~` drops are put back, and the prior is normalised over the declared support.
    A model from a function or from BridgeStan shows no prior, so its density is integrated as it is.

    Args:
        model: The model, with the data that made the draws.
        fit: Its draws, ours or another sampler's.
        seed: Fixes the proposals. Without one they follow the fit's own seed.

    Warns:
        SamplingWarning: When the draws or the error bar cannot be trusted, or a parameter's prior is improper
            or cannot be told from the likelihood.
    """
    found = weigh(as_model(model), as_tree(fit), seed)
    if not found.ok:
        warnings.warn(str(found), SamplingWarning, stacklevel=2)
    return found


def weigh(model: Model, fit: xr.DataTree, seed: int | None) -> Evidence:
    model = model_of(fit, model)
    if seed is None:
        seed = int(fit.attrs["seed"]) if "unfunnel_version" in fit.attrs else random_seed()
    check_count("seed", seed, 0)
    whole = integral(model, fit, seed)
    if (prior := model.prior_mass(whole.position)) is None:
        return Evidence(whole.log_value, whole.error, whole.findings)
    log_mass, error, findings = _mass_of(prior, seed)
    return Evidence(
        whole.log_value - log_mass, math.hypot(whole.error, error), (*whole.findings, *findings), not findings
    )


def _mass_of(prior: PriorMass, seed: int) -> tuple[float, float, list[Finding]]:
    """The log mass of as much of the prior as can be told, its standard error, and what could not be."""
    found = [(part, _integral_of(part.model, seed)) for part in prior.parts]
    known = [(part, each) for part, each in found if each]
    improper = [name for part, each in found if part.is_sure and not each for name in part.names]
    unclear = list(prior.unclear)
    if len(known) == len(found) and _has_unit_mass(
        prior.log_known + prior.constant, [each for _, each in known]
    ):
        # Its author normalised it, and an estimate of that would only add noise.
        return 0.0, 0.0, list(_findings(prior.flat, improper, unclear, False))
    unclear += [
        name
        for part, each in found
        if not (part.is_sure or (each and _has_unit_mass(0, [each])))
        for name in part.names
    ]
    sure = [each for part, each in known if part.is_sure]
    is_loose = bool(prior.constant) and not _has_unit_mass(prior.log_known, sure)
    findings = list(_findings(prior.flat, improper, unclear, is_loose))
    return (
        prior.log_known + sum(each.log_value for each in sure),
        math.hypot(*(each.error for each in sure)),
        findings,
    )


def _integral_of(model: Model, seed: int) -> Integral | None:
    """None if the density cannot be sampled, as when it is improper."""
    try:
        fit, verdict = sample_and_judge(model, Request(seed=seed, cores=1, progress=False))
        found = integral(model, fit, seed) if verdict.ok else None
    except UnfunnelError:
        return None
    return None if found is None or found.findings else found


def _has_unit_mass(log_known: float, parts: Sequence[Integral]) -> bool:
    error = math.hypot(*(each.error for each in parts))
    return abs(log_known + sum(each.log_value for each in parts)) <= _ERRORS * error + _ROUNDING


def _findings(
    flat: Sequence[str], improper: Sequence[str], unclear: Sequence[str], is_loose: bool
) -> Iterator[Finding]:
    def quoted(names: Sequence[str]) -> str:
        return joined([f"`{name}`" for name in names])

    if flat:
        yield Finding(
            "flat_prior",
            tuple(flat),
            f"No prior is stated for {quoted(flat)}. A flat prior has no normalising constant, so the figure "
            "cannot compare models that differ in such a parameter. State a proper prior.",
        )
    if improper:
        yield Finding(
            "improper_prior",
            tuple(improper),
            f"The prior of {quoted(improper)} could not be integrated, and may be improper. It is left "
            "as it is written. To check it, sample the model without its data.",
        )
    if unclear:
        yield Finding(
            "unclear_prior",
            tuple(unclear),
            f"The prior of {quoted(unclear)} cannot be told from the likelihood, so it is left as it is "
            "written. The figure serves if that prior has a mass of 1. Otherwise give "
            "each entry one named distribution.",
        )
    if is_loose:
        yield Finding(
            "unclear_prior",
            (),
            "The program adds a constant that does not normalise its prior, so that is taken for part of the "
            "likelihood. If it was meant for the prior, remove it: the prior is normalised for you.",
        )

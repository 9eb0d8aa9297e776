"""The verdict in the words of each kind of user."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from analysis.results import autoregressive, finding, foreign_result, result

import unfunnel as uf
from unfunnel.analysis.audience import Audience, Phrases
from unfunnel.analysis.verdict import verdict_for

OURS = {"settings": {"method": {"name": "adaptive"}}}
BRMS = Audience("r", "brms", {"b[2]": "b_age", "z_1": "z_site"})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def with_a_stuck_chain(rng, **attrs):
    b = rng.normal(size=(4, 1000, 3))
    b[0] = 5.0 * np.array([0, 1, 0])
    return result({"b": b}, parameters=["b"], **OURS, **attrs)


@pytest.mark.parametrize(
    ("audience", "words"),
    [
        (Audience(), ["Chain 0 never", "`b[2]` is", "Raise `draws`", "with `init`"]),
        (Audience("pm.sample"), ["Chain 0 never", "Raise `draws`", "with `initvals`"]),
        (Audience("command"), ["Chain 1 never", "Raise `--draws`", "with `--init`"]),
        (Audience("r"), ["Chain 1 never", "`b[2]` is", "Raise `draws`"]),
        (BRMS, ["Chain 1 never", "`b_age` is", "Raise `iter`"]),
    ],
)
def test_chains_names_and_keywords_are_the_users(rng, audience, words):
    verdict = verdict_for(audience, with_a_stuck_chain(rng, first_index=1))
    text = " ".join(each.message for each in verdict.findings)
    assert [each for each in words if each not in text] == []
    assert finding(verdict, "rhat").parameters[0] == audience.names.get("b[2]", "b[2]")


@pytest.mark.parametrize(
    ("audience", "stored", "shown"),
    [
        (BRMS, "Chain 0 was restarted, 12 below.", "Chain 1 was restarted, 12 below."),
        (BRMS, "Chains 0, 2 were restarted.", "Chains 1, 3 were restarted."),
        (
            BRMS,
            "In chains 0, 1, 2, 3 and 9 more, most failed.",
            "In chains 1, 2, 3, 4 and 9 more, most failed.",
        ),
        (BRMS, "Where `b[2]` or `z_1[1,4]` is 3.5.", "Where `b_age` or `z_site[1,4]` is 3.5."),
        (
            BRMS,
            "It is missing. Reparameterise what depends on `a.b`, or not. Go on.",
            "It is missing. Go on.",
        ),
        (BRMS, "Try `starts=64`.", "Try `starts = 64`."),
        (Audience("command"), "Try `starts=64`, or `resume`.", "Try `--starts 64`, or `unfunnel resume`."),
        (Audience("command"), "Drop `float32=True` (`max_seconds`).", "Drop `--float32` (`--max-seconds`)."),
        (Audience("command"), "Chain 0 has `init`.", "Chain 0 has `init`."),
    ],
)
def test_the_notes_of_a_run_are_reworded(rng, audience, stored, shown):
    fit = result({"init": rng.normal(size=(4, 1000))}, notes=[["restart", stored]])
    assert finding(verdict_for(audience, fit), "restart").message == shown


def test_entries_are_named_by_their_labels(rng):
    draws = rng.normal(size=(4, 1000, 2, 3))
    draws[:, :, 1, 2] = autoregressive(rng, 0.99, (4, 1000))
    fit = result({"mu": draws, "day": draws[:, :, 0], "year": draws[:, :, 0]})
    labels = {"mu_0": ["base", "top"], "day_0": pd.date_range("2020-01-01", periods=3), "year_0": [2, 1, 0]}
    fit["posterior"] = fit["posterior"].to_dataset().assign_coords(labels)
    slow = finding(uf.diagnose(fit), "low_ess")
    assert slow.parameters == ("mu[top,2]",) and "`mu[top,2]`" in slow.message
    names = ["day[1]", "year[0]", "mu[7,0]", "mu[0]", "other[0]", "mu"]
    assert list(map(Phrases(fit).name, names)) == ["day[2020-01-02]", "year[2]", *names[2:]]


@pytest.mark.parametrize(
    ("language", "advice"),
    [
        ("stan", "`theta = mu + tau * theta_raw`, with `theta_raw ~ normal(0, 1)`."),
        ("pymc", 'with `theta_raw = pm.Normal("theta_raw", 0, 1, shape=...)`.'),
        ("numpyro", '`numpyro.handlers.reparam(model, {"theta": LocScaleReparam(0)})`.'),
        ("function", "with a standard normal `theta_raw`."),
        ("brms", "or give `tau` a firmer prior."),
    ],
)
def test_advice_on_a_funnel_is_in_the_models_language(language, advice):
    model = uf.targets.eight_schools()
    positions = model.exact_draws(np.random.default_rng(1), 6000)
    fit = foreign_result(model, positions[positions[:, 1] > np.log(0.5)][:4000])
    assert finding(verdict_for(Audience(language=language), fit, model), "funnel").message.endswith(advice)


def test_advice_on_a_funnel_keeps_a_sum_to_zero():
    model = uf.from_stan(
        code="""parameters { real<lower=0> tau; sum_to_zero_vector[6] z; }
        model { tau ~ lognormal(0, 1); target += -dot_self(z) / (2 * tau^2) - 5 * log(tau); }"""
    )
    rng = np.random.default_rng(0)
    logs = np.abs(rng.normal(size=(4000, 1))) - 0.3
    fit = foreign_result(model, np.hstack([logs, np.exp(logs) * rng.normal(size=(4000, 5))]))
    message = finding(uf.diagnose(fit, model), "funnel").message
    assert "the same constraint as `z`" in message and "normal(0, 1)" not in message


def test_labels_of_any_kind_are_safe(rng):
    fit = result({"a": rng.normal(size=(2, 9, 2)), "b": rng.normal(size=(2, 9, 2))})
    pairs = xr.Coordinates.from_pandas_multiindex(pd.MultiIndex.from_tuples([("u", 1), ("v", 2)]), "a_0")
    fit["posterior"] = fit["posterior"].to_dataset().assign_coords(pairs).assign_coords(b_0=["same", "same"])
    assert list(map(Phrases(fit).name, ["a[1]", "b[1]"])) == ["a[('v', 2)]", "b[1]"]


def test_an_ok_verdict_is_one_line_until_its_notes_are_asked_for(rng):
    draws = {"x": rng.standard_cauchy((4, 1000)), "lprior": rng.standard_cauchy((4, 1000))}
    verdict = uf.diagnose(result(draws))
    assert verdict.ok and "\n" not in str(verdict) and "heavy_tail" in str(verdict)
    assert "Pareto k" in verdict.details and finding(verdict, "heavy_tail").parameters == ("x",)


@pytest.mark.parametrize(
    ("gradients", "draws", "shown"), [(20_000, 1000, False), (10**6, 1000, True), (80, 20, True)]
)
def test_the_structure_is_printed_when_the_run_was_slow_or_not_ok(rng, gradients, draws, shown):
    notes = [["structure", "None was found."]]
    verdict = uf.diagnose(
        result({"x": rng.normal(size=(4, draws))}, notes=notes, n_gradients=gradients, **OURS)
    )
    assert finding(verdict, "structure").ok and ("None was found." in str(verdict)) == shown


def test_the_limit_of_rhat_is_shown(rng):
    draws = rng.normal(size=(4, 1000))
    draws[0] *= 0.5
    assert "run of this size is 1.010" in finding(uf.diagnose(result({"x": draws})), "rhat").message

"""The one-line switches from `pm.sample` and from Bambi's `fit`."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unfunnel as uf
from unfunnel.estimators.convergence import mcse_of_mean
from unfunnel.pymc import sample

pm = pytest.importorskip("pymc")

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def run_readme(marker, names):
    """Run the README's block of Python that holds `marker`."""
    (block,) = [block for block in re.findall(r"```py\w*\n(.*?)```", README, re.DOTALL) if marker in block]
    exec(block, names)
    return names


@pytest.fixture(scope="module")
def line():
    with pm.Model() as model:
        mean = pm.Normal("mean", initval=1)
        pm.Deterministic("twice", 2 * mean)
        pm.Normal("y", mean, observed=[1.0, 2.0, 3.0])
    return model


def test_the_readmes_switch_for_pymc(line, tmp_path):
    fit = run_readme("unfunnel.pymc", {"model": line})["fit"]
    assert float(fit.posterior["mean"].mean()) == pytest.approx(1.5, abs=0.06)
    assert type(fit).__name__ == ("InferenceData" if pm.__version__.startswith("5.") else "DataTree")
    model = uf.from_pymc(line)
    uf.save(fit, tmp_path / "fit.nc")
    assert uf.diagnose(fit).ok and uf.diagnose(uf.load(tmp_path / "fit.nc")).ok
    assert uf.generate(model, fit).posterior_predictive["y"].shape == (4, 1000, 3)
    assert uf.sample(model, seed=1, tuning=fit).attrs["n_warmup"] < fit.attrs["n_warmup"]


def test_pm_samples_keywords(line):
    def run(seed):
        return sample(
            20,
            tune=0,
            chains=2,
            random_seed=seed,
            initvals=[{line["mean"]: 1.4}, None],
            var_names=["twice"],
            idata_kwargs={"log_likelihood": True},
            target_accept=0.95,
            return_inferencedata=True,
            compute_convergence_checks=False,
            model=line,
        )

    first, again = run(np.random.default_rng(1)), run(np.random.default_rng(1))
    assert list(first.posterior) == ["twice"] and first.log_likelihood["y"].shape == (2, 20, 3)
    assert first.attrs["n_warmup"] == 0 and first.posterior["twice"].equals(again.posterior["twice"])


@pytest.mark.parametrize(
    "keywords",
    [{"step": object()}, {"return_inferencedata": False}, {"drawz": 1}, {"idata_kwargs": {"dims": {}}}],
)
def test_what_cannot_be_honoured_is_refused(line, keywords):
    with pytest.raises(uf.UnfunnelError, match=next(iter(keywords))):
        sample(model=line, **keywords)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(5, 1, 90), "f": list("uvw") * 30, "g": np.repeat(list("abcdef"), 15)}
    )
    frame["y"] = 2 * frame.x + (frame.f == "v") + np.repeat(rng.normal(size=6), 15) + rng.normal(size=90)
    return frame.assign(kind=rng.choice(list("pqr"), 90))


def test_bambi_predicts_from_our_draws_as_from_its_own(rows):
    bmb = pytest.importorskip("bambi")
    model = bmb.Model("y ~ x + f + (1 | g)", rows)
    ours = run_readme("from_bambi", {"model": model, "uf": uf})["fit"]
    assert "mu" in ours.posterior and uf.diagnose(ours).ok
    theirs = model.fit(500, tune=500, chains=2, cores=1, random_seed=1, progressbar=False)
    new = rows.iloc[::20].assign(x=0.0)
    predictions = [
        model.predict(fit, data=new, inplace=False).posterior["mu"].values for fit in (ours, theirs)
    ]
    gap = np.subtract(*(each.mean(axis=(0, 1)) for each in predictions))
    assert (np.abs(gap) < 4.5 * np.hypot(*map(mcse_of_mean, predictions))).all()

    model.predict(ours, kind="response")
    assert ours.posterior_predictive["y"].shape == (4, 1000, 90)
    slope = bmb.interpret.slopes(model, ours, wrt="x", conditional={"f": ["u"], "g": ["a"]})
    table = getattr(slope, "summary", slope)
    assert float(table["estimate"].iloc[0]) == pytest.approx(float(ours.posterior["x"].mean()), abs=0.01)


@pytest.mark.filterwarnings("ignore:This PyMC model is Bambi")
@pytest.mark.parametrize(
    ("formulas", "options"),
    [
        (["y ~ x * f + (f | g)", "sigma ~ x"], {}),
        (["kind ~ x + f + (1 | g)"], {"family": "categorical"}),
        (["y ~ poly(x, 2) + (x | g)"], {"center_predictors": False}),
        (["y ~ 0 + x + hsgp(x, m=4, c=2)"], {}),
    ],
)
def test_bambis_predict_gives_back_the_models_own_mean(rows, formulas, options):
    bmb = pytest.importorskip("bambi")
    import xarray as xr

    source = bmb.Model(bmb.Formula(*formulas), rows, **options)
    if len(formulas) > 1:
        source.set_alias({"mu": {"mu": "centre", "x": "slope", "Intercept": "base"}})
    model = pickle.loads(pickle.dumps(uf.from_pymc(source)))
    drawn = [each for each in model.variables if each.role in ("parameter", "derived")]
    positions = np.random.default_rng(1).normal(0, 0.3, (3, model.dim))
    values = model.constrain(positions, [each.name for each in drawn], 0)
    assert_allclose(model.positions_of(values), positions, atol=1e-9)

    posterior = xr.Dataset(
        {each.name: (("chain", "draw", *each.dims), values[each.name][None]) for each in drawn}
    )
    labels = {dim: model.coords.get(dim, range(size)) for dim, size in posterior.sizes.items()}
    fit = model.presented(xr.DataTree.from_dict({"posterior": posterior.assign_coords(labels)}))
    source.predict(fit)
    names = [name for name in ("mu", "centre", "sigma", "p") if name in fit.posterior and name not in values]
    wanted = uf.from_pymc(source.backend.model).constrain(positions, names, 0)
    assert len(wanted) == len(formulas)
    for name in names:
        assert_allclose(fit.posterior[name][0], wanted[name], atol=1e-9)


def test_bambis_bare_pymc_model_is_warned_of(rows):
    source = pytest.importorskip("bambi").Model("y ~ x", rows)
    source.build()
    with pytest.warns(UserWarning, match="`from_bambi`"):
        uf.from_pymc(source.backend.model)
    with pytest.raises(uf.UnfunnelError, match=r"needs a bambi\.Model"):
        uf.from_bambi(source.backend.model)


def test_a_pymc_model_is_taken_as_it_is(line, tmp_path):
    fit = uf.sample(line, 300, seed=1)
    assert uf.diagnose(fit, line).ok and uf.geometry(line, fit, points=2).model.largest == pytest.approx(4)
    assert "y" in uf.generate(line, fit).posterior_predictive and uf.evidence(line, fit).ok
    assert len(uf.sample_many(lambda _: line, [0], draws=300)) == 1


def test_our_keywords_pass_through_and_errors_name_pymcs(line):
    first = sample(300, model=line, random_seed=1, initvals=line.initial_point())
    fit = sample(50, model=line, random_seed=1, tuning=first, until_ess=1000)
    assert fit.posterior.sizes["draw"] > 50 and fit.attrs["n_warmup"] < first.attrs["n_warmup"]
    for keywords, words in [
        ({"tune": -1}, "`tune` must"),
        ({"initvals": {"men": 0}}, "`initvals` names `men`"),
        ({"initvals": "prior"}, "`initvals` must be a dict"),
        ({"seed": 1}, "takes `random_seed`"),
    ]:
        with pytest.raises(uf.UnfunnelError, match=words):
            sample(model=line, **keywords)

import json
import math

import numpy as np
import pytest
import xarray as xr
from models.front_ends import build, fit_of
from scipy import stats

import unfunnel as uf
from benchmarks.exact_evidence import jia_seljak, schools, simplex
from unfunnel.cli import main
from unfunnel.warmup.modes.bridge import bridge


def assert_close(found, exact, largest=0.02):
    assert found.error < largest
    assert abs(found.log_value - exact) < 4 * found.error + 1e-4


@pytest.fixture(scope="module")
def proportions():
    case = simplex()
    model = uf.from_stan(code=case.code, data=case.data)
    return case, model, uf.sample(model, seed=1)


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
@pytest.mark.parametrize("make", [schools, jia_seljak])
def test_a_program_that_drops_constants_gets_its_exact_evidence(make):
    case = make()
    model = uf.from_stan(code=case.code, data=case.data)
    found = uf.evidence(model, uf.sample(model, seed=1))
    assert_close(found, case.log_evidence, 0.017)
    # The funnel gives each parameter two densities, and calls the first its prior.
    assert found.ok == found.normalised == ("marginal likelihood" in str(found)) == (make is schools)


@pytest.mark.parametrize("front_end", ["stan", "numpyro", "pymc"])
def test_every_front_end_has_the_same_evidence(front_end):
    model = build(front_end, "schools")
    assert_close(uf.evidence(model, fit_of(front_end, "schools")), schools().log_evidence)


def test_a_function_with_bounds_is_integrated_within_them():
    model = uf.from_function(lambda x: (-x[0], np.array([-1.0])), 1, bounds={"x": (1, 4)})
    assert_close(uf.evidence(model, uf.sample(model, seed=1)), math.log(math.exp(-1) - math.exp(-4)))


def test_another_samplers_draws_and_a_thinned_result_serve_too(proportions):
    case, model, fit = proportions
    exact_draws = np.random.default_rng(1).dirichlet(0.8 + case.data["y"], (2, 500))
    foreign = xr.DataTree.from_dict({"posterior": xr.Dataset({"p": (("chain", "draw", "k"), exact_draws)})})
    assert_close(uf.evidence(model, foreign, seed=1), case.log_evidence, 0.03)
    bare = fit.copy()
    bare["posterior"] = fit["posterior"].to_dataset().rename(p="other")
    assert_close(uf.evidence(model, bare), case.log_evidence)


def test_the_command_reads_a_saved_result(proportions, tmp_path, capsys):
    case, model, fit = proportions
    (tmp_path / "m.stan").write_text(case.code)
    (tmp_path / "d.json").write_text(json.dumps({"y": case.data["y"].tolist()}))
    uf.save(fit, tmp_path / "fit.nc")
    files = [str(tmp_path / "m.stan"), str(tmp_path / "fit.nc"), "--data", str(tmp_path / "d.json")]
    assert main(["evidence", *files, "--json", "--strict"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["log_value"] == pytest.approx(uf.evidence(model, fit).log_value, abs=1e-9)


def test_other_data_and_too_few_draws_are_refused(proportions):
    _, model, fit = proportions
    with pytest.raises(uf.UnfunnelError, match="do not fit the model"):
        uf.evidence(model.with_data({"y": [9, 1, 3, 7, 2, 0]}), fit)
    with pytest.warns(uf.SamplingWarning), pytest.raises(uf.UnfunnelError, match="Take more draws"):
        uf.evidence(model, uf.sample(model, 5, seed=1))


def test_draws_that_cannot_be_trusted_are_said_to_spoil_it():
    model = uf.targets.funnel()
    with pytest.warns(uf.SamplingWarning):
        fit = uf.sample(model, 100, seed=1, method=uf.NUTS(max_depth=3))
    with pytest.warns(uf.SamplingWarning, match="neither should this figure"):
        assert not uf.evidence(model, fit).ok


def test_constants_come_back_from_every_kind_of_statement():
    code = """
    functions {
      real own_lpdf(real y, real s) { return normal_lupdf(y | 0, s); }
      real twice_lpmf(int n, real rate) { return poisson_lupmf(n | 2 * rate); }
      void prior_lp(real a) { a ~ student_t(3, 0, 2); }
    }
    parameters { real<lower=0> a; vector[2] b; }
    model {
      for (i in 1:2) if (i == 1) b[i] ~ own(3); else (b[i] - 1) ~ normal(0, 5);  // b ~ cauchy(0, 1);
      if (a < 0) reject("a ~ normal(0, 1)");
      prior_lp(a);
      4 ~ twice(a);
      a ~ normal(1, 2) T[0, ];
      b ~ std_normal();
      target += binomial_lupmf(2 | 5, inv_logit(b[1]));
    }"""
    model, (a, *b) = uf.from_stan(code=code), (0.7, 0.2, -0.4)
    exact = (
        stats.norm.logpdf([b[0], b[1] - 1, a - 1, *b], 0, [3, 5, 2, 1, 1]).sum()
        - stats.norm.logsf(-0.5)
        + stats.t.logpdf(a, 3, 0, 2)
        + stats.poisson.logpmf(4, 2 * a)
        + stats.binom.logpmf(2, 5, 1 / (1 + math.exp(-b[0])))
    )
    position = np.array([math.log(a), *b])
    whole = model.evaluator()(position)[0] + model.dropped_constants(position[None])[0]
    assert whole == pytest.approx(exact + math.log(a))


def test_terms_that_are_dropped_only_sometimes_are_refused():
    code = "parameters { real a; } model { if (a > 0) a ~ normal(0, 1); else a ~ normal(0, 2); }"
    model = uf.from_stan(code=code)
    with pytest.raises(uf.UnfunnelError, match="target \\+= normal_lpdf"):
        uf.evidence(model, uf.sample(model, seed=1))


def test_the_error_bar_allows_for_autocorrelation():
    """Draws of N(0, 1), each repeated ten times, against the proposal N(0.5, 1.2)."""
    rng, scores = np.random.default_rng(1), []

    def ratios(x):
        return stats.norm.logpdf(x) - stats.norm.logpdf(x, 0.5, 1.2)

    for _ in range(100):
        found = bridge(ratios(rng.normal(size=(2, 50)).repeat(10, axis=1)), ratios(rng.normal(0.5, 1.2, 500)))
        scores.append(found.log_value / found.error)
    assert abs(np.mean(scores)) < 0.4
    assert 0.75 < np.std(scores) < 1.3


def test_a_proposal_that_barely_overlaps_is_not_believed():
    rng = np.random.default_rng(1)
    assert not bridge(32 - 8 * rng.normal(size=(2, 500)), 32 - 8 * rng.normal(8, 1, 1000)).reliable

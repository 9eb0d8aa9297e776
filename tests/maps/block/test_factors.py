"""The factors for large blocks, on models that are small enough to check with dense algebra."""

import json

import numpy as np
import pytest
from invariance import assert_invariant
from kernel.harness import ORBITS, move
from maps.block.examples import random_block
from maps.block.test_search import probe_of
from warmup.judging import assert_means

import unfunnel as uf
from unfunnel.maps.affine import Affine
from unfunnel.maps.block.assembly import assemble
from unfunnel.maps.block.eigenbasis import in_eigenbases
from unfunnel.maps.block.frozen import frozen_plan
from unfunnel.maps.block.layer import Block
from unfunnel.maps.map import map_of
from unfunnel.structure.reading import Reader

CROSSED = """
data { int N; int A; int B; array[N] int a; array[N] int b; vector[N] x; vector[N] y; }
parameters {
  real base; real<lower=0> sigma; real<lower=0> sd_b; vector<lower=0>[2] sd_a; cholesky_factor_corr[2] L;
  matrix[2, A] z_a; vector[B] z_b;
}
model {
  matrix[A, 2] r = (diag_pre_multiply(sd_a, L) * z_a)';
  base ~ normal(0, 5); [sigma, sd_b] ~ normal(0, 2); sd_a ~ normal(0, 2);
  to_vector(z_a) ~ std_normal(); z_b ~ std_normal();
  y ~ normal(base + r[a, 1] + r[a, 2] .* x + sd_b * z_b[b], sigma);
}"""


def crossed(many, few, rows):
    rng = np.random.default_rng(0)
    a, b, x = np.arange(rows) % many, rng.integers(few, size=rows), rng.normal(size=rows)
    y = (
        2
        + rng.normal(size=many)[a]
        + rng.normal(size=many)[a] * x
        + rng.normal(size=few)[b]
        + rng.normal(size=rows)
    )
    data = {"N": rows, "A": many, "B": few, "a": a + 1, "b": b + 1, "x": x, "y": y}
    return uf.from_stan(code=CROSSED, data=data), data


def precision_of(model, rng):
    probe, points = probe_of(model), rng.normal(0, 0.05, (16, model.dim))
    with np.errstate(all="ignore"):
        structure = Reader().read(probe, points, probe(points), np.inf, True)
    return assemble(structure), structure.typical, probe


def misfit(block, probe, hyperparameters, rng):
    """Of the latent coordinates, at these hyperparameters."""
    inner = np.tile(hyperparameters, (10, 1))
    inner[:, block.plan.latents] = rng.normal(size=(10, len(block.plan.latents)))
    points = block.unwhiten(inner)
    return np.square(inner + block.whiten(points, probe(points)).gradients)[:, block.plan.latents]


def test_a_frozen_factor_is_exact_where_it_was_taken_and_for_its_first_groups_down_their_neck(seed):
    (model, _), rng = crossed(150, 60, 1500), np.random.default_rng(seed)
    precision, typical, probe = precision_of(model, rng)
    block = Block(frozen_plan(precision, fills=True))
    assert block.is_frozen and misfit(block, probe, typical, rng).max() < 1e-5
    neck = np.where(["sd_a" in name for name in model.coordinate_names()], -6.0, typical)
    assert misfit(block, probe, neck, rng)[:, :300].max() < 1e-5
    assert misfit(block, probe, neck, rng).max() > 1e-3


def test_without_fill_it_is_smaller_and_still_nearly_right(seed):
    (model, _), rng = crossed(150, 60, 1500), np.random.default_rng(seed)
    precision, typical, probe = precision_of(model, rng)
    whole, thin = (frozen_plan(precision, fills) for fills in (True, False))
    assert len(thin.couplings.rows) <= len(whole.couplings.rows) - 60 * 59 / 2
    errors = misfit(Block(thin), probe, typical, rng)
    assert errors[:, :300].max() < 1e-5 < errors[:, 300:].mean() < 1


def test_a_factor_past_the_limit_gives_way_to_one_without_fill(seed, monkeypatch):
    monkeypatch.setattr("unfunnel.maps.block.elimination.MOST_COUPLINGS", 4000)
    precision, *_ = precision_of(crossed(150, 60, 1500)[0], np.random.default_rng(seed))
    assert frozen_plan(precision, fills=True) is None
    assert frozen_plan(precision, fills=False) is not None


def test_with_fewer_rows_than_coefficients_only_that_many_directions_are_turned(seed):
    rng = np.random.default_rng(seed)
    code = """data { matrix[10, 80] X; vector[10] y; } parameters { real a; real<lower=0> tau; vector[80] b; }
        model { a ~ normal(0, 5); tau ~ normal(0, 1); b ~ normal(a, tau); y ~ normal(X * b, 1); }"""
    model = uf.from_stan(code=code, data={"X": rng.normal(size=(10, 80)), "y": rng.normal(size=10)})
    precision, typical, probe = precision_of(model, rng)
    plan = in_eigenbases(precision).plan
    assert plan.rotation.reflectors.shape == (10, 80)
    assert len(plan.terms) < 6 * 80
    assert misfit(Block(plan), probe, typical - 3, rng).max() < 1e-8


def test_a_large_crossed_model_is_sampled_exactly_in_few_gradients(seed):
    model, data = crossed(500, 300, 8000)
    fit = uf.sample(model, 500, seed=seed)
    assert uf.diagnose(fit).ok
    assert "factorised their precision once" in dict(json.loads(fit.attrs["notes"]))["structure"]
    assert fit.attrs["n_gradients"] < 10_000
    # By Stein's identity, a coordinate and its gradient have a covariance of −1.
    sample = fit["unconstrained"]
    positions, gradients = (sample[name].values[:, :, :6] for name in ("position", "gradient"))
    products = (positions - positions.mean(axis=(0, 1))) * gradients
    assert_means(products, -1, products.std(axis=(0, 1)), least_ess=30)
    assert float(fit["posterior"]["base"].mean()) == pytest.approx(data["y"].mean(), abs=0.1)


def test_a_model_with_no_structure_says_why(seed):
    fit = uf.sample(uf.targets.hyperbolic(5), 100, seed=seed)
    assert "because no parameter was seen to set the scale of others" in fit.attrs["notes"]


def test_a_frozen_factor_with_a_wrong_inverse_fails_the_invariance_test(monkeypatch):
    """The planted bug leaves the couplings out of the way back, so the chains begin at the wrong points."""
    target, block = uf.targets.hyperbolic(7), random_block(2, 7, False, 0.8, frozen=True)
    start, wrong = (
        target.exact_draws(np.random.default_rng(0), 4000),
        random_block(2, 7, False, 0.8, frozen=True),
    )
    wrong.plan.couplings.values[:] = 0.0
    monkeypatch.setattr(Block, "whiten", lambda self, *rows, whiten=Block.whiten: whiten(wrong, *rows))
    end, _ = move(target, start, ORBITS["mix"], 1.0, 1, map_of(Affine.identity(7), block))
    with pytest.raises(AssertionError, match="drifted"):
        assert_invariant(start, end)

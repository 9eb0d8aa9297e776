"""The search, on small Stan programs of each kind that it is for."""

import numpy as np
import pytest

import unfunnel as uf
from unfunnel.maps.block.assembly import assemble, concave
from unfunnel.maps.block.layer import Block
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.layer import Problem
from unfunnel.maps.sample import Sample
from unfunnel.structure.reading import Reader

pytest.importorskip("stanli")

DATA = "data { int N; vector[N] x; vector[N] y; array[N] int g; array[N] int count; }"
NOISE = "a ~ normal(0, 5); sigma ~ normal(0, 1);"
#: For each: the parameters, the model, and the variables that are hyperparameters.
NORMAL = {
    "correlated slopes": (
        "real a; real<lower=0> sigma; vector<lower=0>[3] s; cholesky_factor_corr[3] L; matrix[3, 12] z;",
        f"""matrix[12, 3] r = (diag_pre_multiply(s, L) * z)'; {NOISE} s ~ normal(0, 1);
        to_vector(z) ~ std_normal(); y ~ normal(a + r[g, 1] + r[g, 2] .* x + r[g, 3] .* x .* x, sigma);""",
        {"sigma", "s", "L"},
    ),
    "seven correlated effects": (
        "real a; real<lower=0> sigma; vector<lower=0>[7] s; cholesky_factor_corr[7] L; matrix[7, 12] z;",
        f"""matrix[12, 7] r = (diag_pre_multiply(s, L) * z)'; {NOISE} s ~ normal(0, 1);
        to_vector(z) ~ std_normal();
        y ~ normal(a + rows_dot_product(r[g], cos(x * linspaced_row_vector(7, 0, 9))), sigma);""",
        {"sigma", "s", "L"},
    ),
    "effects under a Wishart prior": (
        "real a; real<lower=0> sigma; cov_matrix[4] S; matrix[12, 4] z;",
        f"""matrix[12, 4] r = z * cholesky_decompose(S)'; {NOISE} S ~ inv_wishart(6, identity_matrix(4));
        to_vector(z) ~ std_normal();
        y ~ normal(a + rows_dot_product(r[g], cos(x * linspaced_row_vector(4, 0, 5))), sigma);""",
        {"sigma", "S"},
    ),
    "slopes that some groups have no data on": (
        "real a; real<lower=0> sigma; vector<lower=0>[2] s; cholesky_factor_corr[2] L; matrix[2, 12] z;",
        f"""matrix[12, 2] r = (diag_pre_multiply(s, L) * z)'; {NOISE} s ~ normal(0, 1);
        to_vector(z) ~ std_normal();
        y ~ normal(a + r[g, 1] .* x .* (to_vector(g) - 1) .* (to_vector(g) - 5) / 20 + r[g, 2], sigma);""",
        {"sigma", "s", "L"},
    ),
    "variances on a simplex": (
        "real a; real<lower=0> sigma; real<lower=0, upper=1> R2; simplex[6] share; vector[6] z;",
        f"""{NOISE} share ~ dirichlet(rep_vector(0.5, 6)); z ~ std_normal();
        vector[6] b = sigma * z .* sqrt(share * R2 / (1 - R2));
        y ~ normal(a + sin(x * linspaced_row_vector(6, 1, 6)) * b, sigma);""",
        {"sigma", "R2", "share"},
    ),
    "centred slopes": (
        "vector[2] m; vector<lower=0>[2] s; cholesky_factor_corr[2] L; array[12] vector[2] r;",
        """m ~ normal(0, 5); s ~ normal(0, 1); r ~ multi_normal_cholesky(m, diag_pre_multiply(s, L));
        y ~ normal(to_vector(r[g, 1]) + to_vector(r[g, 2]) .* x, 1);""",
        {"s", "L"},
    ),
    "Matern process": (
        "real a; real<lower=0> sigma; real<lower=0> s; real<lower=0> l; vector[10] z;",
        f"""vector[10] w = linspaced_vector(10, 1, 10); {NOISE} s ~ normal(0, 1); l ~ lognormal(0, 1);
        z ~ std_normal(); y ~ normal(a + sin(x * w') * (s * sqrt(l) * z ./ (3 + square(l * w))), sigma);""",
        {"sigma", "s", "l"},
    ),
    "field with a soft sum": (
        "real a; real<lower=0> s; real<lower=0, upper=1> share; vector[12] own; vector[12] field;",
        """a ~ normal(0, 5); s ~ normal(0, 1); own ~ std_normal();
        field[2:12] - field[1:11] ~ std_normal(); sum(field) ~ normal(0, 0.01);
        y ~ normal(a + s * (sqrt(1 - share) * own[g] + sqrt(share) * field[g]), 1);""",
        {"s", "share"},
    ),
    "autoregression": (
        "real a; real<lower=0> sigma; real<lower=-1, upper=1> phi; real<lower=0> s; vector[N] z;",
        f"""vector[N] h = s * z; h[1] /= sqrt(1 - phi^2); for (n in 2:N) h[n] += phi * h[n - 1];
        {NOISE} s ~ normal(0, 1); z ~ std_normal(); y ~ normal(a + h, sigma);""",
        {"sigma", "phi", "s"},
    ),
    "regularised horseshoe": (
        "real a; real<lower=0> sigma; real<lower=0> slab; vector<lower=0>[4] local; vector[4] z;",
        f"""{NOISE} slab ~ inv_gamma(2, 2); local ~ cauchy(0, 1); z ~ std_normal();
        y ~ normal(a + sin(x * [1, 2, 3, 4]) * (z .* local .* sqrt(slab / (slab + local^2))), sigma);""",
        {"sigma", "slab", "local"},
    ),
    "precision of the noise": (
        "real a; real b; real<lower=0> tau;",
        "[a, b] ~ normal(0, 5); tau ~ gamma(1, 1); x ~ normal(a + b * sin(y), inv_sqrt(tau));",
        {"tau"},
    ),
}
CENTRED = {
    "six centred effects": (
        "real<lower=0> sigma; vector[6] m; vector<lower=0>[6] s; cholesky_factor_corr[6] L;"
        " array[12] vector[6] r;",
        """m ~ normal(0, 5); s ~ normal(0, 1); sigma ~ normal(0, 1);
        r ~ multi_normal_cholesky(m, diag_pre_multiply(s, L));
        for (n in 1:N) y[n] ~ normal(cos(x[n] * linspaced_row_vector(6, 0, 9)) * r[g[n]], sigma);""",
        {"sigma", "s", "L"},
    ),
    "centred effects around a regression, under a Wishart prior": (
        "matrix[5, 2] b; cov_matrix[5] S; matrix[12, 5] r;",
        """to_vector(b) ~ normal(0, 5); S ~ inv_wishart(7, identity_matrix(5));
        for (j in 1:12) r[j] ~ multi_normal(b * [1, x[j]]', S);
        y ~ normal(rows_dot_product(r[g], cos(x * linspaced_row_vector(5, 0, 5))), 1);""",
        {"S"},
    ),
    "two sets of centred effects": (
        "array[2] vector<lower=0>[4] s; array[2] corr_matrix[4] R; array[2, 12] vector[4] r;",
        """for (k in 1:2) {
          s[k] ~ normal(0, 1); r[k] ~ multi_normal(zeros_vector(4), quad_form_diag(R[k], s[k]));
        }
        for (n in 1:N)
          y[n] ~ normal(cos(x[n] * [0, 1, 3, 5]) * (r[1, g[n]] + r[2, 1 + (n - 1) %/% 5]), 1);""",
        {"s", "R"},
    ),
}


def model_of(parameters, model, folder):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=60), np.arange(60) % 12
    y = 2 * rng.normal(size=12)[g] + x + 0.3 * rng.normal(size=60)
    (folder / "model.stan").write_text(f"{DATA} parameters {{ {parameters} }} model {{ {model} }}")
    return uf.from_stan(
        folder / "model.stan", {"N": 60, "x": x, "y": y, "g": g + 1, "count": rng.poisson(np.exp(y / 2))}
    )


def probe_of(model):
    evaluator = model.evaluator()
    return lambda points: np.reshape([evaluator(point)[1] for point in points], points.shape)


def fitted(model, rng):
    """Points that are nothing like draws serve, since the search goes by probes."""
    probe = probe_of(model)
    points = rng.normal(0, 0.5, (40, model.dim))
    with np.errstate(all="ignore"):
        return list(
            Block.fit(Problem(Sample(points, probe(points)), np.zeros(0), points[0], np.inf, probe))
        ), probe


def variables(model, coordinates):
    return {model.coordinate_names()[each].partition("[")[0] for each in coordinates}


@pytest.mark.parametrize("kind", NORMAL)
def test_under_a_normal_likelihood_the_latent_coordinates_become_standard_normal(kind, tmp_path, seed):
    *program, hyperparameters = NORMAL[kind]
    model, rng = model_of(*program, tmp_path), np.random.default_rng(seed)
    (block,), probe = fitted(model, rng)
    latents = block.plan.latents
    assert variables(model, np.setdiff1d(np.arange(model.dim), latents)) == hyperparameters
    # Three times as far out as the fit has seen.
    points = block.unwhiten(rng.normal(0, 1.5, (20, model.dim)))
    inner, gradients, _ = block.whiten(points, probe(points))
    assert np.abs(inner + gradients)[:, latents].max() < 0.02


@pytest.mark.parametrize("kind", CENTRED)
def test_given_their_covariance_many_centred_effects_become_standard_normal(kind, tmp_path, seed):
    *program, hyperparameters = CENTRED[kind]
    model, rng = model_of(*program, tmp_path), np.random.default_rng(seed)
    known = [each for each in range(model.dim) if variables(model, [each]) <= hyperparameters]
    search, probe = BlockSearch(Block.if_cheap, Reader(known=known)), probe_of(model)
    points = rng.normal(0, 0.5, (40, model.dim))
    with np.errstate(all="ignore"):
        block = search.layers(probe, Sample(points, probe(points)), np.inf)[0]
    assert len(block.plan.latents) == model.dim - len(known)
    assert len(search.reader.last.quadratic.products) <= len(known) + 1
    points = block.unwhiten(rng.normal(0, 1, (20, model.dim)))
    inner, gradients, _ = block.whiten(points, probe(points))
    assert np.abs(inner + gradients)[:, block.plan.latents].max() < 0.02


def test_a_length_scale_with_no_simple_effect_is_tabulated(tmp_path, seed):
    model = model_of(
        "real<lower=0> l; vector[12] z;",
        """matrix[12, 12] K = add_diag(gp_exponential_cov(linspaced_array(12, 0, 5), 1, l), 0.01);
        l ~ lognormal(0, 0.5); z ~ std_normal(); y ~ normal((cholesky_decompose(K) * z)[g], 1);""",
        tmp_path,
    )
    rng = np.random.default_rng(seed)
    (block,), probe = fitted(model, rng)
    assert variables(model, block.plan.latents) == {"z"} and len(block.plan.curves)
    points = block.unwhiten(rng.normal(0, 0.5, (20, model.dim)))
    inner, gradients, _ = block.whiten(points, probe(points))
    assert np.abs(inner + gradients)[:, block.plan.latents].max() < 0.1


def test_a_scale_whose_deep_neck_has_no_density_is_found(tmp_path, seed):
    """PyMC takes the variances of a covariance factor as differences of a running sum."""
    model = model_of(
        "cholesky_factor_cov[2] L; matrix[2, 12] z;",
        """matrix[12, 2] r = (L * z)'; vector[2] sums = cumulative_sum(rows_dot_self(L));
        sums[2] - sums[1] ~ lognormal(0, 1); sums[1] ~ lognormal(0, 1); to_vector(z) ~ std_normal();
        y ~ normal(r[g, 1] + r[g, 2] .* x, 1);""",
        tmp_path,
    )
    (block,), _ = fitted(model, np.random.default_rng(seed))
    assert np.count_nonzero(block.plan.diagonal) == 24 and len(block.plan.links) == 12


def test_a_dispersion_is_not_taken_for_a_scale(tmp_path, seed):
    model = model_of(
        "real a; real<lower=0> shape; real<lower=0> s; vector[12] z;",
        """a ~ normal(0, 5); shape ~ exponential(1); s ~ normal(0, 1); z ~ std_normal();
        count ~ neg_binomial_2_log(a + s * z[g], shape);""",
        tmp_path,
    )
    (block,), _ = fitted(model, np.random.default_rng(seed))
    assert variables(model, block.plan.latents[block.plan.diagonal != 0]) == {"z"}


def test_without_hyperparameters_there_is_no_block(tmp_path, seed):
    model = model_of("real a; real b;", "y ~ normal(a + b * x, 1);", tmp_path)
    assert fitted(model, np.random.default_rng(seed))[0] == []


def findings(fit, kind):
    return " ".join(each.message for each in uf.diagnose(fit).findings if each.kind == kind)


def test_a_run_finds_it_and_tells_of_it_in_the_model_s_terms(tmp_path, seed):
    fit = uf.sample(model_of(*NORMAL["correlated slopes"][:2], tmp_path), seed=seed, progress=False)
    assert uf.diagnose(fit).ok
    assert "treated `a` and 36 entries of `z` as jointly normal" in findings(fit, "block")
    assert fit.attrs["n_gradients"] < 50_000


def test_the_funnel_s_location_is_not_among_its_children(tmp_path, seed):
    model = model_of(
        "real mu; real b; real<lower=0> tau; real<lower=0> sigma; vector[12] a;",
        """mu ~ normal(0, 5); b ~ normal(0, 5); tau ~ normal(0, 1); sigma ~ normal(0, 1); a ~ normal(mu, tau);
        x ~ normal(a[g] + b * sin(100 * y), sigma);""",
        tmp_path,
    )
    told = findings(uf.sample(model, seed=seed, progress=False), "funnel")
    assert told.startswith("`tau` sets the scale of 12 entries of `a` around `mu`.")


def test_the_scale_that_a_series_gives_its_mean_is_named_and_no_term_is_called_redundant(tmp_path, seed):
    model = model_of(
        "real mu; real<lower=0, upper=1> phi; real<lower=0> s; vector[N] z;",
        """vector[N] h = s * z; h[1] /= sqrt(1 - phi^2); for (n in 2:N) h[n] += phi * h[n - 1];
        mu ~ normal(0, 10); s ~ normal(0, 1); z ~ std_normal(); sort_asc(x) ~ normal(mu + h, 0.2);""",
        tmp_path,
    )
    fit = uf.sample(model, seed=seed, progress=False)
    assert "`phi` sets the scale of `mu`" in findings(fit, "block")
    assert "redundant" not in findings(fit, "unidentified")


def test_the_later_columns_of_an_exact_process_are_children_of_its_scale_too(tmp_path, seed):
    """At a length scale of 1 only the jitter is left of them, which no neck stills."""
    model = model_of(
        "real<lower=0> s; real<lower=0> l; vector[12] z;",
        """matrix[12, 12] K = add_diag(gp_exp_quad_cov(linspaced_array(12, 0, 1), s, l), 1e-12);
        s ~ normal(0, 2); l ~ lognormal(-2.3, 0.2); z ~ std_normal();
        y ~ normal((cholesky_decompose(K) * z)[g], 1);""",
        tmp_path,
    )
    search, probe, rng = (
        BlockSearch(Block.if_cheap, Reader(np.r_[1, 1, [20] * 12])),
        probe_of(model),
        np.random.default_rng(seed),
    )
    middle = -2.3 * (np.arange(14) == 1)
    points = middle + rng.normal(0, 0.2, (40, 14))
    with np.errstate(all="ignore"):
        block = search.layers(probe, Sample(points, probe(points)), np.inf)[0]
    assert len(search.reader.last.centring.children) == 12
    points = block.unwhiten(middle + rng.normal(0, 0.2, (20, 14)))
    inner, gradients, _ = block.whiten(points, probe(points))
    assert np.abs(inner + gradients)[:, 2:].max() < 0.1


def test_a_likelihood_that_is_not_concave_gets_a_precision_that_is_positive(tmp_path, seed):
    model = model_of(
        "real<lower=0> s; vector[N] u;",
        "s ~ normal(0, 1); u ~ normal(0, s); target += -4 * cos(u - y);",
        tmp_path,
    )
    reader, probe = Reader(known=[0]), probe_of(model)
    points = np.random.default_rng(seed).normal(0, 0.5, (40, model.dim))
    with np.errstate(all="ignore"):
        structure = reader.read(probe, points, probe(points), np.inf, True)
    plain, mended = (
        np.linalg.eigvalsh(each.matrix(each.plan.terms).toarray()).min()
        for each in (assemble(structure), concave(structure))
    )
    assert plain < 0 < mended

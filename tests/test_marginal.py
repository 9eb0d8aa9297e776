"""A prior is normalised over its declared support, or else the figure is not called a marginal likelihood."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import unfunnel as uf

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
DATA = {"y": [0.4, 1.9, 1.1], "K": 3, "scale": 2.0, "on": 1}
HEAD = "data { int K; vector[K] y; real scale; int on; }"


def program(parameters, model, derived=""):
    code = f"{HEAD} parameters {{ {parameters} }} transformed parameters {{ {derived} }} model {{ {model} }}"
    return uf.from_stan(code=code, data=DATA)


def check(model, exact=0.0, problems=()):
    found = uf.evidence(model, uf.sample(model, seed=1, cores=1))
    assert [(each.kind, *each.parameters) for each in found.findings] == list(problems)
    assert found.normalised == ("marginal likelihood" in str(found)) == (not problems)
    assert found.error < 0.03 and abs(found.log_value - exact) < 4 * found.error + 1e-4


#: Priors with no data, whose evidence is 1.
NUMERICAL = [
    ("ordered[K] c;", "c ~ normal(0, scale);"),
    ("unit_vector[3] u;", "target += -log(4 * pi());"),
    ("unit_vector[3] u;", "target += scale * u[3]; target += log(2 / (4 * pi() * sinh(2)));"),
    ("sum_to_zero_vector[3] z;", "z ~ normal(0, 1);"),
    ("real<lower=-1, upper=3> a, b; simplex[3] p;", "b ~ normal(0, 1);"),
    ("real mu; vector<lower=0>[2] x;", "mu ~ normal(0, 1); x ~ normal(mu, 1);"),
    ("real a; real<lower=a> b;", "a ~ normal(0, 1); b ~ normal(0, 2);"),
    ("ordered[K] c;", "c ~ normal(0, 1); target += lgamma(K + 1);"),
    ("real a;", "target += -square(a) - log(pi()) / 2;"),
    ("real a;", "s ~ normal(0, 1);", "real<lower=0> s = exp(a); jacobian += a;"),
]


@pytest.mark.parametrize("blocks", NUMERICAL, ids=lambda blocks: blocks[1])
def test_a_prior_alone_has_an_evidence_of_one(blocks):
    check(program(*blocks))


HALF, TAIL = math.log(0.5), stats.norm.logsf(-0.5)
#: Priors whose log mass is found without sampling.
EXACT = [
    ("real<lower=0> s;", "s ~ normal(0, 1); y ~ normal(0, s);", "", HALF),
    ("real<lower=0> s;", "s ~ normal(1, scale) T[0, ];", "", 0),
    (
        "real<lower=0> s; vector<lower=0>[K] x;",
        """s ~ gamma(2, 2); target += cauchy_lpdf(x | 0, s) - rows(x) * log(0.5);
        target += normal_lpdf(y | x, s) - normal_lccdf(y - 1 | x, s); target += -normal_lccdf(0 | x, s);""",
        "",
        0,
    ),
    ("vector<lower=0>[K] s;", "for (k in 1:K) s[k] ~ normal(1, scale);", "", 3 * TAIL),
    ("matrix<lower=0, upper=1>[2, K] m;", "to_vector(m) ~ exponential(1);", "", 6 * math.log(1 - 1 / math.e)),
    ("real<lower=0, upper=scale> a; vector[0] none;", "a ~ uniform(0, scale); none ~ normal(0, a);", "", 0),
    (
        "real<lower=0> s; vector[K] x;",
        "x[2:] ~ normal(m[2:], s); x[1] ~ std_normal(); target += cauchy_lupdf(s | 0, 1); y ~ normal(x, 1);",
        "vector[K] m = rep_vector(0, K); for (k in 2:K) m[k] = 0.5 * x[k - 1];",
        HALF,
    ),
    (
        "vector<lower=0>[2] s; cholesky_factor_corr[2] L; array[K] vector[2] b;",
        """if (on) { vector[K] mu; for (k in 1:K) mu[k] = b[k, 1]; target += normal_lpdf(y | mu, 1); }
        target += lprior; b ~ multi_normal_cholesky([0, 0]', diag_pre_multiply(s, L));""",
        """real lprior = 0; lprior += student_t_lpdf(s | 3, 0, 2.5) - 2 * student_t_lccdf(0 | 3, 0, 2.5);
        lprior += lkj_corr_cholesky_lpdf(L | 2);""",
        0,
    ),
    (
        "real<lower=0, upper=1> w; real<upper=0> a; real gap;",
        """vector[K + 1] all = append_row(y, gap); w ~ beta(2, 2); a ~ normal(0, 1); all ~ normal(a, 1);
        for (k in 1:K) target += log_mix(w, normal_lpdf(y[k] | a, 1), normal_lpdf(y[k] | 0, 1));
        target += normal_lccdf(3 | a, 1); target += -dot_self(y - a);""",
        "",
        HALF,
    ),
]


@pytest.mark.parametrize(("parameters", "model", "derived", "log_mass"), EXACT, ids=range(len(EXACT)))
def test_usual_priors_have_a_known_mass(parameters, model, derived, log_mass):
    model = program(parameters, model, derived)
    assert model.prior_mass(np.full(model.dim, 0.3)) == (pytest.approx(log_mass), [], [], [], 0)


def test_a_hierarchy_on_bounded_parameters_is_normalised_as_a_whole():
    """Its constant depends on `mu`, so the program's prior of `mu` is not the normal that it names."""
    model = program(
        "real mu; vector<lower=0>[K] x;", "mu ~ normal(0, 1); x ~ normal(mu, 1); y ~ normal(x, 1);"
    )
    y = np.array(DATA["y"])

    def joint(mu):
        rows = stats.norm.pdf(y, mu, math.sqrt(2)) * special.ndtr((y + mu) / math.sqrt(2))
        return stats.norm.pdf(mu) * rows.prod()

    check(model, math.log(integrate.quad(joint, -9, 9)[0] * 4))  # four normals are in this order 1 time in 4


@pytest.mark.parametrize(
    ("parameters", "model", "exact", "problem"),
    [
        ("real a; real<lower=0> s;", "s ~ normal(0, 1); 1 ~ normal(a, 1);", 0, ("flat_prior", "a")),
        ("vector[2] x;", "x[2] ~ normal(x[1], 1); 1 ~ normal(x[1], 1);", 0, ("flat_prior", "x")),
        ("real a;", "target += -square(a);", math.log(math.pi) / 2, ("unclear_prior", "a")),
        (
            "real a;",
            "a ~ normal(0, 1); a ~ normal(1, 1);",
            stats.norm.logpdf(1, 0, 2**0.5),
            ("unclear_prior", "a"),
        ),
        ("real a;", "(y[1] - a) ~ std_normal();", 0, ("unclear_prior", "a")),
        ("real<lower=0> s;", "s ~ normal(0, 1); target += 5;", 5, ("unclear_prior",)),
        ("real a; real b;", "(a - b) ~ std_normal(); 0 ~ normal(a, 1);", 0, ("improper_prior", "a", "b")),
    ],
)
def test_a_prior_that_cannot_be_normalised_is_named(parameters, model, exact, problem):
    check(program(parameters, model), exact, [problem])


def test_pymcs_ordered_transform_and_potential():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        centre = pm.Normal("centre")
        pm.Normal("c", centre, shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
        pm.Potential("pull", -(pm.Flat("a") ** 2))
    check(model, math.log(math.pi) / 2, [("unclear_prior", "a")])


def test_numpyros_uniform_on_a_simplex_and_factor():
    numpyro = pytest.importorskip("numpyro")
    laws = numpyro.distributions

    def model():
        numpyro.sample("p", laws.ImproperUniform(laws.constraints.simplex, (), (4,)))
        free = numpyro.sample("free", laws.ImproperUniform(laws.constraints.real, (), ()))
        numpyro.sample("y", laws.Normal(free, 1), obs=1.0)
        numpyro.factor("pull", -(numpyro.sample("a", laws.Normal()) ** 2) / 2)

    check(uf.from_numpyro(model), -math.log(2) / 2, [("flat_prior", "free"), ("unclear_prior", "a")])

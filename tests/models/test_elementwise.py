"""Parameters that are constrained without Stan, against Stan's own values."""

import numpy as np
import pytest

import unfunnel as uf

pytest.importorskip("stanli")

PLAIN = """
real a; simplex[3] s; real<lower=0> b; vector<upper=-1.5e0>[3] c; row_vector<upper=2, lower=-1>[2] d;
matrix[2, 3] e; array[2, 3] real<lower=1> f; array[2] vector[3] g;
array[3, 2] matrix<lower=0, upper=1>[2, 4] h;
"""
OTHERS = """
real<offset=1> i; vector<multiplier=b>[2] j; real<lower=a> k; real<lower=inf> l;
real<upper=1 + 2> m; ordered[2] n;
"""


def test_values_are_stans():
    code = f"data {{ real inf; }} parameters {{ {PLAIN} {OTHERS} }} generated quantities {{ real last = a; }}"
    model = uf.from_stan(code=code, data={"inf": 3.0})
    positions = np.random.default_rng(0).normal(0, 3, (5, model.dim))
    stans = model.constrain(positions, [each.name for each in model.variables], 0)
    assert list(model._elementwise) == list("abcdefgh")
    for name, expected in stans.items():
        np.testing.assert_allclose(model.constrain(positions, [name], 0)[name], expected, atol=1e-13)

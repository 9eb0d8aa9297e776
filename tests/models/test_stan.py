import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models.front_ends import drawn_names
from numpy.testing import assert_allclose, assert_array_equal

import unfunnel as uf
from unfunnel.models.stan import handles
from unfunnel.models.stan.calls import Context
from unfunnel.models.stan.columns import outputs_of
from unfunnel.models.stan.source import Declaration, read_program
from unfunnel.run.starting import find_start

NORMAL = "parameters { real a; } model { a ~ std_normal(); }"


def everything(model, positions, seed=0):
    return model.constrain(np.asarray(positions, dtype=float), drawn_names(model), seed)


def test_outputs_have_their_declared_shapes_and_types():
    model = uf.from_stan(
        code="""
        data { int N; }
        transformed data { int K = N - 2; }
        parameters { real a; vector[1] one; vector[K] none; array[2] vector[3] rows; }
        transformed parameters { matrix[K, N + 1] flat; real twice = 2 * a; }
        generated quantities {
          { real hidden = a; }
          int positive = a > 0, three = 3;
          array[3] real second = to_array_1d(rows[2]);
        }
        """,
        data={"N": 2},
    )
    values = everything(model, [np.arange(1, 9)])
    assert {name: value.shape[1:] for name, value in values.items()} == {
        **{"a": (), "one": (1,), "none": (0,), "rows": (2, 3), "flat": (0, 3), "twice": ()},
        **{"positive": (), "three": (), "second": (3,)},
    }
    assert [name for name, value in values.items() if value.dtype == np.int64] == ["positive", "three"]
    assert_array_equal(values["rows"][0], [[3, 4, 5], [6, 7, 8]])
    assert_array_equal(values["second"][0], [6, 7, 8])
    assert model.variables[3].dims == ("rows_dim_0", "rows_dim_1")


def test_coordinates_of_arrays_are_named_in_the_order_they_are_stored():
    model = uf.from_stan(code="parameters { array[2] matrix[2, 2] m; array[2] simplex[3] p; }")
    names = model.coordinate_names()
    assert names[:5] == ["m[1,1,1]", "m[1,2,1]", "m[1,1,2]", "m[1,2,2]", "m[2,1,1]"]
    assert names[8:] == ["p[1,1]", "p[1,2]", "p[2,1]", "p[2,2]"]
    moved = np.diff(everything(model, [np.zeros(12), np.eye(12)[9]])["p"], axis=0)[0]
    assert moved[0].any() and not moved[1].any()


def test_random_quantities_depend_on_the_seed_and_earlier_rows_alone():
    model = uf.from_stan(code=NORMAL + "generated quantities { real noise = normal_rng(a, 1); }")
    short, long, other = (
        everything(model, np.zeros((rows, 1)), seed)["noise"] for rows, seed in [(5, 1), (900, 1), (5, 2)]
    )
    assert_array_equal(short, long[:5])
    assert (short != other).all()
    assert long.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("size", [1, 30_000])
def test_a_failing_generated_quantity_loses_only_itself(size):
    model = uf.from_stan(
        code="""data { int N; vector[N] y; } parameters { real a; } transformed parameters { real b = 2 * a; }
        generated quantities { int count = poisson_rng(a); }""",
        data={"N": size, "y": np.zeros(size)},
    )
    with pytest.warns(UserWarning, match="poisson_rng"):
        values = everything(model, [[1], [-1], [2]])
    assert_array_equal(values["b"], [2, -2, 4])
    assert list(np.isnan(values["count"])) == [False, True, False]
    assert model.unconstrain({"a": -3}, np.array([-1.0])) == [-3]


RANDOM = """transformed data { real c = normal_rng(0, 1); } parameters { real a; }
transformed parameters { real kept = c; } model { a ~ normal(c, 1e-6); }
generated quantities { real b = c; }"""


def constant_in(fit):
    """The one value that the density and both output blocks saw, in every chain."""
    (value,) = np.unique([fit.posterior["kept"], fit.posterior["b"]])
    assert_allclose(fit.posterior["a"], value, atol=1e-4)
    return value


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_random_transformed_data_follows_the_seed():
    model, fixed = uf.from_stan(code=RANDOM), uf.from_stan(code=RANDOM, seed=2)
    fits = [uf.sample(model, 10, seed=seed, cores=2) for seed in (1, 2, 2**32 + 1)]
    assert len(set(map(constant_in, fits))) == 3
    assert constant_in(uf.sample(fixed, 10, seed=7)) == constant_in(fits[1])
    assert constant_in(uf.generate(model, fits[1])) == constant_in(fits[1])
    assert uf.diagnose(fits[1], model).findings == uf.diagnose(fits[1]).findings
    many = uf.sample_many(lambda _: model, range(3), draws=10, seed=1)
    assert len(set(map(constant_in, many))) == 3


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_random_transformed_data_survives_resuming(tmp_path):
    pytest.importorskip("zarr")
    first = constant_in(uf.sample(uf.from_stan(code=RANDOM), 10, seed=4, store=tmp_path / "new"))
    assert constant_in(uf.resume(tmp_path / "new", uf.from_stan(code=RANDOM), 20)) == first
    # In a folder of version 1, transformed data had the seed 1, whatever the run's.
    first = constant_in(uf.sample(uf.from_stan(code=RANDOM, seed=1), 10, seed=5, store=tmp_path / "old"))
    assert constant_in(uf.resume(tmp_path / "old", uf.from_stan(code=RANDOM), 20)) == first


def test_tuples_and_complex_numbers_become_plain_arrays():
    header = "a,m.1.1,m.2.1,m.1.2,m.2.2,z.1.real,z.1.imag,t.1:1,t.1:2.1,t.1:2.2,t.2:1,t.2:2.1,t.2:2.2"
    outputs = outputs_of(header.split(","), [1, 5])
    values = {name: output.values_in(np.arange(13.0)[None])[0].tolist() for name, output in outputs.items()}
    assert values == {
        **{"a": 0, "m": [[1, 3], [2, 4]], "z.real": [5], "z.imag": [6]},
        **{"t:1": [7, 10], "t:2": [[8, 9], [11, 12]]},
    }
    assert [output.block for output in outputs.values()] == [1, 2, 3, 3, 3, 3]


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
@pytest.mark.parametrize(("size", "seeds"), [(30, 20), (50, 3)])
def test_a_large_correlation_matrix_finds_a_start(size, seeds):
    model = uf.from_stan(
        code=f"parameters {{ cholesky_factor_corr[{size}] L; }} model {{ L ~ lkj_corr_cholesky(2); }}"
    )
    model.may_have_wrong_gradient = True  # as it is for the other front ends
    for seed in range(seeds):
        find_start(model, model.evaluator(), seed, [None] * 4, None)
    if size == 50:
        factor = uf.sample(model, 100, seed=1).posterior["L"].values
        correlations = (factor @ factor.swapaxes(-1, -2))[..., *np.tril_indices(size, -1)]
        assert correlations.std() == pytest.approx(0.137, abs=0.002)
        assert_allclose(correlations.std(axis=(0, 1)), 0.137, rtol=0.35)


def test_no_chain_starts_where_the_density_is_mostly_rounding():
    model = uf.from_stan(code="parameters { corr_matrix[30] R; } model { R ~ lkj_corr(2); }")
    evaluate, move = model.evaluator(), 1e-6 * np.random.default_rng(0).normal(size=model.dim)
    for position, gradient, (log_density,) in find_start(model, evaluate, 1, [None] * 4, None).sites:
        assert evaluate(position + move)[0] == pytest.approx(log_density + gradient @ move, abs=0.01)


def test_a_local_of_transformed_data_is_not_read_for_a_later_variable():
    model = uf.from_stan(
        code="""transformed data { real s = 0; for (i in 1:2) { int j = 3, k = 4; real beta = beta(1, 1);
          s += j + k + beta; } }
        parameters { real beta; } model { for (k in 5:6) target += k * (beta > 0.5 ? s : beta); }
        generated quantities { real grown = matrix_exp([[beta]])[1, 1], kept = s; }"""
    )
    assert model.evaluator()([0.3])[0] == pytest.approx(11 * 0.3)
    assert everything(model, [[0.3]]) == pytest.approx({"beta": 0.3, "grown": np.exp(0.3), "kept": 16})


def test_every_failure_at_a_point_is_a_rejection():
    evaluate = uf.from_stan(
        code="""data { vector[2] y; } parameters { real a; }
        model { if (a > 9) reject("size mismatch"); target += normal_lpdf(y[a < -9 ? 3 : 1] | 0, a); }""",
        data={"y": [1, 2]},
    ).evaluator()
    for position, words in [(10, "size mismatch"), (-1, "Scale parameter"), (-10, "index")]:
        assert evaluate([position])[0] == -np.inf and words in str(evaluate.error())
    assert np.isfinite(evaluate([1])[0]) and evaluate.rejections == 3


def test_bounds_that_depend_on_other_parameters_hold_for_a_start():
    model = uf.from_stan(code="parameters { real a; real<lower=a> b; real<lower=b> c; simplex[2] p; }")
    values = everything(model, [model.unconstrain({"b": 12, "a": 10}, np.zeros(4))])
    assert_allclose([values[name][0] for name in "abc"], [10, 12, 13])
    with pytest.raises(uf.UnfunnelError, match="`p` is outside"):
        model.unconstrain({"p": [0.9, 0.9]}, np.zeros(4))


def test_handles_are_reused(monkeypatch):
    model, built, build = uf.from_stan(code=NORMAL), [], handles.build_handle
    monkeypatch.setattr(handles, "build_handle", lambda recipe: built.append(recipe) or build(recipe))
    for _ in range(3):
        evaluators = [model.evaluator() for _ in range(4)]
        del evaluators
    assert len(built) == 3


def test_a_library_without_threads_is_called_under_a_lock():
    import ctypes
    import time

    from unfunnel.models.calling import Density, call_density
    from unfunnel.models.stan.calls import density_shim

    inside, crowds = [], []

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 7)
    def gradient(*arguments):
        inside.append(1)
        time.sleep(0.01)
        crowds.append(len(inside))
        inside.pop()
        return 0

    handle = uf.from_stan(code=NORMAL)._handles.first
    handle.stanlib.bs_log_density_gradient = gradient

    def work(thread_safe):
        context = Context(handle, thread_safe)
        for _ in range(3):
            call_density(Density(density_shim().address, context.words.ctypes.data), *np.zeros((3, 1)))

    for thread_safe in (False, True):
        crowds.clear()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, [thread_safe] * 3))
        assert (max(crowds) > 1) == thread_safe


def test_includes_are_found_beside_the_program(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    (folder / "data.stan").write_text("data { int N; } // not { real }\n")
    (folder / "model.stan").write_bytes(b"\xef\xbb\xbf#include data.stan\r\nparameters { vector[N] a; }\r\n")
    assert uf.from_stan(folder / "model.stan", {"N": 3.0}).dim == 3


def test_a_syntax_error_shows_the_file_and_line(tmp_path):
    (tmp_path / "broken.stan").write_text("parameters {\n  real a\n}")
    with pytest.raises(uf.UnfunnelError, match=r"(?s)broken\.stan', line 3.*real a.*Expected"):
        uf.from_stan(tmp_path / "broken.stan")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"path": "absent.stan"}, "absent.stan: No such file"),
        ({"path": NORMAL}, "code="),
        ({"code": "model { }"}, "no parameters"),
        ({"code": NORMAL, "seed": -1}, "`seed` must"),
        ({"code": "parameters { vector[0] a; }"}, "no parameters"),
        ({"code": "parameters { int count; }"}, "(?s)count.*cannot be integers"),
        ({"code": NORMAL + "generated quantities { complex z = a; }"}, "complex variable `z`"),
        ({"code": "parameters { tuple(real, real) pair; }"}, "tuple variable `pair`"),
    ],
)
def test_unusable_programs_are_refused(arguments, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_stan(**arguments)


def test_declarations_are_read_from_awkward_source(tmp_path):
    code = """
        functions { real f(real x) { print("}"); return x; } }
        data { /* int no; */ int<lower=(1 > 0)> N, M; array[N, max({1, M})] cov_matrix[2] S; }
        transformed   data {
          for (n in 1:N) { real local; }
          if (N > 1) print("int no;"); else { }
          vector<lower=f(0), upper=1e+2>[N %/% 2] v = [1, 2]';
        }
    """
    assert read_program(code, tmp_path).declarations == {
        "data": [
            Declaration("N", "int", (), ("(1>0)", "")),
            Declaration("M", "int", (), ("(1>0)", "")),
            Declaration("S", "cov_matrix", ("N", "max({1,M})", "2", "2")),
        ],
        "transformed data": [Declaration("v", "vector", ("N%/%2",), ("f(0)", "1e+2"))],
    }


def test_fingerprint_follows_the_program_and_the_data_into_another_process():
    code = "data { real y; } parameters { real a; } model { y ~ normal(a, 1); }"
    prints = [
        uf.from_stan(code=c, data={"y": y}).fingerprint()
        for c, y in [(code, 1), (code, 2), (code.replace("1", "2"), 1)]
    ]
    assert len(set(prints)) == 3
    script = f"import unfunnel; print(unfunnel.from_stan(code={code!r}, data={{'y': 1.0}}).fingerprint())"
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()
        == prints[0]
    )


def test_windows_looks_for_no_toolchain(monkeypatch):
    setup, asked = importlib.import_module("bridgestan.compile"), []
    monkeypatch.setattr(setup, "IS_WINDOWS", True)
    monkeypatch.setattr(setup, "get_bridgestan_path", lambda: asked.append("sources"))
    monkeypatch.setattr(setup.subprocess, "run", lambda command, **_: asked.append(command))
    assert uf.from_stan(code=NORMAL).dim == 1
    assert not asked and not setup.WINDOWS_PATH_SET

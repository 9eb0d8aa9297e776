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
from unfunnel.models.stan.source import Declaration, read_program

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


def test_random_transformed_data_is_the_same_for_gradients_and_outputs():
    model = uf.from_stan(
        code="""transformed data { real r = normal_rng(0, 1); } parameters { real a; }
        transformed parameters { real kept = r; } model { target += r * a; }
        generated quantities { real b = r; }"""
    )
    slope = model.evaluator()([0])[1]
    assert model.constrain(np.zeros((1, 1)), ["kept"], 5)["kept"] == slope == everything(model, [[0]])["b"]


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
        ({"code": "generated quantities { real a = 1; }"}, "no parameters"),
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

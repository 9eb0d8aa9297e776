from typing import NamedTuple

import numpy as np
import pytest

import unfunnel as uf

jax = pytest.importorskip("jax")
jnp = jax.numpy


class Pair(NamedTuple):
    left: float
    right: float


def normal(tree):
    return -sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)) / 2


@pytest.mark.parametrize(
    ("example", "names"),
    [
        (jnp.zeros(2), ["x[0]", "x[1]"]),
        (0, ["x"]),
        ((0.0, 0.0), ["x.0", "x.1"]),
        (
            {"layer": {"w": jnp.zeros((1, 1))}, "ends": Pair(0.0, 0.0)},
            ["ends.left", "ends.right", "layer.w[0,0]"],
        ),
    ],
)
def test_leaves_are_named_by_their_paths(example, names):
    assert uf.from_jax(normal, example).coordinate_names() == names


def test_float64_leaves_the_global_setting_alone():
    data = jnp.ones(2)
    evaluate = uf.from_jax(lambda x: normal(x - data), jnp.zeros(2)).evaluator()
    assert evaluate([1 + 1e-12, 1])[1][0] == pytest.approx(-1e-12, rel=1e-3, abs=0)
    assert not jax.config.jax_enable_x64 and jnp.ones(1).dtype == np.float32


def test_chains_start_near_the_example():
    model = uf.from_jax(normal, {"far": 1e5, "edge": 0.0}, bounds={"edge": (0, None)})
    assert model.random_start(np.random.default_rng(0)) == pytest.approx([0, 1e5], abs=2)


def test_an_error_in_the_function_keeps_its_traceback():
    def faulty(tree):
        return tree["absent"]

    with pytest.raises(KeyError) as caught:
        uf.from_jax(faulty, {"a": 0.0})
    assert "faulty" in [entry.name for entry in caught.traceback]


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (normal, {"count": jnp.arange(2)}, "`count`.*discrete"),
        (lambda x: x, jnp.zeros(2), r"one number.*shape \(2,\)"),
        (lambda x: (x[0], x), jnp.zeros(2), "one number.*tuple"),
        (normal, {}, "no parameters"),
    ],
)
def test_unusable_models_are_refused(function, example, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_jax(function, example)


def test_a_function_that_was_compiled_in_float32_runs_in_float64():
    scales = np.array([0.1, 0.3])

    def density(x):
        return -jnp.sum((x / scales) ** 2) / 2

    assert jax.jit(density)(jnp.ones(2)).dtype == np.float32
    _, gradient = uf.from_jax(density, np.zeros(2)).evaluator()(np.ones(2))
    np.testing.assert_allclose(gradient, -1 / scales**2, rtol=1e-13)


def test_the_users_compiled_functions_are_kept(monkeypatch):
    scales = np.array([0.1, 0.3])
    compiled = jax.jit(lambda x: x / scales)
    compiled(jnp.ones(2))
    monkeypatch.delattr(jax, "clear_caches")
    _, gradient = uf.from_jax(lambda x: normal(x / scales), np.zeros(2)).evaluator()(np.ones(2))
    np.testing.assert_allclose(gradient, -1 / scales**2, rtol=1e-13)


def test_an_imported_modules_arrays_keep_their_digits(tmp_path, monkeypatch):
    code = "import numpy as np\nS = np.array([0.1, 0.3])\ndef f(x): return -((x / S) ** 2).sum() / 2\n"
    (tmp_path / "with_scales.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    from with_scales import S, f

    compiled = jax.jit(f)
    compiled(jnp.ones(2))
    with jax.enable_x64(True):
        handed_out = jax.make_jaxpr(lambda x: f(x))(np.zeros(2)).consts[0].dtype
    assert handed_out == np.float32, "JAX no longer reuses rounded arrays: drop the cure in pytree.py."
    np.testing.assert_allclose(uf.from_jax(f, np.zeros(2)).evaluator()(np.ones(2))[1], -1 / S**2, rtol=1e-13)


@pytest.mark.parametrize(
    "picked",
    [
        jax.jit(lambda x, rows: x[rows].sum()),
        lambda x, rows: jax.vmap(lambda row: x[row])(rows).sum(),
        lambda x, rows: jax.lax.scan(lambda total, row: (total + x[row], None), 0.0, rows)[0],
    ],
)
def test_an_index_is_checked_inside_jit_vmap_and_scan(picked):
    good, bad = np.array([0, -1, 1]), np.array([0, 3, 1])
    assert uf.from_jax(lambda x: normal(x) + picked(x, good), np.zeros(3)).evaluator()(np.ones(3))[0] == 1.5
    with pytest.raises(uf.UnfunnelError, match="index 3 is out of bounds"):
        uf.from_jax(lambda x: normal(x) + picked(x, bad), np.zeros(3)).evaluator()


def with_a_loop(x):
    """A standard normal, by way of Newton's iteration for a square root."""
    target = 1 + jnp.sum(x**2)
    root = jax.lax.while_loop(
        lambda r: abs(r * r / target - 1) > 1e-13, lambda r: (r + target / r) / 2, target
    )
    return -(root**2) / 2


def test_a_while_loop_is_differentiated_in_forward_mode():
    position = np.array([0.3, -1.2, 2.0])
    log_density, gradient = uf.from_jax(with_a_loop, np.zeros(3)).evaluator()(position)
    assert log_density == pytest.approx(-(1 + position @ position) / 2)
    assert gradient == pytest.approx(-position)
    with pytest.raises(uf.UnfunnelError, match="at most 200 coordinates"):
        uf.from_jax(with_a_loop, np.zeros(201)).evaluator()


def test_an_index_out_of_range_is_refused_unless_clipping_is_asked_for():
    with pytest.raises(uf.UnfunnelError, match="index 3 is out of bounds"):
        uf.from_jax(lambda x: normal(x[:, np.array([1, 2, 3])]), np.zeros((2, 3))).evaluator()
    with pytest.raises(uf.UnfunnelError, match="index 3 is out of bounds"):
        uf.from_jax(lambda x: normal(x) + x[3], np.zeros(3)).evaluator()
    clipped = uf.from_jax(lambda x: normal(x.at[np.array([1, 2, 3])].get(mode="clip")), np.zeros(3))
    assert clipped.evaluator()(np.ones(3))[0] == -1.5
    mapped = jax.vmap(lambda x, row: x[jnp.clip(row, 0, 2)], (None, 0))
    clipped = uf.from_jax(lambda x: normal(mapped(x, np.array([1, 2, 3]))), np.zeros(3))
    assert clipped.evaluator()(np.ones(3))[0] == -1.5

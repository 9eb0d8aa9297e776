"""The options and the disk cache of compiled code, tried on tiny functions."""

import importlib.util
import inspect
import math
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from unfunnel import jit
from unfunnel.kernel.linking import FORWARD, Code, call_layer, link

SOURCE = "from unfunnel.jit import compiled\n\n@compiled\ndef grow(x):\n    return x + {}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a function afresh, as a new process would."""

    def load(added):
        source = tmp_path / "tiny.py"
        source.write_text(SOURCE.format(added))
        jit._digest.cache_clear()
        specification = importlib.util.spec_from_file_location("tiny", source)
        module = importlib.util.module_from_spec(specification)
        monkeypatch.setitem(sys.modules, "tiny", module)
        specification.loader.exec_module(module)
        return module.grow

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("UNFUNNEL_CACHE_DIR", str(tmp_path / "cache"))
    return load


def test_code_is_loaded_from_the_cache_until_its_source_changes(load):
    for added, hits in [(1, 0), (1, 1), (2, 0)]:
        grow = load(added)
        assert jit.is_cached(grow) == bool(hits)
        assert grow(1) == 1 + added
        assert grow.stats.cache_hits.total() == hits


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 20])
def test_a_damaged_cache_file_is_compiled_again_and_replaced(load, tmp_path, suffix, kept):
    load(1)(1)
    (file,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    for hits in 0, 1:
        grow = load(1)
        assert grow(1) == 2 and grow.stats.cache_hits.total() == hits


def test_an_unwritable_cache_folder_only_costs_time(load, tmp_path):
    # A file in the folder's place stops even the superuser, whom permissions do not.
    (tmp_path / "cache").write_text("kept")
    assert load(1)(1) == 2
    assert (tmp_path / "cache").read_text() == "kept"


def test_a_change_anywhere_in_the_package_compiles_afresh(load, tmp_path, monkeypatch, request):
    (stranger := tmp_path / "package" / "inner" / "stranger.py").parent.mkdir(parents=True)
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path / "package")
    request.addfinalizer(jit.package_digest.cache_clear)
    request.addfinalizer(jit._digest.cache_clear)
    for limit, hits in [(1, 0), (1, 1), (2, 0)]:
        stranger.write_text(f"LIMIT = {limit}\n")
        jit.package_digest.cache_clear()
        grow = load(1)
        assert grow(1) == 2 and grow.stats.cache_hits.total() == hits


class Added(NamedTuple):
    amounts: np.ndarray


@jit.hot
def add(tables, values, inverse):
    return float(tables.amounts[0])


@jit.hot
def leave(tables, gradient):
    pass


def test_layers_that_share_a_function_but_not_their_tables_share_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv("UNFUNNEL_CACHE_DIR", str(tmp_path))
    for dtype in (np.float64, np.int64):
        linked = link([Code(add, leave, Added(np.array([3], dtype)))])
        assert call_layer(linked.table, 0, FORWARD, np.zeros(1)) == 3


@pytest.mark.parametrize(
    "ours", [jit._Whole, jit._Fragment, jit._Apart, jit._Locator, jit._CacheFiles, jit._Cache]
)
def test_numba_still_has_all_that_we_override(ours):
    """An override of a name that has moved would be ignored in silence."""
    theirs = next(kind for kind in ours.__mro__ if kind.__module__.startswith("numba."))
    for name in (name for name in vars(ours) if not name.startswith(("__", "_abc"))):
        assert hasattr(theirs, name), name
        if callable(getattr(ours, name)):
            found, wanted = (inspect.signature(getattr(kind, name)).parameters for kind in (theirs, ours))
            assert len(found) == len(wanted), name


def test_numba_still_compiles_into_our_libraries_and_without_its_runtime(load):
    grow = load(1)
    grow(1)
    assert [type(each.library) for each in grow.overloads.values()] == [jit._Whole]
    allocating = jit.hot(lambda count: np.empty(count).size)
    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(lambda count: allocating(count))(3)


def test_fast_maths_keeps_the_test_that_a_sum_is_finite():
    @numba.njit(**jit._OPTIONS)
    def is_finite(first, rest):
        total = 0.0
        for value in rest:
            total += value * value
        return math.isfinite(first + total)

    assert [is_finite(0.0, np.array([value, 1.0])) for value in (1, np.inf, np.nan)] == [True, False, False]


def test_a_function_that_we_called_still_works_for_a_later_caller(monkeypatch):
    """As PyTensor's do for `pm.sample`. This one is too long to inline, and our copy loses an argument."""
    names = {"sin": math.sin}
    exec("def long(unused, x):\n" + "    x += sin(x) / 1000\n" * 120 + "    return x", names)
    shared = numba.njit(names["long"])

    def caller(x):
        return shared(3.0, x) + shared(4.0, x + 1)

    expected = pytest.approx(names["long"](0, 0.5) + names["long"](0, 1.5))
    monkeypatch.setattr(jit, "_cached", lambda *_: None)  # a closure cannot be cached
    assert jit.c_function(caller, numba.float64(numba.float64)).ctypes(0.5) == expected
    assert numba.njit(caller)(0.5) == expected

"""Compilation ahead of need."""

import gc
import subprocess

import pytest
from numba.core.registry import CPUDispatcher

import unfunnel as uf
from unfunnel.cli.app import main
from unfunnel.jit import is_cached
from unfunnel.maps.layer import KINDS
from unfunnel.run import compiling


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_layer_for_the_example_and_so_is_compiled(kind):
    assert next(compiling.examples_of(kind), None)


def test_the_command_leaves_nothing_to_compile(capsys):
    assert main(["compile"]) == 0
    assert "is compiled" in capsys.readouterr().out
    ours = [each for each in gc.get_objects() if type(each) is CPUDispatcher and each.stats.cache_path]
    ours = [each for each in ours if each.__module__.startswith("unfunnel.")]
    assert len(ours) > 10
    assert not [each for each in ours if not is_cached(each)]


def test_a_cache_that_cannot_be_written_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("UNFUNNEL_CACHE_DIR", str(tmp_path / "file"))
    assert main(["compile"]) != 0
    assert "Set UNFUNNEL_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize(("cached", "cores", "processes"), [(False, None, 1), (False, 1, 0), (True, None, 0)])
def test_only_a_first_run_with_a_spare_core_compiles_ahead_and_it_leaves_no_process(
    cached, cores, processes, monkeypatch, seed
):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    monkeypatch.setattr(compiling, "usable_cores", lambda: 2)
    monkeypatch.setattr(compiling, "is_cached", lambda function: cached)
    uf.sample(uf.targets.normal([1.0]), cores=cores, seed=seed)
    assert [process.returncode is not None for process in started] == [True] * processes

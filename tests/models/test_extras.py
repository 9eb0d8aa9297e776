import subprocess
import sys

import pytest

import unfunnel as uf


@pytest.mark.parametrize(
    ("extra", "load"),
    [
        ("pymc", uf.from_pymc),
        ("numpyro", uf.from_numpyro),
        ("jax", lambda function: uf.from_jax(function, 0.0)),
    ],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, extra, load):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(uf.UnfunnelError, match=rf'pip install ".*\[{extra}\]"'):
        load(abs)


def test_no_front_end_is_imported_until_it_is_used():
    script = "import sys, unfunnel; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pymc", "pytensor", "jax", "numpyro", "stanli", "bridgestan"} & set(imported)

"""Requests too large to meet, and errors that come when work is already done."""

import subprocess
import sys

import pytest
from run.cases import QUIET, assert_prefix, standard_normal

import unfunnel as uf
from unfunnel.errors import InputError

pytestmark = QUIET


@pytest.mark.parametrize("name", ["draws", "chains", "thin", "warmup", "seed", "cores"])
def test_a_huge_count_is_refused(name):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        uf.sample(uf.targets.funnel(3), **{name: 10**30})


@pytest.mark.parametrize(
    "options", [{"n_steps": 10**30, "step_size": 0.1}, {"n_steps": 3, "step_size": 10**400}]
)
def test_a_huge_orbit_is_refused(options):
    with pytest.raises(InputError, match="must be"):
        uf.HMC(**options)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_draws_past_the_address_limit_are_refused(tmp_path):
    (tmp_path / "m.stan").write_text("parameters { vector[10] x; } model { x ~ std_normal(); }")
    limited = ["bash", "-c", 'ulimit -v 4000000 && exec "$@"', "bash", sys.executable, "-m", "unfunnel"]
    arguments = ["sample", tmp_path / "m.stan", "--draws", "10000000"]
    done = subprocess.run([*limited, *arguments], capture_output=True, text=True)
    assert (done.returncode, "GB of memory" in done.stderr) == (2, True), done.stderr


def failing_after(calls):
    left = iter(range(calls))

    def density(x):
        if next(left, None) is None:
            raise KeyError("late")
        return standard_normal(x)

    return uf.from_function(density, 2)


def test_a_late_error_carries_the_draws_made():
    whole = uf.sample(failing_after(10**9), 400, chains=2, seed=1)
    with pytest.raises(KeyError, match="late") as caught:
        uf.sample(failing_after(whole.attrs["n_gradients"] - 20), 400, chains=2, seed=1)
    finished = caught.value.finished
    assert finished.attrs["partial"] and 300 <= finished.posterior.sizes["draw"] < 400
    assert_prefix(finished, whole)
    assert not uf.diagnose(finished).ok


def test_one_failed_data_set_carries_the_fits_made():
    with pytest.raises(KeyError, match="late") as caught:
        uf.sample_many(failing_after, [10**9, 50, 10**9], draws=20, chains=2, seed=1)
    first, *others = caught.value.finished
    assert first.posterior.sizes["draw"] == 20 and others == [None, None]

"""`executor`, on a Dask cluster of processes on loopback."""

import contextlib
import functools
import os
import signal
import threading

import pytest
from run.cases import QUIET, SIMPLEX, assert_prefix, assert_same, cut_rounds, simplex

import unfunnel as uf

distributed = pytest.importorskip("distributed")
pytestmark = QUIET


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def normal_that(act):
    """A model that calls `act` with the count of this process's calls, on a worker only."""
    home, calls = os.getpid(), [0]

    def density(x):
        if os.getpid() != home:
            calls[0] += 1
            act(calls[0])
        return -0.5 * x @ x, -x

    return uf.from_function(density, 3)


def once(token, moment, act):
    """Acts on the first worker to reach that count of calls, which takes the file `token` away."""
    token.touch()

    def counting(count):
        if count == moment:
            with contextlib.suppress(FileNotFoundError):
                token.unlink()
                act()

    return counting


def test_the_same_bits_as_here(client, tmp_path):
    here = uf.sample(simplex(), seed=1)
    assert_same(uf.sample(simplex(), seed=1, executor=client), here)
    pytest.importorskip("zarr")
    uf.sample(simplex(), 100, seed=1, store=tmp_path)
    assert_same(uf.resume(tmp_path, simplex(), 1000, executor=client), here)


def test_each_worker_builds_the_model_once(client, tmp_path):
    log = tmp_path / "builds"

    def note_first_call(count):
        if count == 1:
            with log.open("a") as file:
                print(os.getpid(), file=file)

    uf.sample(normal_that(note_first_call), 200, seed=1, executor=client)
    assert sorted(log.read_text().split()) == sorted(map(str, client.run(os.getpid).values()))


def test_an_error_on_a_worker_surfaces(client):
    with pytest.raises(ZeroDivisionError):
        uf.sample(normal_that(lambda count: 1 / (count < 50)), seed=1, executor=client)


def test_a_model_that_cannot_travel_is_refused(client):
    lock = threading.Lock()
    with pytest.raises(uf.UnfunnelError, match="cannot be sent"):
        uf.sample(normal_that(lambda count: lock), executor=client)


def test_ctrl_c_keeps_the_draws_and_frees_the_workers(client, monkeypatch, tmp_path):
    press = once(tmp_path / "token", 2000, functools.partial(os.kill, os.getpid(), signal.SIGINT))
    cut_rounds(monkeypatch, 300)
    fit = uf.sample(normal_that(press), 10**5, seed=1, executor=client)
    assert fit.attrs["partial"] and 0 < fit["posterior"].sizes["draw"] < 5000
    assert_prefix(fit, uf.sample(normal_that(press), 5000, seed=1))
    assert not any(
        client.run(lambda dask_worker: [n for n in dask_worker.plugins if "unfunnel" in n]).values()
    )


def test_many_data_sets(client):
    def build(counts, code=SIMPLEX):
        return uf.from_stan(code=code, data={"counts": counts})

    data_sets = [[1, 2, last] for last in range(4)]
    there, here = (uf.sample_many(build, data_sets, seed=1, executor=each) for each in (client, None))
    assert len(there) == 4
    for pair in zip(there, here, strict=True):
        assert_same(*pair)


def test_a_worker_killed_midway_changes_no_bit(client, tmp_path):
    token = tmp_path / "token"
    model = normal_that(once(token, 1000, lambda: os.kill(os.getpid(), signal.SIGKILL)))
    assert_same(uf.sample(model, seed=1, executor=client), uf.sample(model, seed=1))
    assert not token.exists()

"""`store` and `resume`."""

import collections
import errno
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from run.cases import QUIET, assert_prefix, assert_same, cut_rounds, simplex, standard_normal

import unfunnel as uf
from unfunnel.cli import main
from unfunnel.run import precision
from unfunnel.store import sink
from unfunnel.store.folder import archives
from unfunnel.store.folder.layout import Folder, read_run
from unfunnel.store.folder.schema import RECORDS, Record

pytest.importorskip("zarr")
pytestmark = QUIET

RUN = {"draws": 300, "chains": 2, "seed": 5}


@pytest.fixture(scope="module")
def unbroken():
    return uf.sample(simplex(), **RUN)


@pytest.fixture(scope="module")
def finished_once(tmp_path_factory):
    path = tmp_path_factory.mktemp("finished") / "a rün"
    uf.sample(simplex(), store=path, **RUN)
    return path


@pytest.fixture
def finished(finished_once, tmp_path):
    return shutil.copytree(finished_once, tmp_path / "run")


def fill_disk_at(monkeypatch, name, count):
    """The disk is full when, for the `count`-th time, a file whose path holds `name` is put in place."""
    replace, seen = Path.replace, []

    def failing(source, target):
        seen.extend([target] * (name in str(target)))
        if len(seen) == count:
            monkeypatch.setattr(Path, "replace", replace)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)


def test_a_stored_run_is_the_same_and_lazy(finished, unbroken):
    fit = read_run(finished)
    assert not fit["posterior"]["theta"].variable._in_memory
    assert list(fit["posterior"]) == list(unbroken["posterior"])
    assert_same(fit, unbroken)
    assert_same(uf.resume(finished, simplex()), unbroken)
    assert not (finished / "journal").exists()


def test_added_draws_equal_a_longer_run(finished):
    assert_same(uf.resume(finished, simplex(), 2001), uf.sample(simplex(), **RUN | {"draws": 2001}))
    with pytest.raises(uf.UnfunnelError, match="already has 2,001"):
        uf.resume(finished, simplex(), 100)
    assert uf.resume(finished, simplex(), until_ess=6000)["posterior"].sizes["draw"] > 2001


@pytest.mark.parametrize(
    ("name", "count"),
    [("journal", 1), ("journal", 6), ("checkpoint", 1), ("theta/c", 2), ("checkpoint", 3)],
)
def test_a_full_disk_loses_nothing(name, count, tmp_path, monkeypatch, unbroken):
    cut_rounds(monkeypatch, 7 if name == "journal" else 140)
    fill_disk_at(monkeypatch, name, count)
    with pytest.raises(uf.UnfunnelError, match=r"No space left.*`resume`"):
        uf.sample(simplex(), store=tmp_path, **RUN)
    monkeypatch.undo()
    if (tmp_path / "checkpoint.npz").exists():
        stored = read_run(tmp_path)
        assert stored.attrs["partial"] and stored["posterior"].sizes["draw"] == 140
        assert_prefix(stored, unbroken)
    assert_same(uf.resume(tmp_path, simplex()), unbroken)


KILLED = """
import os, pathlib, signal, sys
import pytest, unfunnel as uf
from run.cases import cut_rounds, simplex

folder, name, count, length = sys.argv[1:]
cut_rounds(pytest.MonkeyPatch(), int(length))
replace, seen = pathlib.Path.replace, []

def dying(source, target):
    seen.extend([target] * (name in str(target)))
    if len(seen) == int(count):
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(source, target)

pathlib.Path.replace = dying
uf.sample(simplex(), 300, chains=2, seed=5, store=folder)
"""


@pytest.mark.parametrize("moment", [("journal", 9, 4), ("theta/zarr.json", 1, 90), ("noise/c", 3, 90)])
def test_a_killed_run_resumes_with_the_same_bits(moment, tmp_path, unbroken):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-c", KILLED, tmp_path, *map(str, moment)], env=environment)
    assert child.returncode == -signal.SIGKILL
    assert_same(uf.resume(tmp_path, simplex()), unbroken)


def test_resuming_warm_up_repeats_no_gradient(tmp_path, monkeypatch):
    calls = []

    def density(x):
        calls.append(1)
        return standard_normal(x)

    model = uf.from_function(density, 3)
    monkeypatch.setattr(model, "fingerprint", lambda: "the same")
    cut_rounds(monkeypatch, 20)
    fill_disk_at(monkeypatch, "checkpoint", 1)
    with pytest.raises(uf.UnfunnelError):
        uf.sample(model, 10, warmup=300, seed=1, store=tmp_path)
    with pytest.raises(uf.UnfunnelError, match="no draws yet"):
        read_run(tmp_path)
    assert uf.resume(tmp_path, model).attrs["n_gradients"] == len(calls)


def test_ctrl_c_and_until_ess_resume_exactly(tmp_path, monkeypatch):
    options = RUN | {"until_ess": 1500, "var_names": ["shift"]}
    whole, checkpoint = uf.sample(simplex(), **options), Folder.checkpoint

    def pressing(folder, state, ending):
        if len(state.looks) == 1:
            signal.raise_signal(signal.SIGINT)
        checkpoint(folder, state, ending)

    cut_rounds(monkeypatch, 200)
    monkeypatch.setattr(Folder, "checkpoint", pressing)
    with pytest.warns(uf.SamplingWarning, match="`resume`"):
        assert_prefix(uf.sample(simplex(), store=tmp_path, **options), whole)
    monkeypatch.undo()
    assert_same(uf.resume(tmp_path, simplex()), whole)


def test_others_can_read_but_not_write_while_it_runs(tmp_path, monkeypatch, unbroken):
    lengths, write = [], Folder.write_draws

    def looking(folder, *tables):
        write(folder, *tables)
        with xr.open_datatree(tmp_path / "draws.zarr", engine="zarr") as plain:
            for seen in (plain, read_run(tmp_path)):
                assert_prefix(seen, unbroken)
                lengths.append(seen["posterior"].sizes["draw"])
        with pytest.raises(uf.UnfunnelError, match="Another run is writing"):
            uf.resume(tmp_path, simplex())

    cut_rounds(monkeypatch, 160)
    monkeypatch.setattr(Folder, "write_draws", looking)
    uf.sample(simplex(), store=tmp_path, **RUN)
    assert lengths == [0, 0, 160, 160]


def test_draws_stream_between_checkpoints(tmp_path, monkeypatch):
    whole = uf.sample(simplex(), 1400, seed=1)
    monkeypatch.setattr(sink, "_ROUND_VALUES", 18_000)
    monkeypatch.setattr(sink, "CHECKPOINT_SPACING", 10**6)
    assert_same(uf.sample(simplex(), 1400, seed=1, store=tmp_path), whole)


def test_labels_empty_shapes_and_saving(tmp_path):
    coords = {"day": np.array(["2024-01-01", "2024-01-02"], "datetime64[D]"), "kind": ["é", ("a", 1)]}
    names = {"m": (2, 2), "none": 0}
    model = uf.from_function(standard_normal, names=names, coords=coords, dims={"m": ["day", "kind"]})
    fit = uf.sample(model, 30, seed=1, store=tmp_path / "run")
    fit.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    assert_same(fit, uf.sample(model, 30, seed=1))


def test_an_integer_that_fails_is_nan_on_disk_too(tmp_path):
    code = """parameters { real x; } model { x ~ std_normal(); }
        generated quantities { int k = poisson_rng(x + 2); }"""
    with pytest.warns(UserWarning, match="NaN"):
        posterior = uf.sample(uf.from_stan(code=code), seed=1, store=tmp_path)["posterior"]
    np.testing.assert_array_equal(np.isnan(posterior["k"]), posterior["x"] < -2)


def test_batches_stand_for_what_is_too_large_to_read(finished, monkeypatch):
    monkeypatch.setattr(precision, "_MOST_READ", 2000)
    judged = precision.within_reach(read_run(finished))
    assert list(judged["posterior"]) == ["shift", "pick", "noise"] and "batches" in judged.children


def test_other_data_and_other_folders_are_refused(finished, tmp_path, unbroken):
    (tmp_path / "notes.txt").write_text("mine")
    for call, message in [
        (lambda: uf.resume(finished, simplex((3, 5, 10))), "another model or other data"),
        (lambda: uf.sample(simplex(), store=finished), "already holds a run"),
        (lambda: uf.sample(simplex(), store=tmp_path), "holds other files"),
        (lambda: uf.sample(simplex(), store=tmp_path / "notes.txt"), "Cannot write"),
        (lambda: uf.resume(tmp_path / "absent", simplex()), "no run in"),
        (lambda: uf.resume(finished, simplex(), 10**15), "is free"),
    ]:
        with pytest.raises(uf.UnfunnelError, match=message):
            call()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "run"]
    assert_same(read_run(finished), unbroken)


def test_a_newer_format_is_refused(finished):
    (finished / "run.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(uf.UnfunnelError, match=r"version 4.*Upgrade"):
        uf.resume(finished, simplex())


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "start.npz",
        "checkpoint.npz",
        "draws.zarr/zarr.json",
        "draws.zarr/posterior/theta/zarr.json",
        "draws.zarr/posterior/theta/c/0/0/0",
    ],
)
def test_a_truncated_file_is_named_and_its_remedy_works(name, finished, unbroken):
    os.truncate(finished / name, (finished / name).stat().st_size // 2)
    for call in (lambda: read_run(finished), lambda: uf.resume(finished, simplex())):
        with pytest.raises(uf.UnfunnelError, match=f"{name.partition('/')[0]}.*cut short"):
            call()
    if name.startswith(("checkpoint", "draws")):
        (finished / "checkpoint.npz").unlink()
        assert_same(uf.resume(finished, simplex()), unbroken)


@pytest.mark.parametrize(
    "name", ["run.json", "start.npz", "checkpoint.npz", "draws.zarr/posterior/theta/c/0/0/0"]
)
def test_a_flipped_bit_is_a_message_that_names_its_file(name, finished, capsys):
    content = bytearray((finished / name).read_bytes())
    content[content.index(b"300") if name == "run.json" else 200] ^= 1
    (finished / name).write_bytes(content)
    assert main(["summary", str(finished)]) == 2
    assert f"{name} is missing, cut short or damaged" in capsys.readouterr().err


def test_names_that_differ_only_in_case_are_stored_apart(tmp_path):
    model = uf.from_function(standard_normal, names={"sigma": 1, "Sigma": 2})
    uf.sample(model, 10, seed=1, store=tmp_path)
    names = [str(path).lower() for path in tmp_path.rglob("*")]
    assert len(names) == len(set(names))
    assert_same(uf.resume(tmp_path, model, 20), uf.sample(model, 20, seed=1))


@pytest.mark.parametrize("name", RECORDS)
def test_the_schema_has_a_key_for_every_field(name):
    """A field that it lacked would be lost in a checkpoint. Add it in `store/folder/schema.py`."""
    assert set(RECORDS[name].fields.values()) == set(inspect.signature(RECORDS[name].kind).parameters)


@pytest.mark.parametrize("name", RECORDS)
def test_the_manual_gives_every_key_of_the_schema(name):
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    row = next(line for line in page.splitlines() if line.startswith(f"| `{name}` record |"))
    assert [key for key in RECORDS[name].fields if f"`{key}`" not in row] == []


def test_a_renamed_class_and_field_read_the_same_file(finished, monkeypatch):
    renamed = collections.namedtuple("Place", ["slope", "where"])
    (start,) = archives.load(finished / "start.npz", "", "start")
    monkeypatch.setitem(RECORDS, "site", Record(renamed, "position=where gradient=slope"))
    (again,) = archives.load(finished / "start.npz", "", "start")
    np.testing.assert_array_equal(again.sites[0].where, start.sites[0].position)


def test_the_time_of_a_run_adds_up_over_its_calls(finished):
    before = read_run(finished).attrs["sampling_time"]
    assert 0 < before < uf.resume(finished, simplex()).attrs["sampling_time"]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the folder's pickle was run",)


def test_no_pickle_is_loaded(finished):
    np.savez(finished / "checkpoint.npz", outline=np.array([Trap()], object))
    with pytest.raises(uf.UnfunnelError, match="damaged"):
        read_run(finished)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_folder_of_each_version_resumes(version, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"folder_v{version}.tar.gz"), tmp_path, filter="data")
    before = read_run(tmp_path).load()
    assert before["posterior"].sizes["draw"] == 20
    after = uf.resume(tmp_path, uf.targets.funnel(3), 2000)
    assert_prefix(before, after)
    assert float(after["posterior"]["y"].std()) == pytest.approx(3, rel=0.2)
    tuned = uf.sample(uf.targets.funnel(3), 20, tuning=before, seed=1)
    assert tuned.attrs["n_warmup"] < before.attrs["n_warmup"]


def test_a_folder_of_version_1_that_was_stopped_in_warm_up_resumes(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("folder_v1_in_warm_up.tar.gz"), tmp_path, filter="data")
    assert len(list(tmp_path.rglob("000*.npz"))) == 4
    resumed = uf.resume(tmp_path, uf.targets.funnel(3))
    fresh = uf.sample(uf.targets.funnel(3), 500, chains=2, seed=1)
    assert resumed["posterior"].equals(fresh["posterior"])
    assert resumed.attrs["partial"] == 0

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import unfunnel as uf
from unfunnel.errors import InputError, RunError
from unfunnel.store.thinned import thinned_sample
from unfunnel.store.tree_files import write_netcdf, write_zarr

VERSION_1 = Path(__file__).with_name("version_1")


@pytest.fixture(scope="module")
def saved():
    return uf.load(VERSION_1 / "schools.nc")


@pytest.fixture
def fit(saved):
    return saved.copy(deep=True)


@pytest.fixture(params=[".nc", ".zarr"])
def path(request, tmp_path):
    if request.param == ".zarr":
        pytest.importorskip("zarr")
    return tmp_path / f"résultat [1]{request.param}"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_opens_whole(version):
    fit = uf.load(VERSION_1.with_name(f"version_{version}") / "schools.nc")
    assert set(fit.children) == {"posterior", "sample_stats", "unconstrained", "map"}
    assert (fit.attrs["format_version"], fit.attrs["seed"], fit.attrs["partial"]) == (3, 1, 0)
    assert json.loads(fit.attrs["parameters"]) == ["mu", "tau", "theta"]
    assert fit.attrs["n_gradients"] > fit.sample_stats.n_steps.sum() > 0
    assert fit.posterior.theta.shape == (2, 20, 8)
    assert fit.sample_stats.diverging.dtype == bool
    # Given the model, this also checks the stored gradients against its own.
    sample = thinned_sample(fit, uf.targets.eight_schools())
    tau = fit.posterior.tau.sel(draw=fit.unconstrained.draw)
    np.testing.assert_allclose(np.exp(sample.positions[..., 1]), tau)
    assert 0.5 < sample.whitened()[0].std() < 2


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_serves_as_tuning(version, seed):
    earlier = uf.load(VERSION_1.with_name(f"version_{version}") / "schools.nc")
    fit = uf.sample(uf.targets.eight_schools(), tuning=earlier, seed=seed)
    assert "recheck" in [stage["name"] for stage in json.loads(fit.attrs["stages"])]
    assert float((fit.posterior.tau < 0.5).mean()) == pytest.approx(0.101, abs=0.03)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["schools.csv", "schools.zarr"])
def test_each_version_holds_the_same_draws_in_the_other_formats(version, name, tmp_path):
    folder = shutil.copytree(VERSION_1.with_name(f"version_{version}"), tmp_path / "copy")
    if name.endswith("zarr"):
        pytest.importorskip("zarr")
        shutil.unpack_archive(folder / f"{name}.tar.gz", folder, filter="data")
    xr.testing.assert_equal(uf.load(folder / name).posterior, uf.load(folder / "schools.nc").posterior)


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_version_that_xarray_opened_is_migrated_and_loses_nothing(version, tmp_path):
    path = VERSION_1.with_name(f"version_{version}") / "schools.nc"
    with xr.open_datatree(path, engine="h5netcdf") as old:
        assert uf.diagnose(old) == uf.diagnose(uf.load(path))
        uf.save(old, tmp_path / "again.nc")
        new = uf.load(tmp_path / "again.nc")
        assert old.attrs["format_version"] == version and "draw" in old.unconstrained.dims
        assert new.attrs == old.attrs | {"format_version": 3}
        for name, group in old.children.items():
            for key, variable in group.variables.items():
                np.testing.assert_array_equal(new[name][key], variable)
    assert new.unconstrained.position.dims == ("chain", "thinned_draw", "coordinate")


def test_a_result_with_awkward_labels_comes_back_identical(fit, path):
    days = np.arange("2024-01-01", "2024-01-09", dtype="datetime64[D]").astype("datetime64[us]")
    fit["posterior"] = fit.posterior.to_dataset().assign(
        count=(("chain", "draw", "place"), np.arange(80).reshape(2, 20, 2)),
        nothing=(("chain", "draw", "none"), np.empty((2, 20, 0))),
    ).assign_coords(theta_dim_0=days, place=np.array(["Zürich", "(a, 1)"], object))  # fmt: skip
    uf.save(fit, path)
    loaded = uf.load(path)
    xr.testing.assert_identical(loaded, fit)
    assert loaded.posterior["count"].dtype == np.int64
    uf.save(loaded, path.with_name("again.nc"))
    xr.testing.assert_identical(uf.load(path.with_name("again.nc")), fit)


def test_a_failed_save_spoils_nothing_and_a_good_one_replaces(fit, saved, path):
    uf.save(fit, path)
    fit.attrs["odd"] = object()
    with pytest.raises(InputError, match="Could not write"):
        uf.save(fit, path)
    xr.testing.assert_identical(uf.load(path), saved)
    fit.attrs["odd"] = "even"
    uf.save(fit, path)
    assert uf.load(path).attrs["odd"] == "even"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_running_out_of_room_keeps_the_old_file_and_the_process(tmp_path):
    path = Path(shutil.copy(VERSION_1 / "schools.nc", tmp_path))
    script = f"""
import resource, unfunnel as uf
fit = uf.load({str(path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    uf.save(fit, {str(path)!r})
except uf.UnfunnelError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "File too large" in done.stdout
    assert path.read_bytes() == (VERSION_1 / "schools.nc").read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_a_zarr_folder_is_put_back_when_the_swap_fails(fit, saved, tmp_path, monkeypatch):
    pytest.importorskip("zarr")
    uf.save(fit, tmp_path / "fit.zarr")
    rename = Path.rename

    def failing(self, target):
        if self.parent.name == "new":
            raise OSError(5, "no")
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(RunError):
        uf.save(fit.isel(draw=slice(3)), tmp_path / "fit.zarr")
    xr.testing.assert_identical(uf.load(tmp_path / "fit.zarr"), saved)


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_through_a_link_keeps_the_link_and_the_mode(fit, tmp_path):
    real, link = tmp_path / "real.nc", tmp_path / "link.nc"
    real.touch(0o600)
    link.symlink_to(real)
    uf.save(fit, link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert uf.load(real).attrs["seed"] == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fit.txt", ".nc, .zarr or .csv"),
        ("absent/fit.nc", "does not exist"),
        ("folder.nc", "not a plain file"),
    ],
)
def test_a_bad_output_path_is_refused(fit, tmp_path, name, message):
    (tmp_path / "folder.nc").mkdir()
    with pytest.raises(InputError, match=message):
        uf.save(fit, tmp_path / name)


def test_a_folder_of_other_files_is_never_replaced(fit, tmp_path):
    pytest.importorskip("zarr")
    (tmp_path / "mine.zarr").mkdir()
    (tmp_path / "mine.zarr" / "thesis.tex").touch()
    with pytest.raises(InputError, match="other files"):
        uf.save(fit, tmp_path / "mine.zarr")


def test_a_newer_format_is_refused(fit, path):
    fit.attrs["format_version"] = 4
    (write_netcdf if path.suffix == ".nc" else write_zarr)(fit, path)
    for call in (lambda: uf.load(path), lambda: uf.diagnose(fit)):
        with pytest.raises(InputError, match=r"format 4.*Upgrade"):
            call()


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_truncated_file_is_called_so(tmp_path, share):
    whole = (VERSION_1 / "schools.nc").read_bytes()
    (tmp_path / "cut.nc").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match="truncated"):
        uf.load(tmp_path / "cut.nc")


@pytest.mark.parametrize("damage", [Path.unlink, lambda chunk: chunk.write_bytes(chunk.read_bytes()[:50])])
def test_a_zarr_folder_with_a_lost_chunk_is_refused(fit, tmp_path, damage):
    pytest.importorskip("zarr")
    uf.save(fit, tmp_path / "fit.zarr")
    damage(tmp_path / "fit.zarr/posterior/mu/c/0/0")
    with pytest.raises(InputError, match="truncated or damaged"):
        uf.load(tmp_path / "fit.zarr")


def test_what_is_no_result_is_called_so(tmp_path):
    (tmp_path / "empty.nc").touch()
    (tmp_path / "data.json").write_text('{"J": 8}')
    xr.Dataset({"rain": ("day", [1.0])}).to_netcdf(tmp_path / "weather.nc", engine="h5netcdf")
    for path in [tmp_path, *tmp_path.iterdir()]:
        with pytest.raises(InputError, match="not a sampler's result"):
            uf.load(path)
    for name in ("absent.nc", "absent.csv", "absent/fit.csv"):
        with pytest.raises(InputError, match="No such file"):
            uf.load(tmp_path / name)


def test_another_samplers_file_keeps_its_own_attributes(fit, tmp_path):
    tree = xr.DataTree.from_dict({"posterior": fit.posterior.to_dataset()})
    tree.attrs["format_version"] = "7.1"
    tree.to_netcdf(tmp_path / "theirs.netcdf", engine="h5netcdf")
    xr.testing.assert_identical(uf.load(tmp_path / "theirs.netcdf"), tree)

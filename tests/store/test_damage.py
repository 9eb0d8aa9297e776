"""A result that has been damaged is refused, or else reads as it was saved."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import unfunnel as uf
from unfunnel.errors import InputError

SAMPLES = Path(__file__).with_name("version_2")


@pytest.fixture(scope="module")
def fit():
    fit = uf.load(SAMPLES / "schools.nc")
    fit["posterior"] = fit.posterior.to_dataset().assign_coords(theta_dim_0=[f"school {n}" for n in range(8)])
    fit["observed_data"] = xr.Dataset({"total": 1234.5678})
    return fit


@pytest.fixture
def store(tmp_path):
    pytest.importorskip("zarr")
    shutil.unpack_archive(SAMPLES / "schools.zarr.tar.gz", tmp_path, filter="data")
    return tmp_path / "schools.zarr"


def flip_bit(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "part",
    [
        lambda fit: fit.posterior.mu.values.tobytes(),
        lambda fit: fit.observed_data.total.values.tobytes(),
        lambda fit: b"school 3",
        lambda fit: fit.attrs["settings"].encode(),
        lambda fit: b"GCOL",
    ],
    ids=["draws", "scalar", "label", "attribute", "heap"],
)
def test_a_flipped_bit_in_netcdf_is_refused(fit, tmp_path, part):
    uf.save(fit, path := tmp_path / "fit.nc")
    flip_bit(path, path.read_bytes().index(part(fit)) + 7)
    with pytest.raises(InputError, match="damaged"):
        uf.load(path)


def test_other_programs_see_damaged_draws_too(fit, tmp_path):
    uf.save(fit, path := tmp_path / "fit.nc")
    flip_bit(path, path.read_bytes().index(fit.posterior.mu.values.tobytes()))
    with pytest.raises(OSError, match="filter"), xr.open_datatree(path, engine="h5netcdf") as tree:
        tree.load()


def test_a_file_that_another_program_has_changed_still_opens(fit, tmp_path):
    uf.save(fit, path := tmp_path / "fit.nc")
    with h5py.File(path, "r+") as file:
        file["posterior/mu"][0, 0] = 12.5
    assert uf.load(path).posterior.mu[0, 0] == 12.5


@pytest.mark.parametrize(
    "damage",
    [
        lambda store: flip_bit(store / "posterior/mu/c/0/0", 100),
        lambda store: flip_bit(store / "unconstrained/coordinate/c/0", 20),
        lambda store: (store / "posterior/mu/zarr.json").unlink(),
        lambda store: shutil.rmtree(store / "posterior/mu"),
        lambda store: shutil.rmtree(store / "sample_stats"),
    ],
)
def test_a_damaged_zarr_folder_is_refused(store, damage):
    damage(store)
    with pytest.raises(InputError, match="damaged"):
        uf.load(store)


def test_names_that_differ_only_in_case_get_folders_that_differ(fit, tmp_path):
    pytest.importorskip("zarr")
    posterior = fit.posterior.to_dataset().rename(mu="sigma", tau="Sigma", theta="SIGMA")
    small = xr.DataTree.from_dict({"/": xr.Dataset(attrs=fit.attrs), "posterior": posterior})
    uf.save(small, tmp_path / "fit.zarr")
    names = [str(path).lower() for path in tmp_path.rglob("*")]
    assert len(names) == len(set(names))
    back = uf.load(tmp_path / "fit.zarr")
    xr.testing.assert_identical(back, small)
    assert not np.array_equal(back.posterior.sigma, back.posterior.Sigma)

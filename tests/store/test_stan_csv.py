import numpy as np
import pytest
import stanio
import xarray as xr

import unfunnel as uf
from unfunnel.errors import InputError

CMDSTAN = """\
# model = demo_model
# method = sample (Default)
#   sample
#     num_samples = 3
#     num_warmup = 1
#     save_warmup = true
#     thin = 1 (Default)
#             max_depth = 4
lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__,a,m.1.1,m.2.1,m.1.2,m.2.2
-9,0,8,1,1,1,9,99,0,0,0,0
# Adaptation terminated
# Step size = 0.5
# Diagonal elements of inverse mass matrix:
# 1, 1, 1, 1, 1
-1,0.9,0.5,2,3,0,1.5,0.25,11,21,12,22
-2,0.8,0.5,4,15,1,2.5,-inf,11,21,12,22
-3,0.7,0.5,3,7,0,3.5,1e-07,11,21,12,22
#
#  Elapsed Time: 0.01 seconds (Warm-up)
"""


def loaded(tmp_path, text):
    (tmp_path / "output.csv").write_bytes(text.encode())
    return uf.load(tmp_path / "output.csv")


@pytest.fixture
def fit():
    rng = np.random.default_rng(1)

    def drawn(*shape):
        return ("chain", "draw", *(f"axis_{n}" for n in shape)), rng.normal(size=(11, 5, *shape))

    flags = (("chain", "draw"), np.arange(55).reshape(11, 5) % 5 == 4)
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset({"a": drawn(), "m": drawn(2, 3), "none": drawn(0), "odd": flags}),
            "sample_stats": xr.Dataset({"lp": drawn(), "diverging": flags}),
            "log_likelihood": xr.Dataset({"y": drawn(4)}),
        }
    )


def test_cmdstans_own_layout(tmp_path):
    fit = loaded(tmp_path, CMDSTAN)
    assert fit.posterior.a.values.tolist() == [[0.25, -np.inf, 1e-7]]
    assert fit.posterior.m.values[0, 0].tolist() == [[11, 12], [21, 22]]
    assert fit.sample_stats.diverging.values.tolist() == [[False, True, False]]
    assert fit.sample_stats.reached_max_treedepth.values.tolist() == [[False, True, False]]
    assert fit.attrs == {"model": "demo_model", "first_index": 1, "partial": 0}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("# Adaptation terminated\n", ""),
        lambda text: text.replace("m.1.1,m.2.1,m.1.2,m.2.2", '"m[1,1]","m[2,1]","m[1,2]","m[2,2]"'),
        lambda text: text.replace("m.2.1,m.1.2", "m.1.2,m.2.1").replace("21,12", "12,21"),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    ],
)
def test_a_file_saved_again_reads_the_same(tmp_path, resave):
    xr.testing.assert_identical(loaded(tmp_path, resave(CMDSTAN)), loaded(tmp_path, CMDSTAN))


@pytest.mark.parametrize("chain", ["chain__", ".chain"])
def test_a_data_frame_of_all_chains(tmp_path, chain):
    fit = loaded(tmp_path, f'"",{chain},lp__,a\n0,1,0,1\n1,1,0,2\n2,2,0,3\n3,2,0,NA\n')
    assert list(fit.posterior.data_vars) == ["a"]
    np.testing.assert_array_equal(fit.posterior.a, [[1, 2], [3, np.nan]])


def test_a_killed_run_keeps_its_whole_rows_and_is_partial(tmp_path):
    fit = loaded(tmp_path, CMDSTAN[: CMDSTAN.index("\n-3,") - 1])
    assert fit.posterior.m.values.tolist() == [[[[11, 12], [21, 22]]]]
    assert fit.attrs["partial"] == 1


def test_a_file_cut_inside_its_last_number_is_not_misread(tmp_path):
    fit = loaded(tmp_path, CMDSTAN[: CMDSTAN.index("\n#\n") - 1])
    assert (fit.posterior.m.values[..., 1, 1] == 22).all()
    assert fit.attrs["partial"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",", ";", "not Stan CSV"),
        ("method = sample", "method = optimize", "`optimize`"),
        ("0.25,11,", "0.25,", "Line 15 .* 11 values for 12 columns"),
        ("0.25", '"0,25"', "Line 15 .* '0,25' for `a`"),
        ("-2,0.8", "#N/A,0.8", "Line 16 .* '#N/A' for `lp__`"),
        ("m.1.2", "m.1.1", "columns of `m`"),
        ("m.2.2", "m.2.999999999999", "columns of `m`"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, CMDSTAN.replace(old, new))


def test_chains_of_different_models_are_refused(tmp_path):
    (tmp_path / "one.csv").write_text(CMDSTAN)
    (tmp_path / "two.csv").write_text(CMDSTAN.replace(",a,", ",b,"))
    with pytest.raises(InputError, match="different columns"):
        uf.load(tmp_path)


def chain(seed, id, data="d.json"):
    return f"# id = {id}\n# file = {data}\n# seed = {seed}\n{CMDSTAN}"


@pytest.mark.parametrize(
    "files",
    [
        {"m-20240101_1": chain(1, 1), "m-20240102_1": chain(2, 1)},
        {"m-2024-1-00abcd": chain(1, 1), "m-2024-1-11abcd": chain(1, 1)},
        {"m_1": chain(1, 1), "m_2": chain(1, 2, "other.json")},
        {"m_1": chain(1, 1), "m_2": chain(1, 2), "m_3": chain(2, 3)},
    ],
)
def test_a_folder_with_two_runs_is_refused_but_named_files_are_pooled(tmp_path, files):
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    first, *_, last = files
    with pytest.raises(InputError, match=f"{first}.csv and .*{last}.csv .* not chains of one run"):
        uf.load(tmp_path)
    assert uf.load(list(tmp_path.iterdir())).posterior.sizes["chain"] == len(files)


@pytest.mark.parametrize(
    "files",
    [
        {"m-2024-1-00abcd": chain(1, 1), "m-2024-2-00abcd": chain(1, 2)},
        {"output_9": chain(1, 1), "output_10": chain(2, 1)},
        {"left": chain(1, 1), "right": chain(1, 2)},
    ],
)
def test_the_chains_of_one_run_are_pooled_however_they_were_started(tmp_path, files):
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert uf.load(tmp_path).posterior.sizes["chain"] == 2


def test_two_of_our_runs_in_a_folder_are_refused(fit, tmp_path):
    uf.save(fit.isel(chain=[0, 1]), tmp_path / "a.csv")
    uf.save(fit.isel(chain=[2, 3]), tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"a_1.csv and .*b_1.csv"):
        uf.load(tmp_path)
    np.testing.assert_array_equal(uf.load(tmp_path / "b.csv").posterior.a, fit.posterior.a[2:4])


def test_log_lik_is_also_the_log_likelihood(tmp_path):
    fit = loaded(tmp_path, CMDSTAN.replace(",m.", ",log_lik."))
    xr.testing.assert_identical(fit.log_likelihood.log_lik, fit.posterior.log_lik)


def test_fixed_param_has_no_warm_up_to_drop(tmp_path):
    settings = "# num_samples = 2\n# num_warmup = 1000\n# save_warmup = true\n# algorithm = fixed_param\n"
    fit = loaded(tmp_path, f"{settings}lp__,accept_stat__,y\n0,0,1.5\n0,0,2.5\n")
    assert fit.posterior.y.values.tolist() == [[1.5, 2.5]] and not fit.attrs["partial"]


def test_stanio_reads_our_files_as_we_do(fit, tmp_path):
    uf.save(fit.isel(chain=[0, 1]), tmp_path / "fit.csv")
    header, rows = stanio.read_csv([str(tmp_path / f"fit_{n}.csv") for n in (1, 2)])
    theirs = stanio.stan_variables(stanio.parse_header(header), rows)
    for name, ours in uf.load(tmp_path).posterior.items():
        np.testing.assert_array_equal(ours, theirs[name])


def test_every_bit_and_the_order_of_chains_survive(fit, tmp_path):
    uf.save(fit, tmp_path / "fit.csv")
    for path in (tmp_path, tmp_path / "fit.csv", [tmp_path / f"fit_{n}.csv" for n in range(1, 12)]):
        back = uf.load(path)
        for name in ("a", "m", "odd"):
            np.testing.assert_array_equal(back.posterior[name], fit.posterior[name])
        np.testing.assert_array_equal(back.posterior.log_lik_y, fit.log_likelihood.y)
        np.testing.assert_array_equal(back.sample_stats.diverging, fit.sample_stats.diverging)
        assert "energy" not in back.sample_stats


def test_saving_fewer_chains_leaves_none_of_the_old_ones(fit, tmp_path):
    uf.save(fit, tmp_path / "fit.csv")
    uf.save(fit.isel(chain=[3, 4]), tmp_path / "fit.csv")
    np.testing.assert_array_equal(uf.load(tmp_path).posterior.a, fit.posterior.a[3:5])
    assert len(list(tmp_path.iterdir())) == 4


def test_names_become_ones_that_stan_allows(fit, tmp_path):
    fit["posterior"] = fit.posterior.to_dataset().rename(a='=SUM(1,"x")', m="sub::m.1")
    uf.save(fit, tmp_path / "fit.csv")
    assert list(uf.load(tmp_path).posterior.data_vars)[:2] == ["SUM_1__x", "sub__m_1"]
    fit["posterior"] = fit.posterior.to_dataset().rename(odd="sub__m_1")
    with pytest.raises(InputError, match="both be named"):
        uf.save(fit, tmp_path / "fit.csv")


@pytest.mark.parametrize("chains", [1, 11])
def test_cmdstanpy_loads_it(fit, tmp_path, chains):
    cmdstanpy = pytest.importorskip("cmdstanpy")
    fit = fit.isel(chain=slice(chains))
    uf.save(fit, tmp_path / "fit.csv")
    theirs = cmdstanpy.from_output_files(tmp_path)
    np.testing.assert_array_equal(theirs.stan_variable("m"), fit.posterior.m.values.reshape(-1, 2, 3))
    np.testing.assert_array_equal(theirs.method_variables()["lp__"].T, fit.sample_stats.lp)
    assert theirs.divergences.tolist() == [1] * chains
    with pytest.warns(DeprecationWarning):
        np.testing.assert_array_equal(cmdstanpy.from_csv(str(tmp_path / "*.csv")).draws(), theirs.draws())
    theirs.draws_pd().to_csv(tmp_path / "frame.csv")
    np.testing.assert_array_equal(uf.load(tmp_path / "frame.csv").posterior.m, fit.posterior.m)


def test_names_that_stan_allows_come_back_as_they_were_spelt(tmp_path):
    draws = np.random.default_rng(0).normal(size=(3, 2, 5))
    posterior = {
        name: (("chain", "draw"), each) for name, each in zip(["lambda_", "mu_", "mu"], draws, strict=True)
    }
    uf.save(xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)}), tmp_path / "fit.csv")
    found = uf.load(tmp_path / "fit.csv").posterior
    assert list(found) == list(posterior) and np.array_equal(found["mu_"], draws[1])

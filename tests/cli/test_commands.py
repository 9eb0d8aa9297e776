import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import unfunnel as uf
from unfunnel.cli import main
from unfunnel.store import files as results

EXAMPLES = Path(__file__).parents[2] / "examples"
STAN, DATA = EXAMPLES / "eight_schools.stan", EXAMPLES / "eight_schools.json"
NORMAL = "import unfunnel as uf\ndef density(x):\n    return -x @ x / 2, -x\n"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return json.loads(out) if "--json" in arguments else err if status in (1, 2) else out

    return command


def test_a_stan_model_is_sampled_saved_and_summarised(run):
    text = run("sample", STAN, "--data", DATA, "--seed", 1, "--output", "fit.nc")
    assert text.startswith("eight_schools: 4 chains of 1,000 draws")
    assert "theta[8]" in text
    assert run("summary", "fit.nc") == text.replace("\nSaved fit.nc\n", "")
    document = run("summary", "fit.nc", "--json", "--var-names", "mu", "tau")
    assert list(document["summary"]) == ["mu", "tau"]
    mu = document["summary"]["mu"]
    assert abs(mu["mean"] - 4.397) < 4 * mu["mcse_mean"]
    assert document["run"]["n_gradients"] == uf.load("fit.nc").attrs["n_gradients"]


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_flags_give_the_draws_of_the_same_keywords(run):
    Path("start.json").write_text('{"y": 0.5}')
    flags = "--draws 30 --chains 2 --seed 5 --warmup 3 --init start.json --var-names y --cores 1 -o fit.nc"
    run(
        "sample",
        "funnel",
        *flags.split(),
        *["--method", "hmc", "--n-steps", 3, "--step-size", 0.1, "--jitter", 0],
    )
    settings = {"chains": 2, "seed": 5, "warmup": 3, "init": {"y": 0.5}, "var_names": ["y"]}
    expected = uf.sample(uf.targets.funnel(), 30, method=uf.HMC(0.1, 3, 0), **settings)
    xr.testing.assert_equal(uf.load("fit.nc").posterior, expected.posterior)


def test_strict_changes_only_the_status_of_a_bad_verdict(run, recwarn):
    frozen = ["sample", "hyperbolic", "--seed", 1, "--method", "nuts", "--step-size", 1000, "-o", "fit.nc"]
    assert "Do not trust" in run(*frozen)
    assert not run(*frozen, "--strict", "--json", status=3)["verdict"]["ok"]
    assert not [each for each in recwarn if each.category is uf.SamplingWarning]
    for command in ("summary", "diagnose"):
        run(command, "fit.nc", "--strict", status=3)
    assert run("sample", "hyperbolic", "--seed", 1, "--strict", "--json")["verdict"]["ok"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("smaple funnel", "sample"),
        ("sample", "MODEL"),
        ("sample funel", "eight_schools"),
        ("sample funnel --draws many", "--draws"),
        ("sample funnel --draws 0", "at least 1"),
        ("sample funnel --data d.json", "Leave out --data"),
        ("sample funnel --step-size 1", "needs --method nuts or hmc"),
        ("sample funnel --method nuts --jitter 0", "needs --method hmc"),
        ("sample funnel --method hmc", "needs --n-steps"),
        ("sample funnel --engine jax", "from_jax"),
        ("sample funnel --float32", "engine"),
        ("sample absent.stan", "No such file"),
        ("sample broken.stan", "line 2"),
        ("sample absent.py:model", "No such file"),
        ("sample model.py", "model.py:model"),
        ("sample model.py:mdoel", "Its models are: model"),
        ("sample model.py:density", "from_function"),
        ("sample model.py:uf", "not a model"),
        ("sample broken.stan -o absent/fit.nc", "Cannot write"),
        ("summary model.py", "not a sampler's result"),
        ("diagnose fit.nc --data d.json", "needs --model"),
        ("report fit.nc -o fit.nc", ".html"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(run, arguments, message):
    Path("broken.stan").write_text("parameters { real x; }\nmodel { x ~ normal(0 1); }")
    Path("model.py").write_text(NORMAL + "model = uf.from_function(density, 1)")
    assert message in run(*arguments.split(), status=2)
    assert message in run(*arguments.split(), "--json", status=2)["error"]


def test_a_failed_run_leaves_the_existing_file(run):
    Path("fit.nc").write_text("precious")
    Path("flat.py").write_text(NORMAL + "model = uf.from_function(lambda x: (0.0, 0 * x), 1)")
    # With an empty cache, a notice of compiling comes first.
    message = run("sample", "flat.py:model", "-o", "fit.nc", status=1).splitlines()[-1]
    assert message.startswith("unfunnel: ")
    assert Path("fit.nc").read_text() == "precious"


def test_draws_are_rescued_when_the_save_fails(run, monkeypatch, tmp_path):
    def refuse(fit, path):
        raise ValueError("no room")

    monkeypatch.setitem(results._FORMATS, ".csv", results.Format(lambda path: None, refuse))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    message = run("sample", "hyperbolic", "--draws", 7, "-o", "fit.csv", status=1)
    assert "no room" in message
    assert uf.load(message.split("safe in ")[1].strip()).posterior.sizes["draw"] == 7


def test_the_python_example_finds_its_line(run):
    slope = run("sample", f"{EXAMPLES / 'line.py'}:model", "--seed", 1, "--json")["summary"]["slope"]
    assert slope["q5"] < 2 < slope["q95"] < 2.1


def test_a_python_function_builds_the_model_from_data(run):
    Path("beside.py").write_text(NORMAL)
    Path("model.py").write_text(
        "from beside import *\ndef build(n):\n    print('chatter')\n    return uf.from_function(density, n)\n"
        "if __name__ == '__main__':\n    raise SystemExit(9)"
    )
    Path("data.json").write_text('{"n": 2}')
    document = run("sample", "model.py:build", "--data", "data.json", "--draws", 1, "--json")
    assert list(document["summary"]) == ["x[0]", "x[1]"]
    assert document["summary"]["x[0]"]["r_hat"] is None


def test_an_error_in_the_users_model_keeps_its_traceback(run):
    Path("model.py").write_text(NORMAL + "model = uf.from_function(lambda x: {}['oops'], 1)")
    with pytest.raises(KeyError, match="oops") as caught:
        run("sample", "model.py:model")
    assert Path(caught.traceback[-1].path).name == "model.py"


def test_another_samplers_draws_are_checked_against_the_model(run):
    run("sample", STAN, "--data", DATA, "--seed", 1, "--draws", 200, "-o", "fit.csv")
    files = sorted(Path().glob("*.csv"))

    def kinds(*flags):
        return {each["kind"] for each in run("diagnose", *files, *flags, "--json")["verdict"]["findings"]}

    assert "no_model" in kinds()
    assert "no_model" not in kinds("--model", STAN, "--data", DATA)
    assert "do not fit the model" in run("diagnose", *files, "--model", "funnel", status=2)


def test_a_resumed_run_has_the_draws_of_an_unbroken_one(run):
    pytest.importorskip("zarr")
    run("sample", "funnel", "--seed", 1, "--draws", 60, "-o", "unbroken.nc")
    run("sample", "funnel", "--seed", 1, "--draws", 25, "--store", "run")
    assert run("summary", "run", "--json")["run"]["draws"] == 25
    assert "model" in run("resume", "run", "hyperbolic", status=2)
    assert "different paths" in run("sample", "funnel", "--store", "a.zarr", "-o", "a.zarr", status=2)
    run("resume", "run", "funnel", "--draws", 60, "-o", "resumed.nc")
    for path in ("run", "resumed.nc"):
        xr.testing.assert_equal(uf.load(path).posterior, uf.load("unbroken.nc").posterior)


def test_a_variable_too_large_to_read_back_is_named(run, monkeypatch):
    pytest.importorskip("zarr")
    monkeypatch.setattr("unfunnel.run.precision._MOST_READ", 1000)
    assert "read back unasked: `x`" in run("sample", "funnel", "--draws", 100, "--store", "run")
    assert run("summary", "run", "--json")["unread"] == ["x"]
    assert "x[8]" in run("summary", "run", "--all")


def test_a_run_goes_on_to_its_precision_or_its_time(run):
    rows = run("sample", "hyperbolic", "--seed", 1, "--draws", 10, "--until-ess", 500, "--json")["summary"]
    assert rows["x[0]"]["ess_bulk"] >= 500
    assert "ran out of time" in run("sample", "funnel", "--max-seconds", 1e-9, "-o", "fit.nc", status=1)
    assert not Path("fit.nc").exists()


def test_an_earlier_result_tunes_a_new_run(run):
    run("sample", "funnel", "--seed", 1, "-o", "fit.nc")
    text = run("sample", "funnel", "--seed", 2, "--tuning", "fit.nc", "--warmup", 0, "-o", "new.nc")
    assert "run `unfunnel diagnose`" in text and "straightened" in run("diagnose", "new.nc")


def test_a_scheduler_gives_the_same_draws(run):
    distributed = pytest.importorskip("distributed")
    arguments = ("sample", "hyperbolic", "--seed", 1, "--draws", 20, "--json")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        remote = run(*arguments, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    assert remote == run(*arguments)
    assert "Cannot reach" in run(*arguments, "--scheduler", "nonsense://", status=2)["error"]


def test_names_stay_text_in_the_terminal(run):
    name = "[bold]a\x1b[2J"
    uf.save(
        xr.DataTree.from_dict({"posterior": xr.Dataset({name: (("chain", "draw"), np.eye(9))})}), "fit.nc"
    )
    text = run("summary", "fit.nc")
    assert "[bold]a\\x1b[2J" in text
    assert "\x1b" not in text


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_saves_the_draws_so_far(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import itertools, time, unfunnel as uf\ncalls = itertools.count()\n"
        "def density(x):\n    time.sleep(0.001)\n"
        "    if next(calls) == 500:\n        print('going', flush=True)\n    return -x @ x / 2, -x\n"
        "model = uf.from_function(density, 1)"
    )
    flags = ["--warmup", "0", "--draws", "100000", "--chains", "1", "-o", str(tmp_path / "fit.nc"), "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "unfunnel", "sample", f"{tmp_path / 'slow.py'}:model", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell makes its background jobs ignore the signal, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("going" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    assert process.returncode == 130, err
    fit = uf.load(tmp_path / "fit.nc")
    assert fit.attrs["partial"] == 1
    assert 0 < fit.posterior.sizes["draw"] == json.loads(out)["run"]["draws"] < 100_000


def test_a_plain_run_imports_nothing_heavy(tmp_path):
    script = "import sys, unfunnel.cli as cli; cli.main(['sample', 'hyperbolic']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"matplotlib", "arviz_stats", "scipy.stats", "h5py", "zarr", "jax"} & set(done.stdout.split())

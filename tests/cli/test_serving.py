"""The R package's side of the command, without R."""

import json
import subprocess
import sys

import numpy as np
import pytest

from unfunnel.cli.r.serving import PROTOCOL
from unfunnel.cli.r.session import Session
from unfunnel.cli.r.tables import table_of, variables_in

CODE = """
data { matrix[2, 3] given; }
parameters { real x_; real<lower=0> s; }
model { x_ ~ std_normal(); s ~ lognormal(0, 1); }
generated quantities { matrix[2, 3] m = given; }
"""
LOAD = {"file": "m.stan", "code": CODE, "seed": None, "dims": None, "coords": None}
AUDIENCE = {"language": "stan", "entries": [], "names": []}


def test_serve_answers_each_request_and_outlives_a_bad_one(tmp_path):
    np.arange(7.0).tofile(tmp_path / "request")
    load = LOAD | {"data": [{"given": {".offset": 1, ".dim": [2, 3]}}]}
    keywords = {"draws": 5, "chains": 2, "init": 0}
    sample = {"keywords": keywords, "kept": ["x_", "m"], "sent": ["m"], "learned": None, "audience": AUDIENCE}
    requests = [(0, "load", load), (PROTOCOL, "load", load), (PROTOCOL, "sample", sample)]
    lines = "".join(
        json.dumps({"protocol": protocol, "folder": str(tmp_path), "task": task, "arguments": arguments})
        + "\n"
        for protocol, task, arguments in requests
    )
    command = [sys.executable, "-m", "unfunnel", "serve"]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    refusal, loaded, sampled = map(json.loads, done.stdout.splitlines())
    assert "different releases" in refusal["error"]
    assert loaded["shapes"] == {"x_": [], "s": [], "m": [2, 3]}
    assert sampled["chains"][1] == {".offset": 30, ".dim": [5, 6]}
    assert np.fromfile(tmp_path / "reply")[30:60].tolist() == np.repeat(np.arange(1, 7), 5).tolist()


def test_a_table_has_each_variables_first_index_running_fastest():
    values = {"a": np.arange(4.0), "m": np.arange(24.0).reshape(4, 2, 3)}
    table = table_of(values.values(), 4)
    assert table[0].tolist() == [0, 0, 3, 1, 4, 2, 5]
    np.testing.assert_equal(variables_in(table, {"a": (), "m": (2, 3)}), values)


def test_what_a_saved_fit_keeps_gives_the_evidence(tmp_path):
    session = Session()
    session.folder = tmp_path
    session.load(**LOAD, data=[{"given": np.ones((2, 3))}])
    session.sample({"seed": 1, "init": 0.1}, ["x_", "s"], [], None, AUDIENCE)
    found = session.evidence([], str(tmp_path / "learned"), [1], AUDIENCE)
    assert found["log_values"] == pytest.approx([0], abs=0.01) and not found["problems"]

"""The R package's side of the command: one process serves a whole R session, so Python starts only once.

Each line of standard input is a request in JSON, and gets one line of JSON on standard output. The draws go
to a file of little-endian doubles, variable after variable, each in R's order for `[draw, chain, ...]`.
"""

import dataclasses
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from unfunnel.errors import InputError, RunError, UnfunnelError
from unfunnel.models.stan.load import from_stan
from unfunnel.sampling import sample_and_judge
from unfunnel.store.settings import Request
from unfunnel.store.stan_writer import stan_variables
from unfunnel.wording import printable

#: The R package names the version that it speaks, since the two are installed apart.
PROTOCOL = 1


def serve() -> None:
    """Sample Stan programs for the R package, until standard input ends."""
    # Compiled code prints past `sys.stdout`, so the replies get a descriptor of their own.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin.buffer:
            reply = answer(json.loads(line))
            sys.stdout.flush()
            print(json.dumps(reply), file=replies, flush=True)


def answer(request: dict[str, Any]) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as caught:
        try:
            if request.pop("protocol") != PROTOCOL:
                raise InputError("The R package and the command are of different releases. Update both.")
            reply = _sampled(**request)
        except UnfunnelError as error:
            reply = {"error": "\n".join(map(printable, str(error).expandtabs().splitlines()))}
    return reply | {"warnings": [printable(str(warning.message)) for warning in caught]}


def _sampled(
    program: str, data: str, output: str, leave_out: list[str], keywords: dict[str, Any]
) -> dict[str, Any]:
    model = from_stan(program, data)
    if keywords.get("init") == 0:  # Stan's word for the origin of the unconstrained scale
        names = [variable.name for variable in model.variables if variable.role == "parameter"]
        origin = model.constrain(np.zeros((1, model.dim)), names, 0)
        keywords["init"] = {name: rows[0] for name, rows in origin.items()}
    pointwise = any(variable.role == "log_likelihood" for variable in model.variables)
    fit, verdict = sample_and_judge(model, Request(log_likelihood=pointwise, **keywords))
    variables = {
        name: each for name, each in stan_variables(fit).items() if each.size and name not in leave_out
    }
    if not variables:
        raise RunError(dict(json.loads(fit.attrs["notes"]))["partial"])
    with Path(output).open("wb") as file:
        for variable in variables.values():
            file.write(np.asarray(variable.values.swapaxes(0, 1), "<f8").tobytes(order="F"))
    chains, draws = variables["lp__"].shape
    return {
        "chains": chains,
        "draws": draws,
        "shapes": {name: variable.shape[2:] for name, variable in variables.items()},
        "run": {name: fit.attrs[name] for name in ("seed", "n_warmup", "n_gradients")},
        "verdict": {"ok": verdict.ok, "text": str(verdict), **dataclasses.asdict(verdict)},
    }

"""One process serves a whole R session, so that Python starts only once.

Each line of standard input is a request in JSON, and gets one line of JSON on standard output. An array
stands in either as `{".offset": ..., ".dim": ...}`: its place among the little-endian doubles of the file
`request` or `reply` in the request's folder, with the first index running fastest.
"""

import json
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from unfunnel.cli.r.session import Session
from unfunnel.errors import InputError, UnfunnelError
from unfunnel.wording import printable

#: The R package names the version that it speaks, since the two are installed apart.
PROTOCOL = 2
_DOUBLE = np.dtype("<f8")


def serve() -> None:
    """Work for the R package, until standard input ends."""
    session = Session()
    # Compiled code prints past `sys.stdout`, so the replies get a descriptor of their own.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin.buffer:
            reply = answer(session, json.loads(line))
            sys.stdout.flush()
            print(reply, file=replies, flush=True)


def answer(session: Session, request: dict[str, Any]) -> str:
    with warnings.catch_warnings(record=True) as caught:
        try:
            if request["protocol"] != PROTOCOL:
                raise InputError("The R package and the command are of different releases. Update both.")
            session.folder = folder = Path(request["folder"])
            arguments = _with_arrays(request["arguments"], np.fromfile(folder / "request", _DOUBLE))
            reply = _without_arrays(getattr(session, request["task"])(**arguments), folder / "reply")
        except UnfunnelError as error:
            reply = {"error": "\n".join(map(printable, str(error).expandtabs().splitlines()))}
    return json.dumps(reply | {"warnings": [printable(str(warning.message)) for warning in caught]})


def _with_arrays(value: Any, numbers: np.ndarray) -> Any:
    if isinstance(value, list):
        return [_with_arrays(item, numbers) for item in value]
    if not isinstance(value, dict):
        return value
    if ".offset" in value:
        first, shape = value[".offset"], value[".dim"]
        return numbers[first : first + math.prod(shape)].reshape(shape, order="F")
    return {name: _with_arrays(item, numbers) for name, item in value.items()}


def _without_arrays(reply: dict[str, Any], path: Path) -> Any:
    def placed(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: placed(item) for name, item in value.items()}
        if isinstance(value, list):
            return [placed(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        place = {".offset": file.tell() // _DOUBLE.itemsize, ".dim": value.shape}
        file.write(np.asarray(value, _DOUBLE).ravel(order="F").data)
        return place

    with path.open("wb") as file:
        return placed(reply)

"""The commands, and the exit status that each kind of ending gets."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from unfunnel.cli import compiling, reading, running
from unfunnel.cli.output import Status, fail
from unfunnel.cli.r import serving
from unfunnel.errors import InputError, UnfunnelError
from unfunnel.store.tree import package_version


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. An error in the user's own Python model is left to show its traceback."""
    # Searching Numba's and xarray's objects for cycles on the way out takes longer than a small run.
    atexit.register(gc.freeze)
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    try:
        status = _app()(tokens, print_error=False, exit_on_error=False) or Status.DONE
        sys.stdout.flush()
    except CycloptsError as error:
        return fail(f"{error} See --help.", Status.BAD_INPUT, as_json="--json" in tokens)
    except UnfunnelError as error:
        status = Status.BAD_INPUT if isinstance(error, InputError) else Status.FAILED
        return fail(str(error), status, as_json="--json" in tokens)
    except MemoryError:
        message = "Memory ran out. Take fewer --draws, keep fewer --var-names, or stream to a --store."
        return fail(message, Status.FAILED, as_json="--json" in tokens)
    except KeyboardInterrupt:
        return fail("Interrupted.", Status.INTERRUPTED, as_json="--json" in tokens)
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would complain again as it closed the stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.FAILED
    return int(status)


def _app() -> App:
    app = App(
        name="unfunnel",
        help="Hamiltonian Monte Carlo that learns a posterior's geometry and straightens it.",
        help_format="markdown",
        version=package_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    commands = [
        running.sample,
        running.resume,
        running.generate,
        reading.summary,
        reading.diagnose,
        reading.evidence,
        reading.report,
        compiling.compile,
    ]
    for order, command in enumerate(commands):
        app.command(command, sort_key=order)  # type: ignore[call-overload]
    app.command(serving.serve, show=False)
    return app

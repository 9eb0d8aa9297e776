import os
import signal
from pathlib import Path

import pytest

# PyTensor keeps Numba's code under no lock, and a process that loads what another is writing crashes.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("PYTENSOR_FLAGS", f"base_compiledir={Path.home() / '.pytensor' / worker}")
# A job in a shell's background is born deaf to Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def seed():
    """Any seed should do. Give this fixture `params` to try many."""
    return 1

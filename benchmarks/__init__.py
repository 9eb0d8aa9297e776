"""Benchmarks, each run from the checkout as `python -m benchmarks.NAME`."""

import os
import sys

# Either would pin OpenBLAS to slower kernels than the processor has. It reads them when NumPy loads.
# Any later, as in a test, only child processes would change kernels, and so round otherwise than this one.
if "numpy" not in sys.modules:
    for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(_name, None)

"""Benchmarks, each run from the checkout as `python -m benchmarks.NAME`."""

import os

# Either would pin OpenBLAS to slower kernels than the processor has. It reads them when NumPy loads.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)

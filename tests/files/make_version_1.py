"""Make the results in `version_1/`. Run it only while format 1 is the current one.

A later format gets files and a test of its own, and these stay as they are.
"""

import warnings
from pathlib import Path

import unfunnel as uf

if __name__ == "__main__":
    warnings.simplefilter("ignore", uf.SamplingWarning)
    fit = uf.sample(uf.targets.eight_schools(), draws=20, chains=2, seed=1)
    assert fit.attrs["format_version"] == 1
    folder = Path(__file__).with_name("version_1")
    folder.mkdir(exist_ok=True)
    uf.save(fit, folder / "schools.nc")
    uf.save(fit, folder / "schools.csv")

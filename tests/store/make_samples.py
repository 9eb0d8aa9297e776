"""Write the small files that the tests keep of the current formats: python tests/store/make_samples.py

Those of earlier versions stay as they are. `folder_v1_in_warm_up` got Ctrl-C after its fourth round.
"""

import shutil
import tempfile
import warnings
from pathlib import Path

import unfunnel as uf
from unfunnel.store.folder.schema import FOLDER_VERSION
from unfunnel.store.versions import FORMAT_VERSION

DRAWS = 20
HERE = Path(__file__).parent


def write_results():
    fit = uf.sample(uf.targets.eight_schools(), DRAWS, chains=2, seed=1)
    folder = HERE / f"version_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    uf.save(fit, folder / "schools.nc")
    uf.save(fit, folder / "schools.csv")
    with tempfile.TemporaryDirectory() as scratch:
        uf.save(fit, Path(scratch, "schools.zarr"))
        shutil.make_archive(str(folder / "schools.zarr"), "gztar", scratch)


def write_run_folder():
    with tempfile.TemporaryDirectory() as scratch:
        uf.sample(uf.targets.funnel(3), DRAWS, chains=2, seed=1, store=scratch)
        Path(scratch, "lock").unlink(missing_ok=True)
        shutil.make_archive(str(HERE.parent / "run" / f"folder_v{FOLDER_VERSION}"), "gztar", scratch)


if __name__ == "__main__":
    warnings.simplefilter("ignore", uf.SamplingWarning)
    write_results()
    write_run_folder()

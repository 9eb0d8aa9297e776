"""Write the run folder that the tests keep for this format version: python tests/run/make_folder.py"""

import shutil
import tempfile
import warnings
from pathlib import Path

import unfunnel as uf
from unfunnel.run.folder.layout import FOLDER_VERSION

DRAWS = 20


def model():
    return uf.targets.funnel(3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        uf.sample(model(), DRAWS, chains=2, seed=1, store=scratch)
        Path(scratch, "lock").unlink(missing_ok=True)
        shutil.make_archive(str(Path(__file__).with_name(f"folder_v{FOLDER_VERSION}")), "gztar", scratch)

"""Write a folder for each recipe, with the Stan program and the data that brms makes. It needs R."""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path

from benchmarks.large.recipes import RECIPES, wide

HERE = Path(__file__).parent


def write_table(folder: Path) -> None:
    recipe = RECIPES[folder.name]
    table, words = recipe.table(), re.findall(r"[\w.]+", recipe.formula)
    table = table[[name for name in table if name in words or "." in words]].dropna()
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "data.csv", index=False)
    (folder / "recipe.json").write_text(json.dumps(recipe._replace(table=None)._asdict()))


def write_others(root: Path) -> None:
    """The models that are no formula of brms's."""
    table, folder = wide(), root / "wide"
    folder.mkdir(exist_ok=True)
    x = table.drop(columns="y").to_numpy()
    data = {"N": x.shape[0], "K": x.shape[1], "X": x.tolist(), "y": table.y.tolist()}
    (folder / "data.json").write_text(json.dumps(data))
    shutil.copy(HERE / "wide.stan", folder / "model.stan")
    for name in "ratings", "polls", "latent_process":
        shutil.copy(HERE / f"{name}.py", root)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large.write", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    arguments = parser.parse_args()
    folders = [arguments.folder / name for name in arguments.only]
    for folder in folders:
        write_table(folder)
    write_others(arguments.folder)
    subprocess.run(["Rscript", HERE / "write.R", *folders], check=True)


if __name__ == "__main__":
    main()

"""A suite: a folder of posteriors, each NAME/model.stan with its data.json, or a PyMC model in NAME.py."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

BENCHMARKS = Path(__file__).parent
OWN_POSTERIORS = BENCHMARKS / "posteriors"
PEERS = ("nutpie_diag", "nutpie_low_rank", "stan", "walnutpie")


class Posterior(NamedTuple):
    """`folder` is a file for PyMC. `baselines` has the peers' listed gradients per effective draw."""

    folder: Path
    group: str
    baselines: dict[str, float]

    @property
    def name(self) -> str:
        return self.folder.stem

    @property
    def in_pymc(self) -> bool:
        return self.folder.suffix == ".py"

    def kept_here(self, suffix: str) -> Path:
        """Where the benchmarks keep a file for a posterior whose own suite has no references."""
        return BENCHMARKS / self.folder.resolve().parent.name / f"{self.name}{suffix}"

    def reference(self) -> dict[str, Any] | None:
        """Each parameter's known quantiles."""
        paths = (path for path in (self.folder / "reference.json", self.kept_here(".json")) if path.exists())
        return next((json.loads(path.read_text())["parameters"] for path in paths), None)


def read_suite(suite: Path, only: Sequence[str] = ()) -> list[Posterior]:
    """The posteriors whose name or group is in `only`, or all. Groups come from baselines.csv."""
    table = suite / "baselines.csv"
    rows = csv.DictReader(table.read_text().splitlines()) if table.exists() else ()
    listed = {
        row["posterior"]: (
            row.get("group", suite.name),
            {peer: float(row[peer]) for peer in PEERS if row.get(peer)},
        )
        for row in rows
    }
    found = {path.parent.name: path.parent for path in sorted(suite.glob("*/model.stan"))}
    found |= {path.stem: path for path in sorted(suite.glob("*.py")) if "def build(" in path.read_text()}
    if not found:
        raise SystemExit(f"{suite} holds no NAME/model.stan.")
    names = [name for name in dict.fromkeys([*listed, *found]) if name in found]
    posteriors = [Posterior(found[name], *listed.get(name, (suite.name, {}))) for name in names]
    known = dict.fromkeys([*(posterior.group for posterior in posteriors), *names])
    if unknown := [word for word in only if word not in known]:
        raise SystemExit(f"No posterior or group is called {unknown[0]}. Choose from: {', '.join(known)}.")
    return [each for each in posteriors if not only or each.name in only or each.group in only]

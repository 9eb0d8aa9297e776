"""A suite: a folder of posteriors, each with model.stan, data.json and perhaps reference.json."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

OWN_POSTERIORS = Path(__file__).parent / "posteriors"
PEERS = ("nutpie_diag", "nutpie_low_rank", "stan", "walnutpie")


class Posterior(NamedTuple):
    """`baselines` holds the gradients per effective draw that the suite lists for each peer."""

    folder: Path
    group: str
    baselines: dict[str, float]

    @property
    def name(self) -> str:
        return self.folder.name

    def reference(self) -> dict[str, Any] | None:
        """Each parameter's known quantiles."""
        path = self.folder / "reference.json"
        return json.loads(path.read_text())["parameters"] if path.exists() else None


def read_suite(suite: Path, only: Sequence[str] = ()) -> list[Posterior]:
    """The posteriors whose name or group is in `only`, or all. Groups come from baselines.csv."""
    table = suite / "baselines.csv"
    rows = csv.DictReader(table.read_text().splitlines()) if table.exists() else ()
    listed = {
        row["posterior"]: (row["group"], {peer: float(row[peer]) for peer in PEERS if row.get(peer)})
        for row in rows
    }
    found = sorted(path.parent.name for path in suite.glob("*/model.stan"))
    if not found:
        raise SystemExit(f"{suite} holds no NAME/model.stan.")
    names = [name for name in dict.fromkeys([*listed, *found]) if name in found]
    posteriors = [Posterior(suite / name, *listed.get(name, ("ungrouped", {}))) for name in names]
    known = dict.fromkeys([*(posterior.group for posterior in posteriors), *names])
    if unknown := [word for word in only if word not in known]:
        raise SystemExit(f"No posterior or group is called {unknown[0]}. Choose from: {', '.join(known)}.")
    return [each for each in posteriors if not only or each.name in only or each.group in only]

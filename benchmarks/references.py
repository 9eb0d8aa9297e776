"""Write reference.json for each posterior in benchmarks/posteriors, from a long run of nutpie.

Where the natural form has a funnel, the run is on noncentred.stan, which has the same posterior.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import nutpie

from benchmarks.folders import OWN_POSTERIORS, read_suite
from benchmarks.runs import sampling_worker
from benchmarks.samplers import CHAINS, load_for_nutpie
from benchmarks.scoring import LEVELS, bulk_or_tail_ess, columns, posterior_of, rhat
from benchmarks.stan_gradient import load_bridge
from benchmarks.workers import CappedError, timed

TARGET_ACCEPTANCE = 0.95
LARGEST_RHAT = 1.005
#: A chain whose mean log density is this far below the best chain's is in a mode that holds no mass.
NEGLIGIBLE = 20.0


def write_reference(folder: Path, draws: int, adaptation: str, cap: float) -> str:
    twin = folder / "noncentred.stan"
    model = load_for_nutpie(twin if twin.exists() else folder / "model.stan", folder / "data.json")
    options = {"draws": draws, "tune": 1000, "chains": CHAINS, "target_accept": TARGET_ACCEPTANCE}
    fit, _ = timed(
        lambda: nutpie.sample(model, seed=1, adaptation=adaptation, progress_bar=False, **options), cap
    )
    heights = fit["sample_stats"]["logp"].values.mean(axis=1)
    kept = heights > heights.max() - NEGLIGIBLE
    variables = posterior_of(fit)
    names = dict.fromkeys(column.partition(".")[0] for column in load_bridge(folder).param_names())
    scalars = columns({name: variables[name][kept] for name in names})
    varying = {name: values for name, values in scalars.items() if np.ptp(values) > 0}
    largest_rhat = max(map(rhat, varying.values()))
    if kept.sum() < 2 or largest_rhat > LARGEST_RHAT:
        return f"nothing was written: R-hat {largest_rhat:.3f}, mean log densities {heights.round(1)}"

    parameters = {
        name: {key: float(f"{np.quantile(values, level):.7g}") for key, level in LEVELS.items()}
        | {"ess": round(bulk_or_tail_ess(values))}
        for name, values in varying.items()
    }
    method = (
        f"nutpie {nutpie.__version__}{' (low rank)' if adaptation == 'low_rank' else ''}"
        f"{' on the non-centred form' if twin.exists() else ''}, "
        f"target acceptance {TARGET_ACCEPTANCE}, {kept.sum()} x {draws} draws, "
        f"{fit['sample_stats']['diverging'].values[kept].sum()} divergent, "
        f"largest R-hat {largest_rhat:.4f}, "
        f"least ESS {min(known['ess'] for known in parameters.values())}"
    )
    for gap in heights.max() - heights[~kept]:
        method += f"; left out a chain whose mean log density was lower by {gap:.0f}"
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(known)}" for name, known in parameters.items())
    (folder / "reference.json").write_text(f'{{"method": "{method}",\n "parameters": {{\n{lines}\n}}}}\n')
    return method


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="posteriors")
    parser.add_argument("--draws", type=int, default=15_000, help="for each chain")
    parser.add_argument("--adaptation", choices=("diag", "low_rank"), default="diag", help="nutpie's")
    parser.add_argument("--cap", type=float, default=60, help="seconds for a run")
    arguments = parser.parse_args()
    worker = sampling_worker()
    for posterior in read_suite(OWN_POSTERIORS, arguments.only):
        try:
            outcome = worker.call(
                write_reference, posterior.folder, arguments.draws, arguments.adaptation, arguments.cap
            )
        except CappedError:
            outcome = "nothing was written: the run reached its cap"
        print(f"{posterior.name}: {outcome}", flush=True)


if __name__ == "__main__":
    main()

"""Write each posterior's reference, from a long run of nutpie.

Where nutpie samples the natural form badly, the run is on another form of the same posterior: the
folder's noncentred.stan, or for a suite from elsewhere NAME.stan or NAME.py beside the reference.
"""

import argparse
import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import nutpie

from benchmarks.folders import OWN_POSTERIORS, Posterior, read_suite
from benchmarks.runs import sampling_worker
from benchmarks.samplers import CHAINS, build_pymc, load_for_nutpie
from benchmarks.scoring import LEVELS, bulk_or_tail_ess, columns, posterior_of, rhat
from benchmarks.stan_gradient import load_bridge
from benchmarks.workers import CappedError, CrashedError, timed

LARGEST_RHAT = 1.005
#: A chain whose mean log density is this far below the best chain's is in a mode that holds no mass.
NEGLIGIBLE = 20.0


def is_own(posterior: Posterior) -> bool:
    return posterior.folder.resolve().parent == OWN_POSTERIORS.resolve()


def easier_form(posterior: Posterior) -> Path | None:
    suffix = ".py" if posterior.in_pymc else ".stan"
    path = posterior.folder / "noncentred.stan" if is_own(posterior) else posterior.kept_here(suffix)
    return path if path.exists() else None


def load(posterior: Posterior, twin: Path | None) -> tuple[Any, list[str]]:
    """The model for nutpie, and the names of the natural form's parameters."""
    folder = posterior.folder
    if posterior.in_pymc:
        model = build_pymc(folder)
        names = [variable.name for variable in model.free_RVs]
        model = runpy.run_path(str(twin))["reparameterise"](model) if twin else model
        return nutpie.compile_pymc_model(model), names
    names = list(dict.fromkeys(column.partition(".")[0] for column in load_bridge(folder).param_names()))
    return load_for_nutpie(twin or folder / "model.stan", folder / "data.json"), names


def write_reference(posterior: Posterior, arguments: argparse.Namespace) -> str:
    twin, draws = easier_form(posterior), arguments.draws
    model, names = load(posterior, twin)
    options = {"draws": draws, "tune": arguments.warmup, "chains": CHAINS, "cores": arguments.cores}
    options |= {"adaptation": arguments.adaptation, "target_accept": arguments.target_acceptance}
    fit, _ = timed(lambda: nutpie.sample(model, seed=1, progress_bar=False, **options), arguments.cap)
    heights = fit["sample_stats"]["logp"].values.mean(axis=1)
    kept = heights > heights.max() - NEGLIGIBLE
    variables = posterior_of(fit)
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
        f"nutpie {nutpie.__version__}{' (low rank)' if arguments.adaptation == 'low_rank' else ''}"
        f"{f' on {twin.name}' if twin else ''}, "
        f"target acceptance {arguments.target_acceptance}, {kept.sum()} x {draws} draws, "
        f"{fit['sample_stats']['diverging'].values[kept].sum()} divergent, "
        f"largest R-hat {largest_rhat:.4f}, "
        f"least ESS {min(known['ess'] for known in parameters.values())}"
    )
    for gap in heights.max() - heights[~kept]:
        method += f"; left out a chain whose mean log density was lower by {gap:.0f}"
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(known)}" for name, known in parameters.items())
    path = posterior.folder / "reference.json" if is_own(posterior) else posterior.kept_here(".json")
    path.write_text(f'{{"method": "{method}",\n "parameters": {{\n{lines}\n}}}}\n')
    return method


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, nargs="?", default=OWN_POSTERIORS, help="a folder of posteriors")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="posteriors")
    parser.add_argument("--draws", type=int, default=15_000, help="for each chain")
    parser.add_argument("--adaptation", choices=("diag", "low_rank"), default="diag", help="nutpie's")
    parser.add_argument("--warmup", type=int, default=1000, help="iterations for each chain")
    parser.add_argument("--target-acceptance", type=float, default=0.95, help="nutpie's")
    parser.add_argument("--cores", type=int, default=2, help="for each run")
    parser.add_argument("--cap", type=float, default=60, help="seconds for a run")
    arguments = parser.parse_args()
    worker = sampling_worker()
    for posterior in read_suite(arguments.suite, arguments.only):
        try:
            outcome = worker.call(write_reference, posterior, arguments)
        except CappedError:
            outcome = "nothing was written: the run reached its cap"
        except CrashedError as error:
            outcome = f"nothing was written: {error}"
        print(f"{posterior.name}: {outcome}", flush=True)


if __name__ == "__main__":
    main()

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

DRAWS = 15_000
TARGET_ACCEPTANCE = 0.95
CAP = 60.0


def write_reference(folder: Path) -> str:
    twin = folder / "noncentred.stan"
    model = load_for_nutpie(twin if twin.exists() else folder / "model.stan", folder / "data.json")
    options = {"draws": DRAWS, "tune": 1000, "chains": CHAINS, "target_accept": TARGET_ACCEPTANCE}
    fit, _ = timed(lambda: nutpie.sample(model, seed=1, progress_bar=False, **options), CAP)
    variables = posterior_of(fit)
    names = dict.fromkeys(column.partition(".")[0] for column in load_bridge(folder).param_names())
    scalars = columns({name: variables[name] for name in names})
    varying = {name: draws for name, draws in scalars.items() if np.ptp(draws) > 0}
    parameters = {
        name: {key: float(f"{np.quantile(draws, level):.7g}") for key, level in LEVELS.items()}
        | {"ess": round(bulk_or_tail_ess(draws))}
        for name, draws in varying.items()
    }
    method = (
        f"nutpie {nutpie.__version__}{' on the non-centred form' if twin.exists() else ''}, "
        f"target acceptance {TARGET_ACCEPTANCE}, {CHAINS} x {DRAWS} draws, "
        f"{int(fit['sample_stats']['diverging'].sum())} divergent, "
        f"largest R-hat {max(map(rhat, varying.values())):.4f}, "
        f"least ESS {min(known['ess'] for known in parameters.values())}"
    )
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(known)}" for name, known in parameters.items())
    (folder / "reference.json").write_text(f'{{"method": "{method}",\n "parameters": {{\n{lines}\n}}}}\n')
    return method


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME")
    worker = sampling_worker()
    for posterior in read_suite(OWN_POSTERIORS, parser.parse_args().only):
        try:
            outcome = worker.call(write_reference, posterior.folder)
        except CappedError:
            outcome = f"stopped after {CAP:.0f} s, and nothing was written"
        print(f"{posterior.name}: {outcome}", flush=True)


if __name__ == "__main__":
    main()

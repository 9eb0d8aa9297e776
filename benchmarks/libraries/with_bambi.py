"""Fit one formula to an ESS of 400, and print its times. Arguments: FOLDER NAME unfunnel|peer SEED."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bambi as bmb
import pandas as pd

from benchmarks.libraries.formulas import FORMULAS
from benchmarks.libraries.timing import least_ess

TARGET_ESS = 400
#: Both sides try the same lengths of run, and only the first that is long enough is counted.
LENGTHS = [250 * 2**power for power in range(6)]

#: From a number of draws to a fit, and the seconds that it spent sampling.
Sampler = Callable[[int], tuple[Any, float]]


def ours(model: bmb.Model, seed: int) -> Sampler:
    import unfunnel as uf

    converted = uf.from_bambi(model)

    def sample(draws: int) -> tuple[Any, float]:
        began = time.perf_counter()
        return uf.sample(converted, draws, seed=seed, progress=False), time.perf_counter() - began

    return sample


def theirs(model: bmb.Model, seed: int) -> Sampler:
    def sample(draws: int) -> tuple[Any, float]:
        fit = model.fit(draws, chains=4, random_seed=seed, progressbar=False)
        return fit, fit["posterior"].attrs["sampling_time"]

    return sample


def main(folder: str, name: str, sampler: str, seed: str) -> dict[str, Any]:
    source, formulas, family = FORMULAS[name]
    rows = pd.read_csv(Path(folder, source, "data.csv"))
    began = time.perf_counter()
    model = bmb.Model(bmb.Formula(*formulas), rows, family=family)
    sample = (theirs if sampler == "peer" else ours)(model, int(seed))
    fit, _ = sample(LENGTHS[0])
    first = time.perf_counter() - began
    # Our first call compiles as it samples, so the shortest run is made again.
    seconds = []
    for draws in LENGTHS:
        fit, spent = sample(draws)
        seconds.append(spent)
        kept = {key: value for key, value in fit["posterior"].items() if not key.endswith("_offset")}
        if least_ess(kept) >= TARGET_ESS:
            break
    return {
        "draws": draws,
        "compiling": first + seconds[-1] - seconds[0],
        "compiled": seconds[-1],
    } | predictions(model, fit)


def predictions(model: bmb.Model, fit: Any) -> dict[str, list[float]]:
    from unfunnel.estimators.convergence import mcse_of_mean

    values = model.predict(fit, inplace=False)["posterior"][model.family.likelihood.parent].values
    values = values.reshape(*values.shape[:2], -1)
    return {"means": values.mean(axis=(0, 1)).tolist(), "errors": mcse_of_mean(values).tolist()}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

"""Whether second modes, spikes and bent necks are sampled or else reported, and what the search costs."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import unfunnel as uf
from benchmarks.folders import read_suite
from benchmarks.hidden_mass import CASES, Case
from benchmarks.output import command_line, figure, machine, note, print_table, save
from benchmarks.samplers import load_for_unfunnel
from unfunnel.estimators.convergence import least_ess

#: A share of the draws is right within this many standard errors, at an ESS of at least the second.
_ERRORS, _LEAST_ESS = 4, 100
_ALARMS = ("modes", "more_modes", "exchangeable", "hidden_mass")


def hidden(case: Case, fit: xr.DataTree) -> dict[str, Any]:
    posterior = fit["posterior"].to_dataset()
    columns = [each.values.reshape(*each.shape[:2], -1) for each in posterior.data_vars.values()]
    ess, masses = least_ess(np.concatenate(columns, axis=2)), np.array(case.masses)
    misses = np.abs([inside.mean() for inside in case.regions(posterior)] - masses)
    close = (misses < _ERRORS * np.sqrt(masses * (1 - masses) / ess)).all()
    return {
        "right": bool(close and ess > _LEAST_ESS),
        "ok": uf.diagnose(fit).ok,
        "miss": float(misses.max(initial=0)),
        "cost": fit.attrs["n_gradients"] / ess,
    }


def overhead(fit: xr.DataTree) -> dict[str, Any]:
    """The search and the probe change no draw of a single mode, so one run shows what they add."""
    stages, total = json.loads(fit.attrs["stages"]), fit.attrs["n_gradients"]
    plain = sum(stage["gradients"] for stage in stages if stage["name"] != "search")
    plain += int(fit["sample_stats"]["n_steps"].sum())
    alarms = [each.kind for each in uf.diagnose(fit).findings if each.kind in _ALARMS and not each.ok]
    return {"added": total / plain - 1, "alarms": alarms}


def main() -> None:
    parser = command_line("modes", __doc__)
    parser.add_argument("suite", type=Path, nargs="?", help="measure the search's cost on this suite instead")
    parser.add_argument("--seeds", type=int, default=20, help="runs of each posterior")
    parser.add_argument("--first-seed", type=int, default=101)
    parser.add_argument("--only", nargs="+", default=[], help="names of posteriors")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds, rows, table = range(arguments.first_seed, arguments.first_seed + arguments.seeds), [], []
    if arguments.suite:
        for posterior in read_suite(arguments.suite, arguments.only):
            model = load_for_unfunnel(posterior.folder)
            runs = [overhead(uf.sample(model, seed=seed, cores=1)) for seed in seeds]
            added, alarms = [run["added"] for run in runs], sum(bool(run["alarms"]) for run in runs)
            table.append([posterior.name, f"{np.mean(added):.1%}", f"{max(added):.1%}", alarms])
            rows += [{"posterior": posterior.name, **run} for run in runs]
            note(str(table[-1]))
        header = ["Posterior", "Gradients added", "At most", "New alarms"]
    else:
        for name in arguments.only or CASES:
            case = CASES[name]()
            model = uf.from_stan(code=case.code, data=case.data)
            runs = [hidden(case, uf.sample(model, seed=seed, cores=1, starts=case.starts)) for seed in seeds]
            right, ok, miss, cost = (np.array([run[key] for run in runs]) for key in runs[0])
            counts = (right & ok).sum(), (~ok).sum(), (ok & ~right).sum()
            table.append([name, *map(int, counts), figure(miss[ok].max(initial=0)), figure(np.median(cost))])
            rows += [{"posterior": name, **run} for run in runs]
            note(str(table[-1]))
        header = [
            "Posterior",
            "Right and ok",
            "Not ok",
            "Wrong and ok",
            "Worst miss if ok",
            "Gradients a draw",
        ]
    save(arguments, rows)
    print_table(f"{len(seeds)} seeds of each", header, table, machine())


if __name__ == "__main__":
    main()

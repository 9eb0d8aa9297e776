"""Load each program that sweep.R wrote, check its gradient and its outputs, and sample it briefly."""

import collections
import contextlib
import re
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import stanli

import unfunnel as uf
from benchmarks.output import command_line, machine, note, print_table, save
from unfunnel.arrays import Floats
from unfunnel.models.contract import Model
from unfunnel.models.stan import regression

#: A Gaussian process's density is too noisy for a short step, and others bend too much for a long one.
_STEPS, _TOLERANCE = (1e-6, 1e-4, 1e-3), 1e-4
#: brms 2.23's density reads a threshold beyond the last, which Stan's compiler cannot see.
_OUT_OF_RANGE = "dpars_hurdle_cumulative"


def fault_of(folder: Path, draws: int) -> str:
    """What is wrong with a program, or nothing."""
    files = folder / "model.stan", folder / "data.json"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", uf.SamplingWarning)
            warnings.filterwarnings("ignore", "The Stan program divides|stanli: parts of this model")
            warnings.filterwarnings("error", "Stan could not compute")
            # These programs are small, and would otherwise never meet the rewrite for large ones.
            with mock.patch.object(regression, "FEWEST_ROWS", 1):
                model = uf.from_stan(*files)
            position = _finite_point(model)
            _check_gradient(model, position, files)
            values = model.constrain(position[None], [each.name for each in model.variables], seed=1)
            if lost := [name for name, value in values.items() if np.isnan(value).any()]:
                return f"NaN in {', '.join(lost)}"
            if draws:
                start = {
                    each.name: values[each.name][0] for each in model.variables if each.role == "parameter"
                }
                method = uf.NUTS(max_depth=4)
                fit = uf.sample(model, draws, chains=1, warmup=draws, method=method, init=start, seed=1)
                assert fit.sample_stats["lp"].std() > 0, "the chain did not move"
    except (uf.UnfunnelError, AssertionError, UserWarning) as error:
        return " ".join(str(error).split())
    return ""


def _finite_point(model: Model) -> Floats:
    """An identity link on a positive mean needs an intercept that outweighs all else."""
    rng, evaluate = np.random.default_rng(0), model.evaluator()
    is_intercept = np.char.startswith(model.coordinate_names(), "Intercept")
    for spread in np.repeat([0.3, 0.03], 30):
        position = spread * rng.normal(size=model.dim) + is_intercept * rng.uniform(-1, 1)
        log_density, gradient = evaluate(position)
        if abs(log_density) < 1e6 and np.isfinite(gradient).all():
            return position
    raise AssertionError(f"no point has a density and a gradient: {evaluate.error()}")


def _check_gradient(model: Model, position: Floats, files: tuple[Path, Path]) -> None:
    evaluate, direction = model.evaluator(), np.random.default_rng(1).normal(size=model.dim)
    log_density, gradient = evaluate(position)
    changes = np.array(
        [[evaluate(position + sign * step * direction)[0] for step in _STEPS] for sign in (1, -1)]
    )
    misses = np.abs((changes[0] - changes[1]) / np.multiply(2, _STEPS) - gradient @ direction)
    assert np.nanmin(misses) < _TOLERANCE * np.abs(gradient * direction).sum(), "a wrong gradient"
    with contextlib.suppress(RuntimeError):  # stanli may lack a function, or refuse old syntax
        expected, slopes = stanli.Model(stan_file=str(files[0]), data=str(files[1])).log_prob_grad(position)
        is_same = np.allclose([log_density, *gradient], [expected, *slopes], rtol=1e-8, atol=1e-8)
        assert is_same, "not the density of the program as it is written"


def main() -> None:
    parser = command_line("brms.sweep", __doc__)
    parser.add_argument("folder", type=Path, help="the folder that sweep.R wrote")
    parser.add_argument("--only", default="", help="a pattern for the programs' names")
    parser.add_argument("--draws", type=int, default=30, help="after as many of warm-up; 0 samples nothing")
    arguments = parser.parse_args()
    faults = {}
    for folder in sorted(path.parent for path in arguments.folder.glob("*/model.stan")):
        if re.search(arguments.only, folder.name):
            began = time.process_time()
            faults[folder.name] = fault_of(folder, arguments.draws)
            note(f"{folder.name} ({time.process_time() - began:.1f} s): {faults[folder.name] or 'ok'}")
    save(arguments, ({"program": name, "fault": fault} for name, fault in faults.items()))
    kinds = collections.Counter(name.partition("_")[0] for name in faults)
    invalid = [
        name
        for name, fault in faults.items()
        if re.match("(Syntax|Semantic) error", fault) or (fault and name == _OUT_OF_RANGE)
    ]
    failed = {name: fault for name, fault in faults.items() if fault and name not in invalid}
    rows = [
        [kind, count, *(sum(name.startswith(kind) for name in group) for group in (invalid, failed))]
        for kind, count in kinds.items()
    ]
    print_table(
        "What brms writes",
        ["Kind", "Programs", "Not valid Stan", "Failed"],
        rows,
        f"Not valid Stan: {', '.join(invalid)}.\n\n{machine()}",
    )
    if failed or not faults:
        raise SystemExit("\n".join(f"{name}: {fault}" for name, fault in failed.items()) or "No programs.")


if __name__ == "__main__":
    main()

"""Write draws as CmdStan does: for each chain a CSV file, and its configuration as JSON."""

import glob
import itertools
import json
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import xarray as xr

from unfunnel.errors import InputError
from unfunnel.store.columns import PosteriorColumns, group, json_attribute, statistic
from unfunnel.store.staging import check_writable, staged
from unfunnel.store.versions import FORMAT_VERSION

#: Stan's columns, in its order, and the same statistics in `sample_stats`.
STATISTICS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}
#: The most numbers that are held as text at once.
_BLOCK_VALUES = 2**18
_VERSION = "unfunnel_format_version"
# Readers insist on a release of CmdStan, a metric and the times. We keep no times.
_CMDSTAN = {"major": 2, "minor": 37, "patch": 0}
_ADAPTATION = "# Adaptation terminated\n# Step size = {}\n# No free parameters for unit metric\n"
_TIMES = """\
#
#  Elapsed Time: 0 seconds (Warm-up)
#                0 seconds (Sampling)
#                0 seconds (Total)
#
"""


def chain_file(path: Path, chain: int) -> Path:
    """`fit_1.csv` for the first chain of `fit.csv`."""
    return path.with_name(f"{path.stem}_{chain + 1}.csv")


def check_stan_csv(path: Path) -> None:
    if path.exists():
        raise InputError(
            f"Cannot write {path}: its chains would go in {chain_file(path, 0).name} and so on, and be "
            "hidden by the file of that very name. Move it, or choose another name."
        )
    check_writable(chain_file(path, 0))
    check_writable(_configuration_file(chain_file(path, 0)))


def write_stan_csv(fit: xr.DataTree, path: Path) -> None:
    variables = stan_variables(fit)
    header = ",".join(entry for name, each in variables.items() for entry in _entries(name, each.shape[2:]))
    settings = _settings(fit, variables)
    files = [chain_file(path, chain) for chain in range(len(variables["lp__"]))]
    # Any chain left over from the result being replaced would pass for one of the new.
    stale = set(filter(_is_ours, path.parent.glob(f"{glob.escape(path.stem)}_*.csv"))) - set(files)
    with staged(path) as new:
        for chain, file in enumerate(new.with_name(each.name) for each in files):
            own = settings | {"id": chain + 1}
            with file.open("w", encoding="utf-8", newline="\n") as stream:
                stream.writelines(f"# {key} = {value}\n" for key, value in own.items())
                step_size = np.nan_to_num(variables["stepsize__"][chain].values).max(initial=0)
                stream.write(f"{header}\n{_ADAPTATION.format(step_size)}")
                _write_rows(stream, [variable[chain] for variable in variables.values()])
                stream.write(_TIMES)
            _configuration_file(file).write_text(json.dumps(_configuration(own, file), indent=2), "utf-8")
    for file in stale:
        if file.stem.removeprefix(f"{path.stem}_").isdecimal():
            file.unlink(missing_ok=True)
            _configuration_file(file).unlink(missing_ok=True)


def stan_variables(fit: xr.DataTree) -> dict[str, xr.Variable]:
    """The statistics and the draws under Stan's names, each with dimensions `(chain, draw, ...)`."""
    columns, variables = PosteriorColumns(fit), {}
    for column, name in STATISTICS.items():
        values = statistic(fit, name)
        # Readers take the counts for integers, which have no NaN.
        is_count = name in ("tree_depth", "n_steps", "diverging")
        missing = np.full((columns.chains, columns.draws), 0 if is_count else np.nan)
        variables[column] = xr.Variable(("chain", "draw"), missing if values is None else values)
    named = list(columns.variables.items())
    for key, array in (group(fit, "log_likelihood") or {}).items():
        name = "log_lik" if key == "log_lik" else f"log_lik_{key}"
        if name not in columns.variables:
            named.append((name, array.variable.transpose("chain", "draw", ...)))
    for name, variable in named:
        if (spelt := _identifier(name)) in variables:
            raise InputError(f"In Stan CSV, `{name}` and another variable would both be named `{spelt}`")
        variables[spelt] = variable
    return variables


def _identifier(name: str) -> str:
    """A name that Stan allows, so that no reader takes part of it for an index, a comma or a formula."""
    # Readers take a name that ends in two underscores for a statistic, so Stan allows only one.
    if re.fullmatch(r"[^\W_]\w*(?<!__)", name):
        return name
    return re.sub(r"\W", "_", name).strip("_") or "unnamed"


def _entries(name: str, shape: tuple[int, ...]) -> list[str]:
    """Stan counts from 1, with the first index running fastest."""
    axes = [[f".{index + 1}" for index in range(length)] for length in reversed(shape)]
    return [name + "".join(reversed(index)) for index in itertools.product(*axes)]


def _write_rows(stream: TextIO, variables: list[xr.Variable]) -> None:
    draws = len(variables[0])
    step = max(1, _BLOCK_VALUES * draws // max(1, sum(variable.size for variable in variables)))
    for first in range(0, draws, step):
        blocks = (variable[first : first + step].values for variable in variables)
        # Python's own numbers print with just the digits that read back exactly. Flags become 0 and 1.
        parts = [(block * 1).reshape(len(block), -1, order="F").tolist() for block in blocks]
        stream.writelines(
            ",".join(map(repr, itertools.chain(*row))) + "\n" for row in zip(*parts, strict=True)
        )


def _settings(fit: xr.DataTree, variables: dict[str, xr.Variable]) -> dict[str, Any]:
    given = json_attribute(fit, "settings", dict) or {}
    method, thin = given.get("method"), given.get("thin", 1)
    return {
        _VERSION: FORMAT_VERSION,
        "unfunnel_run": f"run-{zlib.crc32(variables['lp__'].values.tobytes()):08x}",
        **{f"stan_version_{part}": number for part, number in _CMDSTAN.items()},
        "model": _identifier(str(fit.attrs.get("model", "model"))),
        "method": "sample",
        "num_samples": variables["lp__"].shape[1] * thin,
        "num_warmup": int(fit.attrs.get("n_warmup", 0)),
        "save_warmup": 0,
        "thin": thin,
        "algorithm": "hmc",
        "engine": "nuts",
        "max_depth": method.get("max_depth", 10) if isinstance(method, dict) else 10,
        "metric": "unit_e",
        "partial": int(fit.attrs.get("partial", 0)),
    } | ({"seed": int(fit.attrs["seed"])} if "seed" in fit.attrs else {})


def _configuration(settings: dict[str, Any], file: Path) -> dict[str, Any]:
    """The same settings as CmdStanPy 2 wants them."""
    engine = {"value": "nuts", "nuts": {"max_depth": settings["max_depth"]}}
    sample = {key: settings[key] for key in ("num_samples", "num_warmup", "thin")} | {
        "save_warmup": False,
        "num_chains": 1,
        "algorithm": {"value": "hmc", "hmc": {"engine": engine}},
    }
    return {f"stan_{part}_version": str(number) for part, number in _CMDSTAN.items()} | {
        _VERSION: FORMAT_VERSION,
        "model_name": settings["model"],
        "method": {"value": "sample", "sample": sample},
        "id": settings["id"],
        "output": {"file": file.name, "sig_figs": 17},
    }


def _configuration_file(file: Path) -> Path:
    return file.with_name(f"{file.stem}_config.json")


def _is_ours(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return _VERSION.encode() in stream.readline()
    return False

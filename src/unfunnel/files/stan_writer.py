"""Write draws as CmdStan does: a CSV file for each chain, and the run's configuration as JSON."""

import itertools
import json
import re
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import xarray as xr

from unfunnel.diagnostics.columns import Columns, group, json_attribute, statistic
from unfunnel.errors import InputError
from unfunnel.files.staging import check_writable, staged
from unfunnel.run.result import FORMAT_VERSION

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
_BLOCK_VALUES = 2**18
# The release of CmdStan whose layout this is. Readers insist on one.
_LAYOUT = {"stan_major_version": "2", "stan_minor_version": "37", "stan_patch_version": "0"}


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
    check_writable(_configuration_file(path))


def write_stan_csv(fit: xr.DataTree, path: Path) -> None:
    columns = Columns(fit)
    variables = _variables(fit, columns)
    header = ",".join(entry for name, each in variables.items() for entry in _entries(name, each.shape[2:]))
    settings = _settings(fit, columns.draws)
    files = [chain_file(path, chain) for chain in range(columns.chains)]
    stale = _earlier_files(path) - set(files)
    with staged(path) as new:
        for chain, file in enumerate(files):
            with new.with_name(file.name).open("w", encoding="utf-8", newline="\n") as stream:
                stream.writelines(f"# {key} = {value}\n" for key, value in settings.items())
                stream.write(f"# id = {chain + 1}\n{header}\n# Adaptation terminated\n")
                _write_rows(stream, [variable[chain] for variable in variables.values()])
                stream.write("#\n# End of the draws\n")
        _configuration_file(new).write_text(json.dumps(_configuration(settings, files), indent=2), "utf-8")
    for file in stale:
        file.unlink(missing_ok=True)


def _variables(fit: xr.DataTree, columns: Columns) -> dict[str, xr.Variable]:
    variables = {}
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


def _settings(fit: xr.DataTree, draws: int) -> dict[str, Any]:
    method = (json_attribute(fit, "settings", dict) or {}).get("method")
    return {
        "unfunnel_format_version": FORMAT_VERSION,
        "model": _identifier(str(fit.attrs.get("model", "model"))),
        "method": "sample",
        "num_samples": draws,
        "num_warmup": int(fit.attrs.get("n_warmup", 0)),
        "save_warmup": "false",
        "thin": 1,
        "algorithm": "hmc",
        "max_depth": method.get("max_depth", 10) if isinstance(method, dict) else 10,
        "partial": int(fit.attrs.get("partial", 0)),
    } | ({"seed": int(fit.attrs["seed"])} if "seed" in fit.attrs else {})


def _configuration(settings: dict[str, Any], files: list[Path]) -> dict[str, Any]:
    engine = {"value": "nuts", "nuts": {"max_depth": settings["max_depth"]}}
    sample = {key: settings[key] for key in ("num_samples", "num_warmup", "thin")} | {
        "save_warmup": False,
        "num_chains": len(files),
        "algorithm": {"value": "hmc", "hmc": {"engine": engine}},
    }
    return _LAYOUT | {
        "unfunnel_format_version": FORMAT_VERSION,
        "model_name": settings["model"],
        "method": {"value": "sample", "sample": sample},
        "id": 1,
        "output": {"file": ",".join(file.name for file in files), "sig_figs": 17},
    }


def _configuration_file(path: Path) -> Path:
    return path.with_name(f"{chain_file(path, 0).stem}_config.json")


def _earlier_files(path: Path) -> set[Path]:
    """The chains of the result being replaced. Any left over would pass for chains of the new one."""
    try:
        earlier = json.loads(_configuration_file(path).read_bytes())
        return {chain_file(path, chain) for chain in range(earlier["method"]["sample"]["num_chains"])}
    except (OSError, ValueError, KeyError, TypeError):
        return set()

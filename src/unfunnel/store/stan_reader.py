"""Read Stan CSV files, as CmdStan writes them and as R, pandas and spreadsheets save them again."""

import csv
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.store.stan_writer import STATISTICS

_SETTING = re.compile(r'"?#\s*(\w+)\s*=\s*([^\s,"]+)')
# A row that starts with a spreadsheet's error, such as #N/A or #DIV/0!, is no comment.
_COMMENT = re.compile(r'"?#(?!N/A|[A-Z/0]+[!?])')
_INDEX = re.compile(r"\.(\d+)")
_CHAIN_COLUMNS = ("chain__", ".chain")
_COUNTS = ("tree_depth", "n_steps")
#: The settings that all chains of a run share. The first `file` is the data's.
_SHARED = (
    "unfunnel_run",
    "model",
    "file",
    "num_samples",
    "num_warmup",
    "thin",
    "algorithm",
    "delta",
    "metric",
)
#: Where a chain's number stands in a file's name: last, or before cmdstanr's random ending.
_CHAIN_NUMBER = re.compile(r"\d+(?=(-[0-9a-f]{6})?$)")

Line = tuple[int, str]


class CsvFile(NamedTuple):
    """One file. It is `cut` if it has fewer draws than its own settings promise."""

    path: Path
    settings: dict[str, str]
    header: list[str]
    chains: list[Floats]
    cut: bool


def chain_files(path: Path) -> list[Path]:
    """The files that a path stands for: itself, those in a folder, or `fit_1.csv` onwards for `fit.csv`."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in path.iterdir() if file.suffix.lower() == ".csv"]
    else:
        pattern = re.compile(re.escape(path.stem) + r"[_-]\d+\.csv")
        found = [file for file in path.parent.iterdir() if pattern.fullmatch(file.name)]
    return sorted(found, key=lambda file: (len(file.name), file.name))


def read_stan_csv(paths: Sequence[Path], named: bool) -> xr.DataTree:
    """Chains of unequal length are cut to the shortest, and the result is marked partial.

    Files that the user `named` one by one may be of several runs. Those that we found may not.
    """
    first, *_ = tables = [_table(path) for path in paths]
    seeds = [table.settings.get("seed") for table in tables]
    # A run has one seed, or one for each chain.
    one_seed = len(set(seeds)) < len(seeds) or "unfunnel_format_version" in first.settings
    for one, other in itertools.combinations(tables, 2):
        sign = None if named else _sign_of_two_runs(one, other, one_seed)
        if sign := "different columns" if one.header != other.header else sign:
            raise InputError(
                f"{one.path} and {other.path} have {sign}, so they are not chains of one run. "
                "Name the files of a single run."
            )
    chains = [chain for table in tables for chain in table.chains]
    count = min(map(len, chains))
    values = np.stack([chain[:count] for chain in chains])
    cut = any(table.cut for table in tables) or any(len(chain) > count for chain in chains)
    attrs: dict[str, Any] = {
        "model": first.settings.get("model", first.path.stem),
        "first_index": 1,
        "partial": int(cut or first.settings.get("partial") == "1"),
    }
    if version := _count(first.settings, "unfunnel_format_version"):
        attrs |= {"format_version": version, "unfunnel_version": "unknown"}
    groups = {"posterior": _posterior(first, values), "sample_stats": _statistics(first, values)}
    if "log_lik" in groups["posterior"]:
        groups["log_likelihood"] = groups["posterior"][["log_lik"]]
    children = {
        name: xr.DataTree(group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items()}))
        for name, group in groups.items()
    }
    return xr.DataTree(xr.Dataset(attrs=attrs), children)


def _sign_of_two_runs(one: CsvFile, other: CsvFile, one_seed: bool) -> str | None:
    for key in (*_SHARED, "seed") if one_seed else _SHARED:
        if len(values := {str(table.settings.get(key)) for table in (one, other)}) > 1:
            return f"different settings (`{key}` is {' and '.join(sorted(values))})"
    # Chains started by hand from a loop all have the default id, but their names differ only in a number.
    ids = {table.settings.get("id", table.settings.get("chain_id")) for table in (one, other)}
    if len(ids) == 1 and len({_CHAIN_NUMBER.sub("", table.path.stem, count=1) for table in (one, other)}) > 1:
        return "unrelated names and no ids that tell them apart"
    return None


def _table(path: Path) -> CsvFile:
    settings, lines, warmup, ended = _split(path)
    header = [_dotted(cell) for cell in _cells(lines[0])] if lines else []
    if "lp__" not in header:
        raise InputError(
            f"{path} is not Stan CSV: its first line that is no comment must name the columns, "
            "`lp__` among them, with commas between."
        )
    if (method := settings.get("method", "sample")) not in ("sample", "sampling"):
        raise InputError(f"{path} holds the output of Stan's `{method}`, not draws from its sampler.")
    thin = _count(settings, "thin") or 1
    # `fixed_param`, which has no step size, makes no warm-up whatever its settings say.
    if warmup is None and settings.get("save_warmup", "").lower() in ("1", "true") and "stepsize__" in header:
        warmup = math.ceil((_count(settings, "num_warmup") or _count(settings, "warmup")) / thin)
    rows = lines[1 + (warmup or 0) :]
    promised = math.ceil(_count(settings, "num_samples") / thin)
    if cut := len(rows) < promised or (promised > 0 and not ended):
        rows = rows[:-1]  # it may end in the middle of a number
    if not rows:
        raise InputError(f"{path} has no draws after warm-up. Was the run stopped early?")
    values = np.stack([_numbers(path, header, row) for row in rows])
    labels = next((values[:, header.index(name)] for name in _CHAIN_COLUMNS if name in header), None)
    chains = [values] if labels is None else [values[labels == label] for label in np.unique(labels)]
    return CsvFile(path, settings, header, chains, cut)


def _split(path: Path) -> tuple[dict[str, str], list[Line], int | None, bool]:
    """The comments' settings, the other lines, the rows before warm-up's end, and if the last row ends."""
    settings: dict[str, str] = {}
    lines: list[Line] = []
    warmup, ended = None, True
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, start=1):
                line = text.strip()
                if setting := _SETTING.match(line):
                    settings.setdefault(setting[1], setting[2])
                elif _COMMENT.match(line):
                    if "Adaptation terminated" in line and warmup is None:
                        warmup = max(0, len(lines) - 1)
                elif line.strip(',"'):
                    lines.append((number, line))
                    ended = text.endswith("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return settings, lines, warmup, ended


def _count(settings: dict[str, str], name: str) -> int:
    return int(settings[name]) if settings.get(name, "").isdecimal() else 0


def _cells(line: Line) -> list[str]:
    return next(csv.reader([line[1]], skipinitialspace=True))


def _dotted(column: str) -> str:
    """`m.1.2`, for the `m[1,2]` of R and pandas."""
    return re.sub(r"\[([\d, ]+)\]", lambda index: "." + re.sub(r", ?", ".", index[1]), column.strip())


def _numbers(path: Path, header: list[str], line: Line) -> Floats:
    cells = _cells(line)
    if len(cells) != len(header):
        raise InputError(
            f"Line {line[0]} of {path} has {len(cells)} values for {len(header)} columns. "
            "The file is truncated or damaged: copy it again, or remove that line."
        )
    numbers = np.zeros(len(cells))
    for place, (column, cell) in enumerate(zip(header, cells, strict=True)):
        try:
            numbers[place] = math.nan if cell.strip() in ("", "NA") else float(cell)
        except ValueError:
            raise InputError(
                f"Line {line[0]} of {path} has {cell!r} for `{column}`, where a number such as 1.5 belongs."
            ) from None
    return numbers


def _posterior(table: CsvFile, values: Floats) -> xr.Dataset:
    entries: dict[str, list[tuple[tuple[int, ...], int]]] = {}
    for place, column in enumerate(table.header):
        # A column with no name numbers the rows, and R's own columns start with a dot.
        if column and not column.endswith("__") and not column.startswith("."):
            index = tuple(int(digits) - 1 for digits in _INDEX.findall(column))
            entries.setdefault(_INDEX.sub("", column), []).append((index, place))
    variables = {}
    for name, found in entries.items():
        if name in ("chain", "draw") or "/" in name:
            raise InputError(f"A variable cannot be named `{name}`. Rename that column of {table.path}.")
        indices, places = zip(*sorted(found), strict=True)
        shape = tuple(index + 1 for index in indices[-1])
        if math.prod(shape) != len(indices) or indices != tuple(np.ndindex(shape)):
            raise InputError(
                f"The columns of `{name}` in {table.path} do not make a whole array counted from 1: "
                "some are missing or repeated."
            )
        dims = ("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(len(shape))))
        variables[name] = (dims, values[:, :, list(places)].reshape(values.shape[:2] + shape))
    return xr.Dataset(variables)


def _statistics(table: CsvFile, values: Floats) -> xr.Dataset:
    found: dict[str, Any] = {
        name: values[:, :, table.header.index(column)].copy()
        for column, name in STATISTICS.items()
        if column in table.header and not np.isnan(values[:, :, table.header.index(column)]).all()
    }
    found |= {name: np.nan_to_num(found[name]).astype(np.int64) for name in _COUNTS if name in found}
    if "diverging" in found:
        found["diverging"] = found["diverging"] > 0
    deepest = _count(table.settings, "max_depth") or _count(table.settings, "max_treedepth")
    if deepest and "tree_depth" in found:
        found["reached_max_treedepth"] = found["tree_depth"] >= deepest
    return xr.Dataset({name: (("chain", "draw"), array) for name, array in found.items()})

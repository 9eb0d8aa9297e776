"""The summary table as text, for the terminal and the page alike."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.summary import STATISTICS, summary
from unfunnel.arrays import Integers
from unfunnel.estimators.convergence import screen
from unfunnel.store.columns import PosteriorColumns, statistic
from unfunnel.wording import counted, listed, printable

HEADINGS = ("mean", "sd", "5%", "50%", "95%", "MCSE", "bulk ESS", "tail ESS", "R-hat")
MOST_ROWS = 30
_WORST_ROWS = 5
_ABSENT = "-"


class Row(NamedTuple):
    name: str
    cells: tuple[str, ...]


class SummaryTable(NamedTuple):
    rows: list[Row]
    omitted: int

    @property
    def omission(self) -> str:
        return f"Not shown: {counted(self.omitted, 'more row')}. Those that mix worst are above."


def describe_run(fit: xr.DataTree) -> str:
    """Such as "4 chains of 1,000 draws, 9,312 gradients, seed 1"."""
    columns = PosteriorColumns(fit)
    facts = [f"{counted(columns.chains, 'chain')} of {counted(columns.draws, 'draw')}"]
    if "n_gradients" in fit.attrs and "unfunnel_version" in fit.attrs:
        facts += [counted(int(fit.attrs["n_gradients"]), "gradient"), f"seed {fit.attrs.get('seed')}"]
    if (diverging := statistic(fit, "diverging")) is not None:
        facts.append(counted(int(np.count_nonzero(diverging)), "divergence"))
    return ", ".join(facts)


def table_of(
    fit: xr.DataTree, var_names: Sequence[str] | None = None, most: float = MOST_ROWS
) -> SummaryTable:
    """A table too long for `most` rows keeps the worst few, and the first entries of every variable."""
    columns = PosteriorColumns(fit, var_names)
    if len(columns) <= most:
        names, figures = columns.names(), summary(fit, var_names)
    else:
        kept = _kept(columns, int(most))
        few = xr.Dataset({"kept": (("chain", "draw", "column"), columns.take(kept))})
        names = [columns.name(column) for column in kept]
        figures = summary(xr.DataTree(xr.Dataset(attrs=fit.attrs), {"posterior": xr.DataTree(few)}))
    numbers = zip(*(figures[name].values.tolist() for name in STATISTICS), strict=True)
    label = Phrases(fit).name
    rows = [Row(printable(label(name)), _cells(*row)) for name, row in zip(names, numbers, strict=True)]
    return SummaryTable(rows, len(columns) - len(rows))


def unread_variables(whole: xr.DataTree, readable: xr.DataTree) -> list[str]:
    return [str(name) for name in whole["posterior"].data_vars if name not in readable["posterior"].data_vars]


def unread_note(names: Sequence[str]) -> str:
    return f"Too large to read back unasked: {listed(names)}. `unfunnel summary --all` reads everything."


def worst_first(columns: PosteriorColumns) -> Integers:
    """The columns from the lowest rough ESS to the highest. Constants come last."""
    sizes = [screen(block).mixing.ess for block in columns.blocks()]
    return np.argsort(np.concatenate([np.empty(0), *sizes]), kind="stable")


def _kept(columns: PosteriorColumns, count: int) -> list[int]:
    ends = itertools.accumulate(columns.sizes)
    entries = (range(end - size, end)[:count] for end, size in zip(ends, columns.sizes, strict=True))
    in_turn = (each for turn in itertools.zip_longest(*entries) for each in turn if each is not None)
    wanted = dict.fromkeys([*worst_first(columns)[:_WORST_ROWS].tolist(), *in_turn])
    return sorted(itertools.islice(wanted, count))


def _cells(
    mean: float, sd: float, low: float, middle: float, high: float, mcse: float, *mixing: float
) -> tuple[str, ...]:
    """Values are rounded at the third digit of their spread, however far from zero they lie."""
    # A heavy tail inflates the sd, and a constant has no spread.
    spreads = [each for each in (sd, (high - low) / 3) if 0 < each < math.inf]
    unit = min(spreads, default=abs(middle) / 10)
    values = (_rounded(value, unit) for value in (mean, sd, low, middle, high))
    counts = (_plain(value, spec) for value, spec in zip(mixing, (",.0f", ",.0f", ".3f"), strict=True))
    return *values, _rounded(mcse, mcse * 10), *counts


def _rounded(value: float, unit: float) -> str:
    if not (math.isfinite(value) and 0 < unit < math.inf):
        return _plain(value, "g")
    decimals = 2 - math.floor(math.log10(unit))
    if -4 <= decimals <= 6 and abs(value) < 1e9:
        return f"{value:z.{max(0, decimals)}f}"
    digits = decimals + math.floor(math.log10(abs(value) or unit))
    return f"{value:.{min(max(digits, 1), 15)}e}"


def _plain(value: float, spec: str) -> str:
    return _ABSENT if math.isnan(value) else format(value, spec)

"""What the commands print, as text or as JSON, and how they end."""

import dataclasses
import json
import math
import sys
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any

import xarray as xr
from cyclopts import Parameter

from unfunnel.analysis.audience import Audience
from unfunnel.analysis.findings import Verdict
from unfunnel.analysis.summary import STATISTICS, summary
from unfunnel.marginal import Evidence
from unfunnel.report.table import (
    HEADINGS,
    MOST_ROWS,
    SummaryTable,
    describe_run,
    table_of,
    unread_note,
    unread_variables,
)
from unfunnel.store.columns import PosteriorColumns
from unfunnel.store.stan_writer import chain_file
from unfunnel.wording import printable


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_OK = 3
    INTERRUPTED = 130  # the shell's own figure for Ctrl-C


@Parameter(name="*", group="Output")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Style:
    json: Annotated[bool, Parameter(help="Print one JSON object in place of text.")] = False
    strict: Annotated[bool, Parameter(help="Exit with 3 when the verdict is not ok.")] = False

    def status(self, verdict: Verdict) -> Status:
        return Status.NOT_OK if self.strict and not verdict.ok else Status.DONE


PLAIN = Style()
COMMAND = Audience("command")


def show(
    fit: xr.DataTree,
    verdict: Verdict,
    style: Style,
    *,
    rows: float = MOST_ROWS,
    var_names: Sequence[str] | None = None,
    whole: xr.DataTree | None = None,
    output: Path | None = None,
    notes: bool = False,
) -> None:
    """Print the run, up to `rows` rows of its table, and the verdict. JSON has no table or all of it.

    `whole` is the result that `fit` was cut from, where variables on disk were too large to read back.
    With `notes`, an ok verdict is printed whole too.
    """
    unread = [] if whole is None else unread_variables(whole, fit)
    if style.json:
        document = {"run": _run(fit), "verdict": _verdict(verdict), "output": output and str(output)}
        listing = {"summary": _summary(fit, var_names), "unread": unread} if rows else {}
        print(json.dumps(document | listing, indent=2))
        return
    title = f"{fit.attrs['model']}: " if "model" in fit.attrs else ""
    parts = [printable(title + describe_run(fit))]
    if rows and (table := table_of(fit, var_names, rows)).rows:
        parts.append(_aligned(table))
    if rows and unread:
        parts.append(printable(unread_note(unread)))
    parts.append(verdict.details if notes else str(verdict))
    if output is not None:
        chains = f", as {chain_file(output, 0).name} and so on" if output.suffix.lower() == ".csv" else ""
        parts.append(printable(f"Saved {output}{chains}"))
    _write("\n\n".join(parts))


def show_evidence(evidence: Evidence, style: Style) -> None:
    if not style.json:
        return _write(str(evidence))
    figures = {"log_value": evidence.log_value, "error": evidence.error}
    document = {name: value if math.isfinite(value) else None for name, value in figures.items()}
    findings = [dataclasses.asdict(finding) for finding in evidence.findings]
    return print(
        json.dumps(
            document | {"ok": evidence.ok, "normalised": evidence.normalised, "findings": findings}, indent=2
        )
    )


def fail(message: str, status: Status, *, as_json: bool) -> Status:
    """Say what went wrong. Line breaks stay, since a compiler's message points at its line."""
    lines = map(printable, message.expandtabs().splitlines())
    print("unfunnel:", "\n".join(lines), file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    return status


def _write(text: str) -> None:
    """A terminal that cannot show a letter of a name gets its escape."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _aligned(table: SummaryTable) -> str:
    from rich.cells import cell_len

    rows = [("", *HEADINGS), *((row.name, *row.cells) for row in table.rows)]
    name_width, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name + " " * (name_width - cell_len(name)), *map(str.rjust, cells, widths)])
        for name, *cells in rows
    ]
    if table.omitted:
        lines.append(f"{table.omission}\n`unfunnel summary --all` lists every row of a saved result.")
    return "\n".join(lines)


def _run(fit: xr.DataTree) -> dict[str, Any]:
    columns = PosteriorColumns(fit)
    counts = {name: int(fit.attrs[name]) for name in ("seed", "n_gradients", "n_warmup") if _ours(fit, name)}
    return {
        "model": str(fit.attrs["model"]) if "model" in fit.attrs else None,
        "chains": columns.chains,
        "draws": columns.draws,
        "partial": bool(fit.attrs.get("partial")),
        **dict.fromkeys(("seed", "n_gradients", "n_warmup")) | counts,
    }


def _ours(fit: xr.DataTree, name: str) -> bool:
    return "unfunnel_version" in fit.attrs and name in fit.attrs


def _verdict(verdict: Verdict) -> dict[str, Any]:
    findings = [dataclasses.asdict(finding) for finding in verdict.findings]
    return {"ok": verdict.ok, "headline": verdict.headline, "findings": findings}


def _summary(fit: xr.DataTree, var_names: Sequence[str] | None) -> dict[str, dict[str, float | None]]:
    table = summary(fit, var_names)
    columns = (table[name].values.tolist() for name in ("parameter", *STATISTICS))
    return {
        name: {
            key: value if math.isfinite(value) else None for key, value in zip(STATISTICS, row, strict=True)
        }
        for name, *row in zip(*columns, strict=True)
    }

"""Progress bars: rich's in a terminal, HTML in a notebook, and elsewhere lines of text, if asked for."""

import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

#: With more chains than this, one bar shows their mean.
_MOST_BARS = 8
#: Seconds between redraws, and before bars that nobody asked for first appear.
_REDRAW_EVERY = 0.15
#: Lines stay on the page, so within a stage they come this many seconds apart.
_LINE_EVERY = 3.0


class _Bar(NamedTuple):
    label: str
    done: int
    total: int | None
    remark: str

    @property
    def tally(self) -> str:
        return f"{self.done:,}" if self.total is None else f"{self.done:,}/{self.total:,}"


class Progress:
    """It draws only when told to, on the calling thread. `labels` name the bars."""

    def __init__(self, wanted: bool | None, labels: Sequence[str]) -> None:
        self._labels, self._wanted = labels, wanted
        self._shown = (_in_notebook() or _in_terminal()) if wanted is None else wanted
        self._screen: _Terminal | _Notebook | _Lines | None = None
        self._next_draw = time.monotonic() + (0 if wanted else _REDRAW_EVERY)
        self.stage("Starting", 0, None)

    @classmethod
    def of_chains(cls, wanted: bool | None, chains: int) -> Self:
        each = chains <= _MOST_BARS
        return cls(wanted, [f"Chain {i}" for i in range(chains)] if each else [f"{chains:,} chains"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._screen or self._wanted:
            self._draw(())
        if self._screen:
            self._screen.close()

    def stage(self, remark: str, done: int, total: int | None) -> None:
        self.remark, self._done, self._total = remark, done, total

    def advance(self, count: int) -> None:
        self._done += count
        self.show(())

    def show(self, further: Sequence[int]) -> None:
        """Redraw, if it is time to, with each chain `further` along in the current round."""
        if self._shown and time.monotonic() >= self._next_draw:
            self._draw(further)
            self._next_draw = time.monotonic() + _REDRAW_EVERY

    def _draw(self, further: Sequence[int]) -> None:
        if len(further) != len(self._labels):
            further = [sum(further) // max(1, len(further))] * len(self._labels)
        self._screen = self._screen or (
            _Notebook() if _in_notebook() else _Terminal() if _in_terminal() else _Lines()
        )
        pairs = zip(self._labels, further, strict=True)
        self._screen.draw([_Bar(label, self._done + more, self._total, self.remark) for label, more in pairs])


def _in_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _in_notebook() -> bool:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    return hasattr(get_shell(), "kernel")


class _Terminal:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[tally]}", justify="right"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[remark]}"),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._bars.start()
        self._total: int | None = None

    def draw(self, bars: Sequence[_Bar]) -> None:
        if not self._bars.tasks or bars[0].total != self._total:
            self._total = bars[0].total
            for task in self._bars.task_ids:
                self._bars.remove_task(task)
            for bar in bars:
                self._bars.add_task(bar.label, total=bar.total, completed=bar.done, tally="", remark="")
        for task, bar in zip(self._bars.task_ids, bars, strict=True):
            self._bars.update(task, completed=bar.done, tally=bar.tally, remark=bar.remark)
        self._bars.refresh()

    def close(self) -> None:
        self._bars.stop()


class _Lines:
    """For a log, or for a program that passes our output on. It counts for the slowest chain."""

    def __init__(self) -> None:
        self._remark = self._line = self._printed = ""
        self._next_line = 0.0

    def draw(self, bars: Sequence[_Bar]) -> None:
        remark = bars[0].remark
        self._line = f"{remark}: {min(bars, key=lambda bar: bar.done).tally}"
        if any(bar.done for bar in bars) and (remark != self._remark or time.monotonic() >= self._next_line):
            self._remark, self._next_line = remark, time.monotonic() + _LINE_EVERY
            self.close()

    def close(self) -> None:
        if self._line != self._printed:
            self._printed = self._line
            print(self._line, file=sys.stderr, flush=True)


class _Notebook:
    """Plain HTML, since rich's live display needs ipywidgets there."""

    def __init__(self) -> None:
        self._handle: Any = None

    def draw(self, bars: Sequence[_Bar]) -> None:
        from IPython.display import display

        rows = ""
        for bar in bars:
            level = f' value="{bar.done}" max="{bar.total}"' if bar.total else ""
            cells = (bar.label, f"<progress{level}></progress>", bar.tally, bar.remark)
            rows += f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        content = {"text/html": f"<table>{rows}</table>", "text/plain": f"{bars[0].remark}: {bars[0].tally}"}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)

    def close(self) -> None:
        pass

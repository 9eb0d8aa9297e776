"""The files of a run folder, and the order of writing them by which a kill at any moment loses nothing."""

import dataclasses
import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from unfunnel.errors import InputError, import_extra
from unfunnel.models.contract import Model, Variable
from unfunnel.store.collector import Table
from unfunnel.store.folder.archives import UNFINISHED, load, reading, replacing, save
from unfunnel.store.folder.draws import DrawStore, check_draws, create_draws, open_draws
from unfunnel.store.folder.journal import Journal
from unfunnel.store.folder.schema import FOLDER_VERSION
from unfunnel.store.settings import Settings
from unfunnel.store.staging import sync
from unfunnel.store.state import Start, State
from unfunnel.store.tree import (
    GROUP_OF_ROLE,
    Notes,
    draw_groups,
    model_attrs,
    result_of,
    statistics_of,
    tree_of,
)
from unfunnel.wording import counted

_HEADER, _START, _CHECKPOINT = "run.json", "start.npz", "checkpoint.npz"
_DRAWS, _JOURNAL, _LOCK = "draws.zarr", "journal", "lock"
_LOST = "Restore it from a copy, or sample again into a new folder."
_REDO = "Delete it, and `resume` will make the same draws again."


def read_run(store: str | os.PathLike[str]) -> xr.DataTree:
    """The result in a run folder as of its last checkpoint. The run may still be going on."""
    folder = Folder(store)
    folder.read_header()
    if not (folder.path / _CHECKPOINT).exists():
        raise InputError(f"The run in {folder.path} has no draws yet: its warm-up has not finished.")
    state, ending = folder.read_checkpoint()
    check_draws(folder.path / _DRAWS, state.count)
    return folder.result(state, ending)


class Folder:
    """Within its `with` block this process alone may write, under a lock that dies with it."""

    settings: Settings
    _header: dict[str, Any]

    def __init__(self, store: str | os.PathLike[str], new: bool = False) -> None:
        if not isinstance(store, str | os.PathLike) or not os.fspath(store):
            raise InputError(f"`store` must be the path of a folder, not {store!r}.")
        import_extra("zarr", "zarr")
        self.path, self._new = Path(store).expanduser().absolute(), new
        self.journal = Journal(self.path / _JOURNAL)

    def __enter__(self) -> Self:
        filelock = import_extra("filelock", "zarr")
        self._lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            if self._new:
                self.path.mkdir(parents=True, exist_ok=True)
                sync([self.path.parent])
            # No lock file is left in a folder that is not ours.
            if not (self.path / _LOCK).exists():
                self._check_contents()
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from error
        try:
            self._check_contents()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    @property
    def has_run(self) -> bool:
        return (self.path / _HEADER).exists()

    def begin(self, model: Model, kept: Sequence[Variable], settings: Settings, start: Start) -> None:
        """The header comes last: until it is there, the folder holds no run."""
        self._header = {
            "fingerprint": model.fingerprint(),
            "attrs": model_attrs(model, kept),
            "variables": [variable.name for variable in kept],
        }
        self._coordinates = model.coordinate_names()
        save(self.path / _START, start=start, coordinates=np.array(self._coordinates))
        self._write_header(settings)

    def reopen(self, model: Model) -> tuple[Model, Start | State]:
        """The model as the run had it, and the run's latest state."""
        start = self.read_header()
        seeded = model.for_run(self.settings.seed)
        # In a folder of version 1, a model's own random numbers did not follow the run's seed.
        if seeded is not model and model.fingerprint() != self._header["fingerprint"]:
            model = seeded
        if model.fingerprint() != self._header["fingerprint"] or model.dim != len(self._coordinates):
            raise InputError(
                f"The run in {self.path} was made with another model or other data. Give the same ones, "
                "or sample again into a new folder."
            )
        return model, self.read_checkpoint()[0] if (self.path / _CHECKPOINT).exists() else start

    def change(self, settings: Settings, origin: Start | State) -> None:
        """Give the run a new goal."""
        if _goal(settings) != _goal(self.settings) and isinstance(origin, State):
            origin.looks.clear()
        self._write_header(settings)

    def attach(self, model: Model, kept: Sequence[Variable], state: State, at_once: int) -> None:
        """Get ready for draws. A checkpoint then stands in for warm-up's journal."""
        settings, path = self.settings, self.path / _DRAWS
        if not (self.path / _CHECKPOINT).exists():
            none = model.constrain(np.zeros((0, model.dim)), self._header["variables"], 0)
            values = {
                name: np.zeros((settings.chains, *rows.shape), rows.dtype) for name, rows in none.items()
            }
            stats = {
                name: np.zeros((settings.chains, 0), kind) for name, kind in statistics_of(state).items()
            }
            expected = max(settings.draws, 4000 if settings.until_ess else 100)
            create_draws(path, tree_of(draw_groups(model, kept, values, stats), {}), at_once, expected)
            self._save(state, None)
        self._draws = DrawStore(path, state.count)
        self._groups = {variable.name: GROUP_OF_ROLE[variable.role] for variable in kept}
        self.journal.discard()

    def write_draws(self, stats: Table, values: Table, end: int) -> None:
        for name, column in stats.until(end).items():
            self._draws.write("sample_stats", name, stats.first, column)
        for name, rows in values.until(end).items():
            self._draws.write(self._groups[name], name, values.first, rows)

    def checkpoint(self, state: State, ending: Notes | None) -> None:
        """The draws go first, so a checkpoint never counts any that are not there."""
        self._draws.publish(state.count)
        self._save(state, ending)

    def result(self, state: State, ending: Notes | None) -> xr.DataTree:
        if ending is None:
            ending = [
                ("partial", f"The run has not finished: it has {counted(state.count, 'draw')} a chain.")
            ]
        groups = open_draws(self.path / _DRAWS, state.count)
        # Zarr keeps no order among a group's arrays.
        for name, group in groups.items():
            order = statistics_of(state) if name == "sample_stats" else self._header["variables"]
            if name in ("posterior", "log_likelihood", "sample_stats") and group.data_vars:
                groups[name] = group[[key for key in order if key in group.data_vars]]
        groups = {"posterior": groups["posterior"]} | groups
        return result_of(groups, self._header["attrs"], self.settings, state, self._coordinates, ending)

    def read_header(self) -> Start:
        path = self.path / _HEADER
        if not self.has_run:
            raise self._no_run()
        with reading(path, _LOST):
            self._header = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := self._header["format_version"]) > FOLDER_VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, and this release of unfunnel reads up to "
                    f"{FOLDER_VERSION}. Upgrade unfunnel."
                )
            stored = self._header.pop("checksum", None)
            if stored != _checksum(self._header) and (stored, version) != (None, 1):
                raise ValueError("it fails its checksum")
            self.settings = Settings.from_json(json.dumps(self._header["settings"]))
            if missing := {"fingerprint", "attrs", "variables"} - set(self._header):
                raise KeyError(missing)
        start, coordinates = load(self.path / _START, _LOST, "start", "coordinates")
        self._coordinates = coordinates.tolist()
        if len(start.sites) != self.settings.chains:
            raise InputError(f"{path} and {_START} are from different runs. {_LOST}")
        return start

    def read_checkpoint(self) -> tuple[State, Notes | None]:
        path = self.path / _CHECKPOINT
        state, ending, run, goal = load(path, _REDO, "state", "ending", "run", "goal")
        if run != self._identity():
            raise InputError(f"{path} is from another run. {_REDO}")
        if goal != _goal(self.settings):
            return dataclasses.replace(state, looks=[]), None
        return state, ending

    def _save(self, state: State, ending: Notes | None) -> None:
        save(
            self.path / _CHECKPOINT,
            state=state,
            ending=ending,
            run=self._identity(),
            goal=_goal(self.settings),
        )

    def _identity(self) -> list[Any]:
        return [self._header["fingerprint"], self.settings.seed, self.settings.chains]

    def _write_header(self, settings: Settings) -> None:
        self.settings = settings
        self._header |= {"format_version": FOLDER_VERSION, "settings": json.loads(settings.to_json())}
        text = json.dumps(self._header | {"checksum": _checksum(self._header)}, indent=2)
        with replacing(self.path / _HEADER) as file:
            file.write(f"{text}\n".encode())

    def _check_contents(self) -> None:
        if not self._new:
            if not self.has_run:
                raise self._no_run()
        elif self.has_run:
            raise InputError(
                f"{self.path} already holds a run. Continue it with `resume`, or choose another folder."
            )
        elif any(
            file.name.removesuffix(UNFINISHED) not in (_LOCK, _START, _HEADER) for file in self.path.iterdir()
        ):
            raise InputError(f"{self.path} holds other files. `store` needs a new or empty folder.")

    def _no_run(self) -> InputError:
        return InputError(f"There is no run in {self.path}: it has no {_HEADER}. Begin one with `store`.")


def _checksum(header: dict[str, Any]) -> int:
    """Of the values alone, so that an editor or a checkout may change the spacing."""
    return zlib.crc32(json.dumps(header, sort_keys=True).encode())


def _goal(settings: Settings) -> list[Any]:
    return [settings.draws, settings.until_ess]

"""The outcomes of warm-up's rounds.

Warm-up is a fixed function of what its jobs return. So it resumes by running again from the start,
with each round's outcomes read from here, up to the first round that is missing.
"""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unfunnel.jit import package_digest
from unfunnel.maps.map import Map
from unfunnel.store.folder.archives import load, save, writing
from unfunnel.store.staging import sync


class Journal:
    """A round is filed under a digest of its jobs and our code, so no other release finds a wrong one."""

    def __init__(self, path: Path) -> None:
        self._path = self._file = path
        self._rounds = 0

    def recall(self, jobs: Sequence[Any]) -> tuple[list[Any], int]:
        """Move on to the next round. Returns what is known of its outcomes, and their cost in gradients."""
        digest = hashlib.sha256(package_digest().encode())
        _feed(digest, jobs)
        self._rounds += 1
        self._file = self._path / f"{self._rounds:04}-{digest.hexdigest()[:32]}.npz"
        if not self._file.exists():
            return [], 0
        outcomes, gradients = load(
            self._file, "Delete it, and `resume` will work it out again.", "outcomes", "gradients"
        )
        return outcomes, gradients

    def record(self, outcomes: list[Any], gradients: int) -> None:
        """File the current round, or the part of it that is done."""
        with writing(self._path):
            self._path.mkdir(exist_ok=True)
            sync([self._path.parent])
        save(self._file, outcomes=outcomes, gradients=gradients)

    def discard(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


def _feed(digest: Any, value: Any) -> None:
    if isinstance(value, Map):
        _feed(digest, list(value.stored().items()))
    elif isinstance(value, dict):
        _feed(digest, list(value.items()))
    elif isinstance(value, list | tuple):
        digest.update(f"{type(value).__name__}{len(value)}".encode())
        for item in value:
            _feed(digest, item)
    elif isinstance(value, np.ndarray):
        digest.update(f"{value.shape}".encode() + value.tobytes())
    else:
        digest.update(f"{value},".encode())

"""Keeps BLAS to one thread: its pools would fight the chains for cores, and their size changes the bits."""

import sys
import threading
from contextlib import ExitStack
from typing import Self

from threadpoolctl import ThreadpoolController


class _OneThread:
    """The limit is the whole process's, so it holds until the last of any concurrent runs has left."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limits = ExitStack()
        self._users = self._modules = 0

    def __enter__(self) -> Self:
        with self._lock:
            self._users += 1
            if not self.cover_new_pools() and self._users == 1:
                self._limits.enter_context(self._pools.limit(limits=1))
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.close()

    def cover_new_pools(self) -> bool:
        """Looking for the pools takes milliseconds, so look only after an import, which can bring one."""
        with self._lock:
            if self._modules == len(sys.modules):
                return False
            self._pools, self._modules = ThreadpoolController(), len(sys.modules)
            self._limits.enter_context(self._pools.limit(limits=1))
            return True


ONE_BLAS_THREAD = _OneThread()

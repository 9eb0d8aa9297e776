"""Whether a request fits in this machine's memory, or on the disk."""

import contextlib
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from unfunnel.errors import InputError
from unfunnel.models.contract import Variable
from unfunnel.store.tree import STATS

#: Vectors that a chain holds at the height of warm-up, roughly, and its bytes whatever its dimension.
_WORKING_VECTORS, _CHAIN_BYTES = 100, 20_000
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
#: Any machine has this much, so a small run does not look.
_SMALL = 2**27


def draw_bytes(kept: Sequence[Variable], chains: int, draws: int) -> int:
    return 8 * int(chains) * int(draws) * (len(STATS) + sum(math.prod(variable.shape) for variable in kept))


def fits_in_memory(needed: int) -> bool:
    return needed < _SMALL or needed < memory_bytes()


def check_memory(dim: int, chains: int, for_draws: int, can_store: bool) -> None:
    working = int(chains) * (8 * dim * _WORKING_VECTORS + _CHAIN_BYTES)
    if not fits_in_memory(working):
        remedy = "Run fewer `chains`."
    elif not fits_in_memory(working + for_draws):
        streaming = ", stream them to disk with `store`," if can_store else ""
        remedy = f"Take fewer `draws`{streaming} or keep fewer variables with `var_names`."
    else:
        return
    raise InputError(
        f"This run needs about {_in_gb(working + for_draws)} of memory, and this process may use "
        f"{_in_gb(memory_bytes())}. {remedy}"
    )


def check_disk(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The draws need {_in_gb(needed)} in {folder}, where {_in_gb(free)} is free. Free some space, "
            "choose another `store`, keep fewer variables with `var_names`, or take fewer `draws`."
        )


def memory_bytes() -> float:
    """The machine's memory, or a lower limit on its container or this process. Infinite if unknown."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with contextlib.suppress(ImportError, OSError):
        limits += _left_to_process()
    return min(limits)


def _left_to_process() -> list[int]:
    """What `ulimit -v` and `ulimit -d` leave. Python and its libraries take much of a small allowance."""
    import resource

    pages = Path("/proc/self/statm").read_text().split()
    used = {resource.RLIMIT_AS: pages[0], resource.RLIMIT_DATA: pages[5]}
    return [
        limit - int(count) * resource.getpagesize()
        for kind, count in used.items()
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]


def _in_gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"

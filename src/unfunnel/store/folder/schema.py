"""What the `.npz` files of a run folder hold, under names that are the format's and not Python's.

docs/formats.md gives the meaning of each. Renaming a class or a field changes only the right-hand side here.
"""

from typing import Any

from unfunnel.kernel.chain import Chain, Draws
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.orbit import Orbit
from unfunnel.store.collector import Digest
from unfunnel.store.state import Start, State
from unfunnel.warmup.modes.hopping import Mode
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.schedule import Tuning
from unfunnel.warmup.stages import Stage

FOLDER_VERSION = 3


class Record:
    """A class that only holds its fields. Each of `keys` is `key=field`, or one word if they are the same.

    A key that a file lacks gives the field's default, and one that is no longer listed is passed over.
    """

    def __init__(self, kind: type, keys: str) -> None:
        self.kind = kind
        self.fields = {each.partition("=")[0]: each.rpartition("=")[2] for each in keys.split()}

    def stored(self, value: Any) -> dict[str, Any]:
        return {key: getattr(value, field) for key, field in self.fields.items()}

    def read(self, stored: dict[str, Any]) -> Any:
        return self.kind(**{field: stored[key] for key, field in self.fields.items() if key in stored})


#: The only classes that reading a file can make.
RECORDS = {
    "start": Record(
        Start,
        "sites random_states earlier_map gradients earlier_divergence earlier_draws earlier_hyperparameters",
    ),
    "site": Record(Site, "position gradient log_density"),
    "state": Record(
        State, "tuning gradients summaries=digests count stride looks modes labels probed seconds"
    ),
    "tuning": Record(Tuning, "map trajectory=orbit chains transitions notes stages"),
    "stage": Record(Stage, "name transitions gradients divergence layers"),
    "trajectory": Record(Orbit, "integrator nuts_share max_depth nuts_step_limit duration n_steps jitter"),
    "integrator": Record(Integrator, "fitted tolerance max_halvings most_walls"),
    "chain": Record(Chain, "point random_state step_size transitions"),
    "mode": Record(Mode, "map trajectory=orbit step_size log_weight error copies"),
    "summary": Record(
        Digest,
        "positions gradients log_densities divergence_starts open_block moments refined rejections reason",
    ),
    "draws": Record(Draws, "records positions gradients divergence_starts"),
}

#: Versions 1 and 2 named records and keys as Python then did. These differ from today's by more than case.
_EARLIER_NAMES = {"orbit": "trajectory", "digest": "summary", "digests": "summaries", "level": "log_density"}


def migrated(outline: Any, parts: tuple[str, ...]) -> dict[str, Any]:
    """The outline of a file of version 1 or 2, which was a tuple of these parts, as version 3 has it."""
    return dict(zip(parts, _renamed(outline["tuple"]), strict=True))


def _renamed(outline: Any) -> Any:
    if isinstance(outline, list):
        return list(map(_renamed, outline))
    if not isinstance(outline, dict):
        return outline
    return {_EARLIER_NAMES.get(name.lower(), name.lower()): _renamed(item) for name, item in outline.items()}

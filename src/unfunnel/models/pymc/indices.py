"""A check of a PyMC model's indices with NumPy. Numba would read outside the array, and say nothing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pytensor
from pymc.distributions.custom import CustomDistRV
from pytensor.graph import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor import subtensor
from pytensor.tensor.shape import Shape, Shape_i

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.pymc.graphs import Graphs


class IndexCheck:
    def __init__(self, model: Any, graphs: Graphs) -> None:
        self._model, self._graphs = model, graphs
        variables = [*model.deterministics, *model.basic_RVs, *model.potentials]
        self._users = [(each.name, each) for each in variables]
        # The user wrote these densities too.
        for custom in (rv for rv in model.basic_RVs if isinstance(rv.owner.op, CustomDistRV)):
            self._users.append((custom.name, model.logp(custom, sum=False)[0]))
        indexed = _indexed([graph for _, graph in self._users])
        with naming_bad_indices():
            self._evaluate = self._function(indexed) if indexed else None
        #: Whether an index depends on a parameter, so that one check at the start is not enough.
        self.moves = any(_is_computed_from(model.free_RVs, each.owner.inputs[1:]) for each in indexed)

    def __call__(self, position: Floats) -> None:
        try:
            if self._evaluate:
                self._evaluate(position)
        except IndexError:
            # One at a time, and the innermost first, to find whose it is.
            for name, user in self._users:
                for variable in sorted(_indexed([user]), key=lambda each: len(_indexed([each]))):
                    array = variable.owner.inputs[0].name
                    with naming_bad_indices(f"`{name}`", f" into `{array}`" if array else ""):
                        self._function([variable])(position)
            raise

    def _function(self, variables: list[Any]) -> Any:
        graphs = self._graphs
        with pytensor.config.change_flags(mode="FAST_COMPILE"):  # which the inside of a scan follows
            return graphs.interpreted(graphs.of_position(self._model.replace_rvs_by_values(variables)))


@contextlib.contextmanager
def naming_bad_indices(user: str = "The model", array: str = "") -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        reason = str(error).partition("\n")[0]  # PyTensor adds pages on its graph
        raise InputError(f"{user} depends on a bad index{array}: {reason}. Python counts from 0.") from None


def _indexed(outputs: list[Any]) -> list[Any]:
    """All that these outputs take from an array, or put in one."""
    return [variable for variable in ancestors(outputs) if variable.owner and _is_indexing(variable.owner)]


def _is_computed_from(parameters: list[Any], inputs: list[Any]) -> bool:
    indices = [each for each in inputs if not str(getattr(each, "dtype", "")).startswith("float")]
    shapes = [
        each for each in ancestors(indices) if each.owner and isinstance(each.owner.op, Shape | Shape_i)
    ]
    return not set(parameters).isdisjoint(ancestors(indices, blockers=shapes))


def _is_indexing(node: Any) -> bool:
    if isinstance(node.op, Scan):
        return bool(_indexed(node.op.inner_outputs))
    is_subtensor = type(node.op).__module__.endswith((subtensor.__name__, "xtensor.indexing"))
    return is_subtensor and not isinstance(getattr(node.inputs[0].owner, "op", None), Shape)

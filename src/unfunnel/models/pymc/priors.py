"""A PyMC model's prior: its density, and which of its factors may not have a mass of 1."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from pymc import Flat, HalfFlat
from pymc.distributions.transforms import _default_transform
from pytensor.graph import ancestors

from unfunnel.arrays import Floats
from unfunnel.models.contract import Evaluator, PriorDensity, PriorMass
from unfunnel.models.evaluators import CallbackEvaluator
from unfunnel.models.parts import mass_by_variable
from unfunnel.models.pymc.density import call_from_python
from unfunnel.models.pymc.program import Data, GraphProgram

#: The distributions whose density PyMC gives only up to a constant, or takes from the user.
_UNNORMALISED = ("CAR", "ICAR", "CustomDist", "LKJ", "_LKJ")


def prior_in(program: GraphProgram, data: Data) -> PriorDensity:
    return PriorDensity(
        _density_of(program, data, program.shapes), _read_by(program, program.model.potentials)
    )


def prior_mass_in(program: GraphProgram, data: Data, position: Floats) -> PriorMass:
    parents = {rv.name: _read_by(program, rv.owner.inputs) for rv in program.free}
    doubted = [rv.name for rv in program.free if _is_doubted(rv, program.model.rvs_to_transforms[rv])]
    unclear = _read_by(program, program.model.potentials)
    flat = [
        rv.name for rv in program.free if isinstance(rv.owner.op, Flat | HalfFlat) and rv.name not in unclear
    ]
    density_of = functools.partial(_density_of, program, data)
    return mass_by_variable(program.shapes, parents, doubted, flat, unclear, position, density_of)


def _density_of(program: GraphProgram, data: Data, names: Collection[str]) -> Evaluator:
    with program.bound(data):
        gradient = program.graphs.density(program.model.logp([rv for rv in program.free if rv.name in names]))
        return CallbackEvaluator(
            functools.partial(call_from_python, gradient.function, gradient.arguments()), program.dim
        )


def _read_by(program: GraphProgram, outputs: Sequence[Any]) -> list[str]:
    found = set(ancestors(outputs, blockers=program.model.basic_RVs))
    return [rv.name for rv in program.free if rv in found]


def _is_doubted(rv: Any, transform: Any) -> bool:
    """A user's transform, such as `ordered`, cuts the support down and leaves the density as it was."""
    usual = _default_transform(rv.owner.op, rv)
    is_cut = transform is not None and transform.name != getattr(usual, "name", None)
    return is_cut or type(rv.owner.op).__name__.startswith(_UNNORMALISED)

"""A fit's draws for a model of another size. The entries that the fit lacks are drawn from the prior, given
the rest, which is their posterior if no data bear on them."""

import warnings
from collections.abc import Collection, Mapping

import numpy as np

from unfunnel.analysis.conditionals import ConditionalLaw, Unbounded
from unfunnel.analysis.findings import SamplingWarning
from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.models.labels import entry_name
from unfunnel.wording import joined

Values = dict[str, Floats]

#: The most numbers that the rows in hand may take.
_BLOCK_VALUES = 2**22


def completed(model: Model, held: Values, places: Mapping[str, Integers], seed: int) -> Values:
    """Every entry of each parameter. `held` has the fit's, in a row a draw, and `places` is as
    `matching_entries` gives it."""
    grown = [name for name, where in places.items() if (where < 0).any()]
    guess = model.constrain(np.zeros((1, model.dim)), grown, 0) if grown else {}
    values = {name: _filled(held[name], where, guess.get(name)) for name, where in places.items()}
    if not grown:
        return values
    if (prior := model.prior()) is None:
        raise InputError(
            f"The fit lacks entries of `{grown[0]}`, and this model does not show its prior. To draw them, "
            "write the model in Stan, PyMC or NumPyro."
        )
    if unclear := [f"`{name}`" for name in grown if name in prior.unclear]:
        warnings.warn(
            f"A term of the model on {joined(unclear)} cannot be told to be prior or likelihood. New entries "
            "follow it only if it is Stan code that reads no data. Write priors as named distributions.",
            stacklevel=3,
        )
    first = {name: each[:1] for name, each in values.items()}
    position = _positions(model, first, grown)[0]
    owners = {
        int(each): name for name in grown for each in _new_coordinates(model, first, position, name, places)
    }
    free = np.array(sorted(owners))
    conditional = ConditionalLaw(prior.evaluator, free, position, np.random.default_rng(seed))
    count = len(values[grown[0]])
    for rows in np.array_split(np.arange(count), min(count, -(-count * conditional.width // _BLOCK_VALUES))):
        try:
            positions = conditional.draw(
                _positions(model, {name: each[rows] for name, each in values.items()}, grown)
            )
        except Unbounded as error:
            name = owners[free[error.place]]
            entry = entry_name(name, np.argwhere(places[name] < 0)[0], model.first_index)
            raise InputError(
                f"`{name}` has new entries, such as `{entry}`, with no proper prior to draw them from. "
                "Give them one, or sample the larger model."
            ) from None
        for name, drawn in model.constrain(positions, grown, 0).items():
            values[name][rows] = np.where(places[name] < 0, drawn, values[name][rows])
    if not conditional.has_mixed:
        message = f"The new entries of {joined([f'`{name}`' for name in grown])} did not settle"
        warnings.warn(
            f"{message}, and may be too narrow. Write their prior non-centred.", SamplingWarning, stacklevel=3
        )
    return values


def _filled(held: Floats, places: Integers, guess: Floats | None) -> Floats:
    """A new entry copies a known one along an axis that has grown, which keeps most constraints."""
    if guess is not None and places.max() < 0:
        return np.repeat(guess, len(held), axis=0)
    places = places.copy()
    for along in (np.moveaxis(places, axis, 0) for axis in range(places.ndim)):
        if len(known := np.flatnonzero((along >= 0).any(axis=tuple(range(1, along.ndim))))):
            along[:] = along[known[np.maximum(np.searchsorted(known, np.arange(len(along)), "right") - 1, 0)]]
    return held[:, places]


def _positions(model: Model, values: Values, grown: Collection[str]) -> Floats:
    try:
        if np.isfinite(positions := model.positions_of(values)).all():
            return positions
    except InputError:
        pass
    raise _tied(grown)


def _new_coordinates(
    model: Model, values: Values, position: Floats, name: str, places: Mapping[str, Integers]
) -> Integers:
    """Those that move when only the parameter's new entries do. `values` are those at `position`."""
    is_own = np.array([each.partition("[")[0] == name for each in model.coordinate_names()])
    is_new, shift = places[name] < 0, np.random.default_rng(0).uniform(0.2, 0.4, model.dim)
    elsewhere = model.constrain((position + is_own * shift)[None], [name], 0)[name]
    moved = _positions(model, values | {name: np.where(is_new, elsewhere, values[name])}, [name])[0]
    is_free = is_own & (moved != position)
    after = model.constrain((position + is_free * shift)[None], [name], 0)[name]
    if not is_free.any() or not np.allclose(after[0][~is_new], values[name][0][~is_new], rtol=1e-6, atol=0):
        raise _tied([name])
    return np.flatnonzero(is_free)


def _tied(names: Collection[str]) -> InputError:
    return InputError(
        f"The fit lacks entries of {joined([f'`{name}`' for name in names])}, and a constraint ties those to "
        "the others, as in a simplex, an ordered vector or a sum to zero. Sample the larger model."
    )

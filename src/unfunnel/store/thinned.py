"""A thinned sample of unconstrained draws with their gradients, from our results or another sampler's."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError
from unfunnel.maps.map import Map, read_map
from unfunnel.models.contract import Model
from unfunnel.models.given import AnyModel, as_model
from unfunnel.store.columns import PosteriorColumns, as_tree, group, posterior_of, statistic
from unfunnel.store.versions import THINNED
from unfunnel.wording import variable_of

#: With fewer draws than this, an average is too far from normal to be judged by its standard error.
LEAST_ROWS = 100
_MOST_DRAWS = 2000
_FEWEST_DRAWS = 200
_MOST_VALUES = 2**21
_MOST_DIVERGENCES = 50


@dataclass(frozen=True)
class ThinnedSample:
    """Positions and gradients have shape `(chain, draw, dim)`, and `divergence_starts` `(rows, dim)`."""

    names: list[str]
    positions: Floats
    gradients: Floats
    divergence_starts: Floats
    map: Map | None

    def whitened(self) -> tuple[Floats, Floats]:
        """The positions and gradients after the map, or as they are if there is none."""
        return (self.positions, self.gradients) if self.map is None else self.through(self.map)

    def through(self, map: Map) -> tuple[Floats, Floats]:
        positions, gradients, _ = map.whiten(rows_of(self.positions), rows_of(self.gradients))
        return positions.reshape(self.positions.shape), gradients.reshape(self.positions.shape)


def rows_of(draws: Floats) -> Floats:
    """The draws of all chains together."""
    return draws.reshape(draws.shape[0] * draws.shape[1], draws.shape[2])


def spreads(rows: Floats) -> Floats:
    """Each coordinate's standard deviation, or 1 where the rows do not show it."""
    sds = rows.std(axis=0) if len(rows) else np.ones(rows.shape[1])
    return np.where(sds > 1e-13 * np.abs(rows).max(axis=0, initial=0), sds, 1.0)


def model_of(fit: xr.DataTree, model: AnyModel) -> Model:
    """The model as the run that made `fit` had it, if that run was ours."""
    model = as_model(model)
    is_ours = "unfunnel_version" in fit.attrs and "seed" in fit.attrs
    return model.for_run(int(fit.attrs["seed"])) if is_ours else model


def thinned_sample(fit: xr.DataTree, model: Model | None = None) -> ThinnedSample | None:
    """The sample that a result keeps. Failing that, one made with the model; failing that, None."""
    posterior = posterior_of(fit := as_tree(fit))
    if model is not None:
        model = model_of(fit, model)
    stored = group(fit, "unconstrained")
    if stored is None or not {"position", "gradient"} <= set(stored.variables):
        return None if model is None else _recomputed(fit, model)
    # Draws that the user has cut from the result are cut from its sample too.
    if THINNED in stored.dims and not (held := np.isin(stored["draw"], posterior["draw"])).all():
        stored = stored.isel({THINNED: held})
    sample = _stored(stored, group(fit, "map"))
    if model is not None:
        _refuse_another_model(sample, model)
    return sample


def _stored(stored: xr.Dataset, map_arrays: xr.Dataset | None) -> ThinnedSample:
    names = list(map(str, stored.variables["coordinate"].values.tolist()))
    positions, gradients = (
        np.asarray(stored.variables[name].values, float) for name in ("position", "gradient")
    )
    starts = stored.variables.get("divergence_start")
    learned = None if map_arrays is None else read_map(map_arrays.variables)
    if positions.shape[2:] != (len(names),) or (learned and learned.dim != len(names)):
        raise InputError(
            "The result's `unconstrained` and `map` groups do not belong together. Sample again."
        )
    return ThinnedSample(
        names, positions, gradients, np.empty((0, len(names))) if starts is None else starts.values, learned
    )


def _refuse_another_model(sample: ThinnedSample, model: Model) -> None:
    if model.dim != len(sample.names):
        raise _misfit(
            f"they have {len(sample.names)} unconstrained coordinates and the model has {model.dim}"
        )
    for ours, theirs in zip(sample.names, model.coordinate_names(), strict=True):
        if variable_of(ours) != variable_of(theirs):
            raise _misfit(f"they have `{ours}` where the model has `{theirs}`")
    positions, gradients = rows_of(sample.positions), rows_of(sample.gradients)
    if len(positions):
        evaluator, some = model.evaluator(), slice(None, None, math.ceil(len(positions) / 9))
        found = np.array([evaluator(position)[1] for position in positions[some]])
        # A median and a wide margin allow for draws that were made in single precision.
        errors = np.median(np.abs(found - gradients[some]), axis=0)
        if (wrong := np.flatnonzero(~(errors <= 0.01 * np.abs(gradients[some]).mean(axis=0)))).size:
            raise _misfit(
                f"the model's gradient in `{sample.names[wrong[0]]}` is not the one saved with them"
            )


def _recomputed(fit: xr.DataTree, model: Model) -> ThinnedSample:
    values = _parameter_values(fit, model)
    chains, draws = (posterior_of(fit).sizes[dim] for dim in ("chain", "draw"))
    wanted = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _MOST_VALUES // max(1, model.dim)))
    # An odd stride sees both signs of a chain that alternates.
    kept = np.arange(0, draws, chains * draws // wanted | 1)
    places = np.stack(np.meshgrid(np.arange(chains), kept, indexing="ij"), axis=-1).reshape(-1, 2)
    positions = _unconstrained(model, values, places)
    gradients, evaluator = np.empty_like(positions), model.evaluator()
    for row, (chain, draw) in enumerate(places):
        log_density, gradients[row] = evaluator(positions[row])
        if log_density == -math.inf:
            raise _misfit(f"the model has no density at draw {draw} of chain {chain}")
    diverging = statistic(fit, "diverging")
    divergent = np.argwhere(np.zeros((0, 0)) if diverging is None else diverging)
    starts = _unconstrained(model, values, divergent[:: len(divergent) // _MOST_DIVERGENCES + 1])
    shape = chains, len(kept), model.dim
    return ThinnedSample(
        model.coordinate_names(), positions.reshape(shape), gradients.reshape(shape), starts, None
    )


def _parameter_values(fit: xr.DataTree, model: Model) -> dict[str, xr.Variable]:
    held, values = PosteriorColumns(fit).variables, {}
    for name, shape, _, role in model.variables:
        if role == "parameter" and 0 not in shape:
            if name not in held:
                raise _misfit(f"they lack the parameter `{name}`")
            if held[name].shape[2:] != shape:
                raise _misfit(f"their `{name}` has shape {held[name].shape[2:]} and the model's has {shape}")
            values[name] = held[name]
    return values


def _unconstrained(model: Model, values: dict[str, xr.Variable], places: Integers) -> Floats:
    """The position at each `(chain, draw)` of `places`."""
    positions = np.zeros((len(places), model.dim))
    for chain in np.unique(places[:, 0]):
        rows = np.flatnonzero(places[:, 0] == chain)
        loaded = {name: variable[chain, places[rows, 1]].values for name, variable in values.items()}
        for index, row in enumerate(rows):
            try:
                positions[row] = model.unconstrain(
                    {name: v[index] for name, v in loaded.items()}, positions[row]
                )
            except InputError as error:
                raise _misfit(f"draw {places[row, 1]} of chain {chain} was refused ({error})") from error
    return positions


def _misfit(reason: str) -> InputError:
    return InputError(f"The draws do not fit the model: {reason}. Give the model and data that made them.")

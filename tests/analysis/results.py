"""Results made by hand, so that each finding is tested on draws whose truth is known."""

import json

import numpy as np
import xarray as xr
from scipy.signal import lfilter


def autoregressive(rng, correlation, shape):
    """Stationary standard normal series along the second axis."""
    shocks = rng.normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks, axis=1)


def result(variables, stats=None, **attrs):
    def dataset(arrays):
        return xr.Dataset(
            {
                name: (("chain", "draw", *(f"{name}_{i}" for i in range(values.ndim - 2))), values)
                for name, values in arrays.items()
            }
        )

    encoded = {name: json.dumps(v) if isinstance(v, list | dict) else v for name, v in attrs.items()}
    groups = {"/": xr.Dataset(attrs=encoded), "posterior": dataset(variables)}
    return xr.DataTree.from_dict(groups | ({"sample_stats": dataset(stats)} if stats else {}))


def foreign_result(model, positions, stats=None):
    """What another sampler would hand over, had it drawn these rows, dealt into four chains."""
    values = model.constrain(positions, [variable.name for variable in model.variables], seed=0)
    return result({name: v.reshape(4, -1, *v.shape[1:]) for name, v in values.items()}, stats)


def finding(verdict, kind):
    found = [each for each in verdict.findings if each.kind == kind]
    assert len(found) == 1, verdict
    return found[0]


def kinds(verdict):
    return {each.kind for each in verdict.findings} - {"no_model"}

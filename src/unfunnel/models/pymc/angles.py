"""PyMC's circular variables, as points in a plane."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.transforms import circular
from pymc.logprob.transforms import Transform

from unfunnel.models import circles


class InAPlane(Transform):
    name = circular.name

    def forward(self, value: Any, *inputs: Any) -> Any:
        return circles.point_at(pt.as_tensor(value), pt, pt.erfinv)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return circles.angle_of(value, pt)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return circles.log_weight(value, pt)


def put_angles_in_planes(model: Any) -> None:
    """Change our own copy of a model."""
    for rv in model.free_RVs:
        if isinstance(model.rvs_to_transforms[rv], type(circular)):
            del model.values_to_rvs[model.rvs_to_values[rv]]
            model.create_value_var(rv, default_transform=None, transform=InAPlane())

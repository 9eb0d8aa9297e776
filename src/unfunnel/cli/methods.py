"""The flags that pin a classical sampler."""

import dataclasses
from typing import Annotated, Literal

from cyclopts import Parameter

from unfunnel.errors import InputError
from unfunnel.warmup.methods import HMC, NUTS, Metric


@Parameter(name="*", group="Classical samplers")
@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodFlags:
    method: Annotated[Literal["nuts", "hmc"] | None, Parameter(help="Pin a textbook sampler.")] = None
    step_size: Annotated[float | None, Parameter(help="A step size, which is then never tuned.")] = None
    metric: Annotated[Metric | None, Parameter(help="By default diagonal for NUTS and unit for HMC.")] = None
    target_acceptance: Annotated[float | None, Parameter(help="What the step size is tuned for.")] = None
    max_depth: Annotated[int | None, Parameter(help="NUTS: the most doublings of a trajectory.")] = None
    n_steps: Annotated[int | None, Parameter(help="HMC: leapfrog steps for each draw.")] = None
    jitter: Annotated[float | None, Parameter(help="HMC: the share by which the step varies.")] = None

    def chosen(self) -> NUTS | HMC | None:
        """The method. A flag that it would ignore is refused."""
        given = {name: value for name, value in dataclasses.asdict(self).items() if value is not None}
        given.pop("method", None)
        for name in given:
            takers = [kind.__name__.lower() for kind in (NUTS, HMC) if name in kind.__dataclass_fields__]
            if self.method not in takers:
                raise InputError(f"--{name.replace('_', '-')} needs --method {' or '.join(takers)}.")
        if self.method == "hmc":
            if self.n_steps is None:
                raise InputError("--method hmc needs --n-steps.")
            return HMC(given.pop("step_size", None), **given)
        return NUTS(**given) if self.method else None


ADAPTIVE = MethodFlags()

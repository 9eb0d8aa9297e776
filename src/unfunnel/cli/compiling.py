"""The command that fills the cache of compiled code."""

import tempfile

import numpy as np

from unfunnel.analysis.generating import generate
from unfunnel.analysis.summary import summary
from unfunnel.errors import RunError
from unfunnel.jit import cache_folder
from unfunnel.kernel.system import N_SIGNALS
from unfunnel.maps.layer import KINDS
from unfunnel.models import bounds
from unfunnel.models.stan.design import whole_density
from unfunnel.models.stan.load import from_stan
from unfunnel.run.compiling import compile_kinds, compiling_ahead
from unfunnel.sampling import sample_and_judge
from unfunnel.store.settings import Request
from unfunnel.structure.colouring import coloured
from unfunnel.warmup.probes import Evaluate

# Wide and narrow rows of output are written by different code.
_PROGRAM = """
data { int groups; }
parameters { real<lower=0> scale; vector[groups] effect; }
transformed parameters { real narrow = 2 * scale; }
model { scale ~ normal(0, 1); effect ~ normal(0, scale); }
generated quantities { vector[1000] wide = rep_vector(scale, 1000); }
"""


def compile() -> None:
    """Compile the sampler now, so that no later run waits for it. For images and CI.

    The code is kept in `UNFUNNEL_CACHE_DIR`, or else in the user's cache folder, and serves every model.
    """
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise RunError(
            f"Cannot write to {folder}: {error.strerror}. Set UNFUNNEL_CACHE_DIR to a writable folder."
        ) from error
    model = from_stan(code=_PROGRAM, data={"groups": 4})
    with compiling_ahead(None):
        for names in ["narrow"], None:
            request = Request(draws=100, seed=1, until_ess=1, var_names=names, progress=False)
            fit, _ = sample_and_judge(model, request)
        summary(fit)
        generate(model.with_data({"groups": 5}), fit, seed=1)
        coloured(np.arange(2), np.arange(2), 2)
        whole_density()
        evaluator = model.evaluator()
        Evaluate(np.zeros((1, model.dim))).run(evaluator.density, np.zeros(N_SIGNALS, np.int64))
        bounds.shim()
        compile_kinds(KINDS)
    print(f"The sampler is compiled, and kept in {folder}.")

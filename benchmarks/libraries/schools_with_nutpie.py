"""What `unfunnel sample` does, with nutpie and ArviZ. Arguments: PROGRAM DATA OUTPUT.

It repeats `samplers.load_for_nutpie`, whose module would charge it for every other sampler's imports.
"""

import json
import sys
from pathlib import Path

import arviz
import nutpie
import stanli
from nutpie.compile_stan import CompiledStanModel

if __name__ == "__main__":
    program, data, output = map(Path, sys.argv[1:])
    bridge = stanli.bridgestan_model(program, data=data)
    library = nutpie._lib.StanLibrary(bridge.lib_path)
    model = CompiledStanModel(code="", library=library, dims={}, _coords={}, model=None, data=None)
    fit = nutpie.sample(model.with_data(**json.loads(bridge.data)), chains=4, seed=1, progress_bar=False)
    print(arviz.summary(fit))
    fit.to_netcdf(output)

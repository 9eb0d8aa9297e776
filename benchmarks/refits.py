"""Ten-fold cross-validation with `with_data` and `tuning`: a refit's compilations and its warm-up."""

import importlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import stanli
from scipy.special import expit

import unfunnel as uf
from benchmarks import scoring
from benchmarks.output import command_line, figure, machine, note, print_table, save
from unfunnel.models.contract import Model

FOLDS, ROWS, GROUPS, PREDICTORS = 10, 200, 20, 5
#: Each model's likelihood, and whether its groups have intercepts of their own.
MODELS = {"linear": (False, False), "logistic": (True, False)}
MODELS |= {"varying_intercepts": (False, True), "varying_log_odds": (True, True)}


class Row(NamedTuple):
    """A cost is all gradients for each effective draw. The cold one is of the same fold without `tuning`."""

    library: str
    model: str
    fold: int
    compilations: int
    warm_up: int
    cost: float
    cold_cost: float
    ok: bool
    cold_ok: bool


def simulate(binary: bool, grouped: bool) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (ROWS, PREDICTORS)) + rng.normal(size=(ROWS, 1))
    group = rng.integers(GROUPS, size=ROWS)
    mean = x @ rng.normal(0, 0.5, PREDICTORS) + grouped * rng.normal(0, 0.7, GROUPS)[group]
    return {"x": x, "group": group, "y": rng.binomial(1, expit(mean)) if binary else rng.normal(mean)}


def in_stan(binary: bool, grouped: bool, data: dict[str, Any]) -> Model:
    mean = "x * slopes + " + ("level[group]" if grouped else "mu")
    code = f"""
    data {{ int N; matrix[N, {PREDICTORS}] x; array[N] int group; array[N] {"int" if binary else "real"} y; }}
    parameters {{
      real mu; vector[{PREDICTORS}] slopes;
      {f"real<lower=0> tau; vector[{GROUPS}] level;" * grouped} {"real<lower=0> noise;" * (not binary)}
    }}
    model {{
      mu ~ normal(0, 5); slopes ~ normal(0, 2);
      {"tau ~ normal(0, 1); level ~ normal(mu, tau);" * grouped}
      {f"y ~ bernoulli_logit({mean});" if binary else f"noise ~ normal(0, 2); y ~ normal({mean}, noise);"}
    }}"""
    return uf.from_stan(code=code, data=data)


def in_pymc(binary: bool, grouped: bool, data: dict[str, Any]) -> Model:
    import pymc as pm

    with pm.Model():
        x, group, y = (pm.Data(name, data[name]) for name in ("x", "group", "y"))
        level = pm.Normal("mu", 0, 5)
        if grouped:
            level = pm.Normal("level", level, pm.HalfNormal("tau", 1), shape=GROUPS)[group]
        mean = x @ pm.Normal("slopes", 0, 2, shape=PREDICTORS) + level
        if binary:
            pm.Bernoulli("seen", logit_p=mean, observed=y, shape=mean.shape)
        else:
            pm.Normal("seen", mean, pm.HalfNormal("noise", 2), observed=y, shape=mean.shape)
        return uf.from_pymc()


LIBRARIES = {"stan": in_stan, "pymc": in_pymc}


def training_sets(library: str, name: str) -> Iterator[dict[str, Any]]:
    data = simulate(*MODELS[name])
    for held_out in np.array_split(np.arange(ROWS), FOLDS):
        kept = {key: np.delete(value, held_out, axis=0) for key, value in data.items()}
        yield kept | {"N": len(kept["y"]), "group": kept["group"] + 1} if library == "stan" else kept


def compiler(library: str) -> Any:
    """A context whose `call_count` counts the programs or graphs that are compiled, or read from a cache."""
    owner, name = stanli, "stan_to_mir"
    if library == "pymc":
        owner, name = importlib.import_module("pytensor.link.numba.linker").NumbaLinker, "fgraph_convert"
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def warm_up_gradients(fit: Any) -> int:
    return int(fit.attrs["n_gradients"]) - int(fit["sample_stats"]["n_steps"].sum())


def cost_of(fit: Any) -> float:
    variables = {name: value.values for name, value in fit["posterior"].data_vars.items()}
    return int(fit.attrs["n_gradients"]) / scoring.least_ess(variables)


def cross_validate(library: str, name: str, seed: int, folds: int = FOLDS) -> Iterator[Row]:
    model = first = None
    for fold, data in zip(range(folds), training_sets(library, name), strict=False):
        with compiler(library) as calls:
            model = model.with_data(data) if model else LIBRARIES[library](*MODELS[name], data)
            fit = uf.sample(model, seed=seed + fold, tuning=first, progress=False)
        cold = uf.sample(model, seed=seed + fold, progress=False) if fold else fit
        first = first if fold else fit
        costs = calls.call_count, warm_up_gradients(fit), cost_of(fit), cost_of(cold)
        verdicts = uf.diagnose(fit).ok, uf.diagnose(cold).ok
        yield Row(library, name, fold, *costs, *verdicts)


def cells(first: Row, *refits: Row) -> list[Any]:
    shares = [row.warm_up / first.warm_up for row in refits]
    costs = [row.cost for row in refits], [row.cold_cost for row in refits]
    return [
        f"{first.library} `{first.model}`",
        figure(first.warm_up),
        f"{np.median(shares):.0%} ({max(shares):.0%})",
        sum(row.compilations for row in refits),
        *(f"{figure(np.median(each))} ({figure(max(each))})" for each in costs),
        f"{sum(row.ok for row in refits)} ({sum(row.cold_ok for row in refits)})",
    ]


def main() -> None:
    parser = command_line("refits", __doc__)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES), help="to run")
    parser.add_argument("--seed", type=int, default=1, help="of the first fold")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", uf.SamplingWarning)
    runs = []
    for library in arguments.libraries:
        for name in MODELS:
            runs.append(list(cross_validate(library, name, arguments.seed)))
            note(f"{library} {name}: {[row.warm_up for row in runs[-1]]}")
    save(arguments, (row._asdict() for rows in runs for row in rows))
    header = ["Warm-up", "A refit's", "Compilations", "Cost", "Cost without", "Ok (without)"]
    print_table(
        "Nine refits with `tuning` from the first fold's fit",
        ["Model", *header],
        [cells(*rows) for rows in runs],
        "Warm-up is in gradients, starts included, and a cost is all gradients for each effective draw. "
        f"Figures are the median of the refits, and the largest.\n\n{machine()}",
    )


if __name__ == "__main__":
    main()

"""What R can ask for. Each method's arguments and result are those of a request and its reply."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.analysis import generating
from unfunnel.analysis.audience import Audience, Phrases
from unfunnel.analysis.findings import Finding, Verdict
from unfunnel.analysis.verdict import verdict_for
from unfunnel.arrays import Floats
from unfunnel.cli.r import functions
from unfunnel.cli.r.tables import Shapes, group_of, read_learned, table_of, variables_in, write_learned
from unfunnel.errors import InputError, RunError
from unfunnel.marginal import weigh
from unfunnel.models.contract import Model
from unfunnel.models.stan.data import read_data
from unfunnel.models.stan.load import from_stan
from unfunnel.models.stan.source import read_text
from unfunnel.run.starting import read_earlier
from unfunnel.sampling import sample_and_judge
from unfunnel.store.columns import PosteriorColumns, statistic
from unfunnel.store.settings import Request
from unfunnel.store.stan_writer import STATISTICS
from unfunnel.store.tree import tree_of

Reply = dict[str, Any]

_TRIES = 100  # for a start within a radius, as Stan has it
#: Findings that say only that there were too few draws, which more chains can mend.
_OF_PRECISION = ("rhat", "low_ess")


class Session:
    """`load` sets the model that later requests are about. `folder` is the present request's."""

    model: Model
    folder: Path

    def load(
        self, file: str, code: str | None, data: list[Any], seed: int | None, dims: Any, coords: Any
    ) -> Reply:
        """A saved fit gives the `code` that `file` had. Later members of `data` replace earlier entries."""
        values = {name: value for part in data for name, value in read_data(part).items()}
        if code is None:
            model, code = from_stan(file, values), read_text(Path(file), "Stan file")
        else:
            includes = Path(file).parent
            with contextlib.chdir(includes if includes.is_dir() else self.folder):
                model = from_stan(code=code, data=values, dims=dims, coords=coords)
        self.model = model if seed is None else model.for_run(seed)
        return {
            "code": code,
            "dim": self.model.dim,
            "shapes": self._shapes("parameter", "derived", "log_likelihood"),
            "parameters": list(self._shapes("parameter")),
        }

    def sample(
        self,
        keywords: dict[str, Any],
        kept: list[str],
        sent: list[str],
        learned: str | None,
        audience: dict[str, Any],
    ) -> Reply:
        """The verdict covers the variables `kept`, and those `sent` come back."""
        if isinstance(radius := keywords["init"], int | float):
            request = Request(**keywords)
            keywords["init"] = list(self._starts_within(radius, request.chains, request.seed))
        pointwise = [name for name in kept if name in self._shapes("log_likelihood")]
        var_names = [name for name in kept if name not in pointwise]
        request = Request(var_names=var_names, log_likelihood=bool(pointwise), **keywords)
        if learned is not None:
            request = self._tuned(request, read_learned(learned))
        fit, verdict = sample_and_judge(self.model, request, _audience(**audience))
        chains, draws = PosteriorColumns(fit).chains, PosteriorColumns(fit).draws
        if not draws:
            raise RunError(dict(json.loads(fit.attrs["notes"]))["partial"])
        if self.model.dim:
            write_learned(fit, self.folder / "learned")
        values, statistics = _values_in(fit), {key: statistic(fit, name) for key, name in STATISTICS.items()}
        warming = sum(stage["gradients"] for stage in json.loads(fit.attrs["stages"]))
        return {
            "chains": [table_of((values[name][chain] for name in sent), draws) for chain in range(chains)],
            "means": table_of((values[name].mean(axis=1) for name in kept), chains),
            "statistics": {key: each.T for key, each in statistics.items() if each is not None},
            "run": {name: fit.attrs[name] for name in ("seed", "n_warmup", "n_gradients", "sampling_time")}
            | {"n_warmup_gradients": warming},
            "verdict": _described(verdict),
        }

    def verdict(
        self,
        chains: list[Floats],
        statistics: dict[str, Floats],
        is_ours: bool,
        earlier: list[dict[str, Any]],
        audience: dict[str, Any],
    ) -> Reply:
        """Of draws that are not those of one run, with the `earlier` problems of the runs that made them.

        The audience names the columns as entries of `x`. With no chains, the earlier problems are all.
        """
        findings = [Finding(each["kind"], tuple(each["parameters"]), each["message"]) for each in earlier]
        if chains:
            stats = {STATISTICS[key]: (("chain", "draw"), each.T) for key, each in statistics.items()}
            groups = {
                "posterior": group_of(chains, {"x": chains[0].shape[1:]}),
                "sample_stats": xr.Dataset(stats),
            }
            settings = {"method": {"name": "adaptive"}} if is_ours else {}
            fit = tree_of(groups, {"first_index": 1, "settings": json.dumps(settings)})
            fresh = [
                each for each in verdict_for(_audience(**audience), fit).findings if each.kind != "no_model"
            ]
            judged = {*_OF_PRECISION, *(each.kind for each in fresh if not each.ok)}
            findings = [each for each in findings if each.kind not in judged] + fresh
        return _described(Verdict(tuple(findings), for_notes="unfunnel::verdict(fit)"))

    def evidence(
        self, chains: list[Floats], learned: str | None, seeds: list[int], audience: dict[str, Any]
    ) -> Reply:
        """With no draws of the parameters, the thinned sample within `learned` serves."""
        fit = tree_of({}, {}) if learned is None else read_learned(learned)
        if chains:
            groups = {
                name: node.to_dataset() for name, node in fit.children.items() if name != "sample_stats"
            }
            groups["posterior"] = group_of(chains, self._shapes("parameter"))
            fit = tree_of(groups, {str(name): value for name, value in fit.attrs.items()})
        found, say = [weigh(self.model, fit, seed) for seed in seeds], Phrases(fit, _audience(**audience))
        # R has the verdict on the draws already.
        problems = [each for one in found for each in one.findings if not each.ok and each.kind != "draws"]
        return {
            "log_values": np.array([each.log_value for each in found]),
            "errors": np.array([each.error for each in found]),
            "problems": list(dict.fromkeys(say.note(each.message) for each in problems)),
        }

    def unconstrain(self, table: Floats) -> Reply:
        return {"positions": self.model.positions_of(variables_in(table, self._shapes("parameter")))}

    def constrain(self, positions: Floats, names: list[str], seed: int) -> Reply:
        values = self.model.constrain(np.ascontiguousarray(positions), names, seed)
        return {"chains": [table_of((values[name] for name in names), len(positions))]}

    def density(self, positions: Floats, with_gradients: bool) -> Reply:
        log_densities, gradients = zip(*map(self.model.evaluator(), positions), strict=True)
        return {"log_densities": np.array(log_densities), "gradients": np.array(gradients * with_gradients)}

    def generate(self, chains: list[Floats], shapes: Shapes, seed: int) -> Reply:
        """`shapes` are those of the parameters in the draws, which may be smaller than the model's."""
        fit = generating.generate(self.model, tree_of({"posterior": group_of(chains, shapes)}, {}), seed=seed)
        values = _values_in(fit)
        return {
            "chains": [
                table_of((each[index] for each in values.values()), len(chain))
                for index, chain in enumerate(chains)
            ],
            "shapes": {name: each.shape[2:] for name, each in values.items()},
        }

    def signatures(self, code: str) -> Reply:
        return {"functions": {name: each._asdict() for name, each in functions.signatures(code).items()}}

    def call(self, code: str, name: str, arguments: list[Floats], seed: int) -> Reply:
        return {"values": functions.called(code, name, arguments, seed)}

    def _shapes(self, *roles: str) -> Shapes:
        return {
            each.name: each.shape for each in self.model.variables if each.role in roles and all(each.shape)
        }

    def _tuned(self, request: Request, earlier: xr.DataTree) -> Request:
        """R offers an earlier fit unasked, so one that cannot serve is no error."""
        try:
            read_earlier(earlier, self.model, 1)
        except InputError:
            print("The earlier fit does not suit this model, so warm-up begins afresh.", file=sys.stderr)
            return request
        return request._replace(tuning=earlier)

    def _starts_within(self, radius: float, chains: int, seed: int | None) -> Iterator[dict[str, Floats]]:
        """Stan's `init` as a number: uniform within that distance of 0 on the unconstrained scale."""
        rng, evaluate = np.random.default_rng(seed), self.model.evaluator()
        for _ in range(chains):
            for _ in range(_TRIES):
                position = rng.uniform(-radius, radius, self.model.dim)
                if np.isfinite(evaluate(position)[0]):
                    break
            values = self.model.constrain(position[None], self._shapes("parameter"), 0)
            yield {name: rows[0] for name, rows in values.items()}


def _audience(language: Any, entries: list[str], names: list[str]) -> Audience:
    return Audience("r", language, dict(zip(entries, names, strict=True)))


def _values_in(fit: xr.DataTree) -> dict[str, Floats]:
    groups = (fit[name] for name in ("posterior", "log_likelihood") if name in fit.children)
    return {str(name): each.values for found in groups for name, each in found.data_vars.items() if each.size}


def _described(verdict: Verdict) -> Reply:
    findings = [dataclasses.asdict(each) for each in verdict.findings]
    return {"ok": verdict.ok, "text": verdict.details, "brief": str(verdict), "findings": findings}

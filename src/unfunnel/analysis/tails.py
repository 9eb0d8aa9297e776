"""Tails so heavy that a mean's standard error means nothing."""

from collections.abc import Iterator

import numpy as np

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.estimators.pareto import pareto_k
from unfunnel.store.thinned import rows_of

#: From 0.25 a square has no variance, so a standard deviation has no standard error.
HEAVY_K = 0.3
#: About the screen's tail weight for an exponential, whose k is 0.
_SUSPECT_WEIGHT = 0.15
_MOST_FITTED = 24
_LEAST_DRAWS = 200


def heavy_tail_findings(facts: Facts) -> Iterator[Finding]:
    columns = facts.columns
    # brms adds the log of the prior to every model, and nobody reports its mean.
    weight = np.where(columns.belong_to(["lprior"]), np.nan, facts.screen.tail_weight)
    suspects = np.argsort(-weight)[: min(_MOST_FITTED, np.count_nonzero(weight > _SUSPECT_WEIGHT))]
    if not suspects.size or columns.chains * columns.draws < _LEAST_DRAWS:
        return
    shapes = {column: pareto_k(rows_of(columns.take([column]))[:, 0]) for column in sorted(suspects)}
    if heavy := [column for column, shape in shapes.items() if shape > HEAVY_K]:
        names, worst = tuple(map(columns.name, heavy)), max(heavy, key=shapes.__getitem__)
        others = (
            ", among others," if np.count_nonzero(weight > weight[heavy].min() / 2) > _MOST_FITTED else ""
        )
        yield Finding(
            "heavy_tail",
            names,
            f"The tails of {facts.say.listed(names)}{others} are heavy. Pareto k is {shapes[worst]:.2f} for "
            f"`{facts.say.name(columns.name(worst))}`, and {2 * shapes[worst]:.2f} for its square. Past 0.5, "
            "even independent draws estimate a mean badly, and its standard error is unreliable. "
            "Report quantiles, not means and standard deviations.",
            ok=True,
        )

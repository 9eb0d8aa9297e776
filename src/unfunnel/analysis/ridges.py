"""Parameters that the posterior pins down only in combination."""

from collections.abc import Collection, Iterator

import numpy as np

from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.findings import Finding
from unfunnel.arrays import Floats
from unfunnel.store.thinned import ThinnedSample, rows_of

#: A ridge leaves a coordinate less than this share of its variance, once the others are known.
UNEXPLAINED = 0.015
_ROWS_PER_CANDIDATE = 4
_MOST_CANDIDATES = 30
_MOST_RIDGES = 3
_SCREEN_ROWS = 64
_IF_PLAIN = "If they matter one by one, centre the predictors, drop a redundant term or give a firmer prior."
_IF_PENALISED = "That is usual with a spline or a group effect. Read the effect that they make up together."


def ridge_findings(say: Phrases, sample: ThinnedSample, penalised: Collection[str]) -> Iterator[Finding]:
    """`penalised` names the coordinates whose scale the model learns, and those scales."""
    positions, gradients = rows_of(sample.positions), rows_of(sample.gradients)
    room = min(_MOST_CANDIDATES, len(positions) // _ROWS_PER_CANDIDATE)
    if room < 4:
        return
    # For a normal, this product is one over the share of variance that the other coordinates leave.
    inflation = some_draws(sample.positions).var(axis=(0, 1)) * some_draws(sample.gradients).var(axis=(0, 1))
    candidates = np.argsort(-inflation)[: min(room, np.count_nonzero(inflation > 0.25 / UNEXPLAINED))]
    if len(candidates) < 2:
        return
    offsets = positions[:, candidates] - positions[:, candidates].mean(axis=0)
    sds = offsets.std(axis=0)
    standardised, slopes = offsets / sds, gradients[:, candidates] * sds
    # With rows of equal length, a few far draws cannot feign a correlation.
    directions = standardised / np.linalg.norm(standardised, axis=1, keepdims=True)
    moments = directions.T @ directions
    if not np.isfinite(moments).all():
        return
    explained: set[int] = set()
    ridges = 0
    shares = 1 / (
        np.linalg.inv(moments + 1e-12 * np.diag(moments.diagonal())).diagonal() * moments.diagonal()
    )
    for target in np.flatnonzero(shares < UNEXPLAINED).tolist():
        if target in explained or ridges == _MOST_RIDGES or not (members := _explain(moments, target)):
            continue
        weights = np.linalg.eigh(moments[np.ix_(members, members)])[1][:, 0]
        across = standardised[:, members] @ weights
        # Stein's identity makes this 1 when the density, and not slow mixing, confines the draws.
        if 0.4 < -np.mean(across * (slopes[:, members] @ weights)) < 2.5:
            explained.update(members)
            ridges += 1
            order = np.argsort(candidates[members])
            names = tuple(sample.names[i] for i in candidates[members][order])
            advice = _IF_PLAIN if set(names).isdisjoint(penalised) else _IF_PENALISED
            yield _finding(
                say, names, (weights / sds[members])[order], np.abs(weights).max() / across.std(), advice
            )


def some_draws(draws: Floats) -> Floats:
    """Enough of each of a few chains to tell the size of a variance."""
    draws = draws[: _SCREEN_ROWS // 2]
    return draws[:, :: max(1, draws.shape[0] * draws.shape[1] // _SCREEN_ROWS - 1) | 1]


def _explain(moments: Floats, target: int) -> list[int]:
    """`target` and the few others that all but determine it, chosen greedily; empty if there are none."""
    residual, members = moments.copy(), [target]
    while residual[target, target] > UNEXPLAINED * moments[target, target]:
        usable = residual.diagonal() > 1e-12 * moments.diagonal()
        usable[members] = False
        if not usable.any():
            return []
        best = int(np.where(usable, residual[target] ** 2 / residual.diagonal(), -1).argmax())
        residual -= np.outer(residual[best], residual[best]) / residual[best, best]
        members.append(best)
    return members


def _finding(
    say: Phrases, names: tuple[str, ...], coefficients: Floats, narrowing: float, advice: str
) -> Finding:
    ratios = coefficients / coefficients[0]
    units = np.abs(np.abs(ratios) - 1) < 0.05
    terms = [
        ("- " if ratio < 0 else "+ ") + (name if unit else f"{float(f'{abs(ratio):.3g}'):g} * {name}")
        for name, ratio, unit in zip(map(say.name, names), ratios, units, strict=True)
    ]
    formula = " ".join(terms if len(terms) <= 5 else [*terms[:4], "+ ..."])[2:]
    word = "the combination"
    if units.all() and ((ratios > 0).all() or len(names) == 2):
        word = "their sum," if ratios[1] > 0 else "their difference,"
    return Finding(
        "unidentified",
        names,
        f"{say.listed(names)} are identified only through {word} `{formula}` on the unconstrained scale, "
        f"which is known {narrowing:,.0f} times more closely than they are. {advice}",
        ok=True,
    )

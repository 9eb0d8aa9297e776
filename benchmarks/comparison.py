"""From a suite's runs to medians, ratios to the best peer, and tables."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.folders import PEERS, Posterior
from benchmarks.output import figure, print_table, times
from benchmarks.runs import Row, median_cost, passes

TITLES = {
    "unfunnel": "unfunnel",
    "stan": "Stan",
    "nutpie_diag": "nutpie",
    "nutpie_low_rank": "nutpie low-rank",
    "walnutpie": "walnutpie",
}


def ceiling(listed_cost: float | None, gradient_seconds: float, cores: int) -> float:
    """The effective draws a second of a sampler that has this cost and spends no time but on gradients."""
    return cores / (listed_cost * gradient_seconds) if listed_cost and gradient_seconds else math.inf


class Entry(NamedTuple):
    """One sampler's medians on one posterior. A peer's capped run counts at its bound; its crashes don't."""

    rows: list[Row]
    cost: float
    rate: float
    capped: bool

    @classmethod
    def of(cls, runs: Sequence[tuple[Row, float]]) -> "Entry":
        rows = [row for row, _ in runs]
        if rows[0].sampler not in PEERS:
            return cls(rows, median_cost(rows), statistics.median(row.rate for row in rows), False)
        rates = [
            bound if row.status == "capped" else row.rate for row, bound in runs if row.status != "crashed"
        ]
        cost = median_cost([row for row in rows if row.status == "done"])
        return cls(rows, cost, statistics.median(rates or [0]), any(row.status == "capped" for row in rows))

    def cell(self, text: str) -> str:
        """The figure, marked where a run failed the check, or what happened where there is no figure."""
        if text == "–":
            return "wrong" if self.rows[-1].status == "done" else self.rows[-1].status
        return text + ("†" if any(row.passed is False for row in self.rows) else "")


class Gains(NamedTuple):
    """How many times better unfunnel is than the best peer. It is 0 where unfunnel scored nothing."""

    rate: float | None
    rate_at_worst: float | None
    cost: float | None
    listed_cost: float | None


class Comparison(NamedTuple):
    posterior: Posterior
    entries: dict[str, Entry]

    @classmethod
    def of(cls, posterior: Posterior, runs: Sequence[tuple[Row, float]]) -> "Comparison":
        here = {
            sampler: [
                (row, bound)
                for row, bound in runs
                if (row.posterior, row.sampler) == (posterior.name, sampler)
            ]
            for sampler in TITLES
        }
        return cls(posterior, {sampler: Entry.of(each) for sampler, each in here.items() if each})

    def gains(self) -> Gains:
        if "unfunnel" not in self.entries:
            return Gains(None, None, None, None)
        ours = self.entries["unfunnel"]
        peers = [entry for sampler, entry in self.entries.items() if sampler in PEERS and entry.rate]
        return Gains(
            min((ours.rate / peer.rate for peer in peers if math.isfinite(peer.cost)), default=None),
            min((ours.rate / peer.rate for peer in peers), default=None),
            min((peer.cost / ours.cost for peer in peers if math.isfinite(peer.cost)), default=None),
            min((cost / ours.cost for cost in self.posterior.baselines.values()), default=None),
        )


def mean_and_least(gains: Sequence[float | None]) -> str:
    """A posterior on which unfunnel scored nothing is counted beside the mean, which it would make zero."""
    scored = [gain for gain in gains if gain]
    text = f"{times(statistics.geometric_mean(scored))} ({times(min(scored))})" if scored else "–"
    return text + (f", **but {gains.count(0)} scored nothing**" if 0 in gains else "")


def _group_lines(comparisons: Sequence[Comparison]) -> Iterator[list[str]]:
    for group in dict.fromkeys(each.posterior.group for each in comparisons):
        members = [each for each in comparisons if each.posterior.group == group]
        ours = [
            row for each in members if "unfunnel" in each.entries for row in each.entries["unfunnel"].rows
        ]
        columns = zip(*(each.gains() for each in members), strict=True)
        yield [f"`{group}`", str(len(members)), passes(ours), *map(mean_and_least, columns)]


def print_comparison(comparisons: Sequence[Comparison]) -> None:
    samplers = [sampler for sampler in TITLES if any(sampler in each.entries for each in comparisons)]
    titles = [TITLES[sampler] for sampler in samplers]
    rates, costs = [], []
    for each in comparisons:
        gains, entries = each.gains(), [each.entries.get(sampler) for sampler in samplers]
        name = f"`{each.posterior.name}`"
        right = passes(each.entries["unfunnel"].rows if "unfunnel" in each.entries else [])
        rate_cells = (
            entry.cell("≤ " * entry.capped + figure(entry.rate or None)) if entry else "–"
            for entry in entries
        )
        rates.append([name, right, *rate_cells, times(gains.rate), times(gains.rate_at_worst)])
        cost_cells = (entry.cell(figure(entry.cost)) if entry else "–" for entry in entries)
        costs.append([name, *cost_cells, times(gains.cost), times(gains.listed_cost)])

    print_table(
        "Gain on the best peer: geometric mean (least)",
        ["Group", "Posteriors", "Runs right", "Speed", "Speed at worst", "Gradients", "Gradients, listed"],
        _group_lines(comparisons),
        "Speed and gradients are against the best peer that finished. *At worst* credits each capped peer "
        "with its bound. *Listed* is against the best figure in the suite's `baselines.csv`.",
    )
    print_table(
        "Effective draws a second",
        ["Posterior", "Runs right", *titles, "Gain", "At worst"],
        rates,
        "Medians over seeds. † A run failed the check, which is not held against a peer. ≤ The run was "
        "capped. Its bound is the lesser of two rates: finishing at the cap with every draw independent, and "
        "spending its listed gradients per effective draw with no other cost.",
    )
    print_table("Gradients per effective draw", ["Posterior", *titles, "Gain", "Gain, listed"], costs)

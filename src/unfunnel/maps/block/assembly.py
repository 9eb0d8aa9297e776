"""Put a centring and a stand-in together: `H = Bᵀ P B + D`, in an order that factorises cheaply."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unfunnel.arrays import Integers
from unfunnel.maps.block.cholesky import elimination_order
from unfunnel.maps.block.plan import CONSTRAINT, MEAN, TERM, Plan, terms_of
from unfunnel.structure.centring import Centring
from unfunnel.structure.polynomials import node_of
from unfunnel.structure.quadratic import Surrogate
from unfunnel.structure.tape import ONE, Tape


def centring_plan(centring: Centring) -> Plan:
    """The block that only centres."""
    children = centring.children
    return _ordered(
        centring, centring.tape, children, terms_of(children, children, ONE, np.ones(len(children)))
    )


def plan_of(centring: Centring, surrogate: Surrogate) -> Plan:
    tape = centring.tape.copy()
    terms = np.concatenate([*_prior_terms(centring, tape), *_surrogate_terms(surrogate, tape)])
    return _ordered(centring, tape, np.unique(surrogate.rows), terms)


def _prior_terms(centring: Centring, tape: Tape) -> Iterator[NDArray[np.void]]:
    rows = {child: [(child, int(centring.diagonal[child]))] for child in centring.children.tolist()}
    for row, column, node in centring.links.tolist():
        rows[row].append((column, node))
    precision, constraint = centring.prior.precision.tocoo(), centring.prior.constraint
    entries = zip(precision.row.tolist(), precision.col.tolist(), precision.data.tolist(), strict=True)
    terms = [
        (row, column, tape.product(left, right), value)
        for first, second, value in entries
        for row, left in rows[first]
        for column, right in rows[second]
        if row >= column
    ]
    yield np.array(terms, TERM)
    bound = np.flatnonzero(constraint).tolist()
    yield np.array(
        [(row, CONSTRAINT, node, constraint[each]) for each in bound for row, node in rows[each]], TERM
    )


def _surrogate_terms(surrogate: Surrogate, tape: Tape) -> Iterator[NDArray[np.void]]:
    products, rows, columns, curvatures, slopes, centre = surrogate
    once = np.where(rows == columns, 0.5, 1.0)
    for product, curvature, slope in zip(products, curvatures, slopes, strict=True):
        node, half = (
            node_of(product, tape),
            sparse.coo_array((curvature * once, (rows, columns)), centre.shape * 2),
        )
        yield terms_of(rows, columns, node, curvature)
        yield terms_of(np.arange(len(centre)), MEAN, node, slope + half @ centre + half.T @ centre)


def _ordered(centring: Centring, tape: Tape, latents: Integers, terms: NDArray[np.void]) -> Plan:
    """Count along the latent coordinates, in their order of elimination, in place of the model's."""
    inside, places = terms["column"] >= 0, np.zeros(len(centring.diagonal), int)
    places[latents] = np.arange(len(latents))
    latents = latents[
        elimination_order(places[terms["row"][inside]], places[terms["column"][inside]], len(latents))
    ]
    places[latents] = np.arange(len(latents))
    rows, columns = (
        places[terms["row"]],
        np.where(inside, places[np.maximum(terms["column"], 0)], terms["column"]),
    )
    terms["row"], terms["column"] = np.maximum(rows, columns), np.minimum(rows, columns)
    links = centring.links.copy()
    links["row"], links["column"] = places[links["row"]], places[links["column"]]
    return Plan(latents, *tape.arrays(), centring.diagonal[latents], links, terms)

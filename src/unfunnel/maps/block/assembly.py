"""Put a structure's centring and stand-in together, as the terms of `H = Bᵀ P B + D` and of its sides."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import lobpcg

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.plan import CONSTRAINT, MEAN, BlockPlan, Couplings, Rotation, terms_of
from unfunnel.structure.centring import Centring
from unfunnel.structure.polynomials import node_of
from unfunnel.structure.quadratic import Quadratic, loaded
from unfunnel.structure.reading import Structure
from unfunnel.structure.sparsity import symmetric
from unfunnel.structure.tape import Tape

# The precision must stay positive under this share of its prior, which is scales of twice their typical size.
_WEAKEST_PRIOR = 0.25
# These find the least eigenvalue of a matrix with a unit diagonal to about a hundredth.
_ITERATIONS = 30


class Precision(NamedTuple):
    """A plan with the latent coordinates still in the model's order, and what a frozen factor needs:
    the nodes' typical `values`, the node of the likelihood, and the centre of `w`."""

    plan: BlockPlan
    values: Floats
    main: int
    centre: Floats

    def matrix(self, terms: NDArray[np.void]) -> sparse.csr_array:
        """What these terms add to `H` at the typical values."""
        terms = terms[terms["column"] >= 0]
        values = terms["coefficient"] * self.values[terms["node"]]
        return symmetric(terms["row"], terms["column"], values, len(self.centre))

    def families(self, with_coefficients: bool = False) -> Integers:
        """A label for each latent coordinate, shared by those whose prior has the same nodes. 0 is for
        none."""
        terms = self.plan.terms
        own = terms[(terms["row"] == terms["column"]) & (terms["node"] != self.main)]
        marks = np.sqrt(own["node"] + np.pi) * (
            own["coefficient"].astype(np.float16) if with_coefficients else 1
        )
        totals = np.bincount(own["row"], np.abs(marks), len(self.centre)).astype(np.float32)
        return np.unique(np.append(totals, 0), return_inverse=True)[1][:-1]


def concave(structure: Structure) -> Precision:
    """The precision, with the least loading of the likelihood's diagonal that keeps it positive.

    A product of latent coordinates is not concave. Any more loading would pin the directions that the data
    leave free, such as an intercept against the mean of its groups.
    """
    precision = assemble(structure)
    terms, size = precision.plan.terms, len(precision.centre)
    whole, data = precision.matrix(terms), precision.matrix(terms[terms["node"] == precision.main])
    if structure.is_normal or size < 2:
        return precision
    sizes = np.abs(data.diagonal()) + np.abs((whole - data).diagonal())
    scales = sparse.diags_array(np.nan_to_num(sizes**-0.5, posinf=0.0))
    weak = scales @ (data + _WEAKEST_PRIOR * (whole - data)) @ scales
    if not np.isfinite(weak.data).all():
        return precision
    with warnings.catch_warnings(action="ignore"):  # that it has not converged
        (least,), _ = lobpcg(weak, np.cos(np.arange(size) ** 2)[:, None], largest=False, maxiter=_ITERATIONS)
    if least >= 0:
        return precision
    quadratic, loads = structure.quadratic, np.zeros(len(structure.typical))
    loads[quadratic.latents] = -least * sizes / precision.values[precision.main]
    return assemble(structure._replace(quadratic=loaded(quadratic, loads)))


def assemble(structure: Structure) -> Precision:
    centring, quadratic = structure.centring, structure.quadratic
    tape, latents = centring.tape.copy(), quadratic.latents
    terms = np.concatenate([*_prior_terms(centring, tape), *_quadratic_terms(quadratic, tape)])
    plan = BlockPlan(
        np.arange(len(centring.diagonal)),
        *tape.arrays(),
        centring.diagonal,
        centring.links,
        terms,
        Couplings.none(len(latents)),
        Rotation(),
    )
    main = node_of(quadratic.products[quadratic.main], tape)
    return Precision(
        reordered(plan, latents), tape.values_at(structure.typical), main, quadratic.centre[latents]
    )


def reordered(plan: BlockPlan, order: Integers) -> BlockPlan:
    """With rows and columns counted along this order of the latent coordinates. Couplings are left alone."""
    places, terms, links = np.arange(len(plan.latents)), plan.terms.copy(), plan.links.copy()
    places[order] = np.arange(len(order))
    rows, columns = places[terms["row"]], np.append(places, [CONSTRAINT, MEAN])[terms["column"]]
    terms["row"], terms["column"] = np.maximum(rows, columns), np.minimum(rows, columns)
    links["row"], links["column"] = places[links["row"]], places[links["column"]]
    return plan._replace(latents=plan.latents[order], diagonal=plan.diagonal[order], links=links, terms=terms)


def _prior_terms(centring: Centring, tape: Tape) -> Iterator[NDArray[np.void]]:
    children, links, dim = centring.children, centring.links, len(centring.diagonal)
    ends = np.append(children, links["row"]), np.append(children, links["column"])
    # One more than each entry's node, so that none is taken for a zero.
    nodes = sparse.csr_array((np.append(centring.diagonal[children], links["node"]) + 1, ends), (dim, dim))
    precision = sparse.coo_array(centring.prior.precision)
    left = sparse.coo_array(nodes[precision.row])
    right = sparse.coo_array(nodes[precision.col[left.row]])
    rows, values = left.col[right.row], precision.data[left.row[right.row]]
    products = tape.products(left.data[right.row] - 1, right.data - 1)
    yield terms_of(rows, right.col, products, values * (rows >= right.col))
    bound = sparse.coo_array(nodes)
    yield terms_of(bound.col, CONSTRAINT, bound.data - 1, centring.prior.constraint[bound.row])


def _quadratic_terms(quadratic: Quadratic, tape: Tape) -> Iterator[NDArray[np.void]]:
    products, rows, columns, curvatures, slopes, centre, _ = quadratic
    for each, product in enumerate(products):
        node = node_of(product, tape)
        yield terms_of(rows, columns, node, curvatures[each])
        yield terms_of(np.arange(len(centre)), MEAN, node, slopes[each] + quadratic.matrix(each) @ centre)

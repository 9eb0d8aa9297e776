"""Random blocks that use every operation, and a slow twin of the compiled code."""

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicHermiteSpline
from scipy.linalg import sqrtm
from scipy.special import expit

from unfunnel.maps.block.layer import Block
from unfunnel.maps.block.plan import CONSTRAINT, MEAN, BlockPlan, Couplings, Rotation, terms_of
from unfunnel.structure import tape as kinds
from unfunnel.structure.tape import KNOTS, LINK, ONE, Tape


def random_block(seed, dim, constrained=True, density=0.4, frozen=False, rotated=False):
    rng = np.random.default_rng(seed)
    first, second, *latents = rng.permutation(dim).tolist()
    size, tape, knots = len(latents), Tape(), np.linspace(-1, 1, KNOTS)
    scale, weight = tape.node(kinds.EXP, tape.input(first), number=0.4), tape.input(second)
    share = tape.node(kinds.LOGISTIC, weight, number=-0.7)
    root = tape.node(kinds.ROOT, tape.sum([(0.5, ONE), (1.0, tape.product(scale, share))]))
    curved = tape.node(kinds.EXP, tape.curve(weight, knots, np.sin(knots)), number=0.3)
    positive, every = [ONE, scale, root, curved, tape.node(kinds.RECIPROCAL, root)], np.arange(size)
    filled, panels = np.tril(rng.random((size, size)) < density, -1), every // 2 * frozen
    rows, columns = np.nonzero(filled & (panels[:, None] == panels))
    couplings, rotation = Couplings.none(size), Rotation()
    if frozen:
        across = sparse.csc_array(filled * (panels[:, None] > panels) * rng.uniform(-0.5, 0.5, filled.shape))
        arrays = across.indptr.astype(int), across.indices.astype(np.uint32), across.data
        couplings = Couplings(np.append(every[::2], size), *arrays, curved, rng.normal(0, 0.3, size))
    if rotated:
        reflectors = rng.normal(size=(2, size))
        rotation = Rotation(np.array(latents), reflectors * np.sqrt(2 / (reflectors**2).sum(axis=1))[:, None])
    reach = 0.4 / np.sqrt(size)
    terms = [
        terms_of(every, every, ONE, np.ones(size)),
        terms_of(every, every, scale, rng.uniform(0, 0.5, size)),
        *(terms_of(rows, columns, node, rng.uniform(-reach, reach, len(rows))) for node in (ONE, share)),
        *(terms_of(every, MEAN, node, rng.normal(0, 0.3, size)) for node in (ONE, weight)),
        terms_of(every[1:], CONSTRAINT, root, np.full(size - 1, 0.5 * constrained)),
    ]
    links = np.array([(row, rng.integers(row), share) for row in range(1, size, 2)], LINK)
    parts = rng.choice(positive, size), links, np.concatenate(terms), couplings, rotation
    return Block(BlockPlan(np.array(latents), *tape.arrays(), *parts))


def slow_forward(plan, inner):
    """The formula at the head of `tables.py`, with dense matrices."""
    values, size = [], len(plan.latents)
    for kind, first, second, number in plan.nodes.tolist():
        first, second = (values[each] if values else 0.0 for each in (first, second))
        if kind == kinds.CURVE:
            curve = CubicHermiteSpline(np.arange(KNOTS), *plan.curves[int(number)].reshape(-1, 2).T)
            inside = np.clip(first, 0, KNOTS - 1)
            values.append(curve(inside) + (first - inside) * curve(inside, 1))
        elif kind == kinds.INPUT:
            values.append(inner[int(number)])
        else:
            formulas = {
                kinds.CONSTANT: number,
                kinds.ADD: first + number * second,
                kinds.MULTIPLY: first * second,
                kinds.EXP: np.exp(number * first),
                kinds.LOGISTIC: expit(number * first),
                kinds.RECIPROCAL: 1 / (first or 1),
                kinds.ROOT: np.sqrt(abs(first)),
            }
            values.append(formulas[kind])
    entries, centring = np.zeros((size, size + 2)), np.diag(np.take(values, plan.diagonal))
    for row, column, node, coefficient in plan.terms.tolist():
        entries[row, column] += coefficient * values[node]
    for row, column, node in plan.links.tolist():
        centring[row, column] += values[node]
    factor = np.linalg.cholesky(entries[:, :size] + np.tril(entries[:, :size], -1).T)
    _, starts, rows, frozen, node, origin = plan.couplings
    factor += values[node] * sparse.csc_array((frozen, rows, starts), factor.shape) @ np.linalg.inv(factor).T
    mean, constraint = (np.linalg.solve(factor, entries[:, side]) for side in (MEAN, CONSTRAINT))
    narrowing = np.linalg.inv(np.eye(size) + np.outer(constraint, constraint))
    outer = inner.copy()
    whitened = narrowing @ mean + sqrtm(narrowing) @ inner[plan.latents]
    outer[plan.latents] = centring @ (origin + np.linalg.solve(factor.T, whitened))
    for reflector in plan.rotation.reflectors[::-1]:
        outer[plan.rotation.coordinates] -= reflector * (reflector @ outer[plan.rotation.coordinates])
    return outer

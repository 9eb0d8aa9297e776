"""Random maps that use every feature of every layer, and a slow twin of the forward pass."""

import numpy as np
from hypothesis import strategies as st

from unfunnel.maps.affine import Affine
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import CHILD, FACTOR, NONE, TERM
from unfunnel.maps.map import map_of
from unfunnel.maps.ridges import CONTROLS, Ridges
from unfunnel.maps.shapes.layer import Shapes


def random_map(seed, dim, rank, n_shapes, n_children):
    rng = np.random.default_rng(seed)
    basis = np.ascontiguousarray(np.linalg.qr(rng.normal(size=(dim, dim)))[0][:rank])
    affine = Affine(rng.normal(0, 0.3, dim), rng.uniform(0.6, 1.4, dim), basis, rng.uniform(0.5, 1.6, rank))
    shapes = Shapes(
        coordinate=rng.permutation(dim)[:n_shapes],
        centre=rng.normal(0, 0.3, n_shapes),
        scale=rng.uniform(0.6, 1.4, n_shapes),
        skew=rng.uniform(-0.4, 0.4, n_shapes) * (np.arange(n_shapes) != 1),
        left_tail=rng.uniform(0, 0.1, n_shapes) * (np.arange(n_shapes) != 2),
        right_tail=rng.uniform(0, 0.1, n_shapes),
    )
    return map_of(affine, shapes, _random_funnels(rng, dim, n_children))


def _random_funnels(rng, dim, n_children):
    """Nested: each child's scale parent is the child before it, and it reuses an earlier factor."""
    order, children, factors, terms = rng.permutation(dim), [], [], []
    for place in range(dim - n_children, dim):
        earlier, (plain, product, bend) = order[:place], len(factors) + np.arange(3)
        factors += [
            (earlier[-1], NONE, rng.uniform(-0.4, 0.4), 0.0, 0.0, 0),
            (*rng.choice(earlier, 2), *rng.uniform(-0.5, 0.5, 2), rng.uniform(0.2, 1), 0),
            (rng.choice(earlier), NONE, 0.0, 0.0, 0.0, 1),
        ]
        first = len(terms)
        terms += [(factor, NONE, rng.uniform(0.2, 0.6)) for factor in (NONE, plain, product, 1)]
        first_pull = len(terms)
        terms += [(factor, NONE, rng.normal(0, 0.2)) for factor in (NONE, product)]
        terms += [(factor, rng.choice(earlier), rng.normal(0, 0.2)) for factor in (NONE, plain, 1)]
        terms += [(bend, rng.choice(earlier), rng.normal(0, 0.05))]
        children.append((order[place], first, first_pull, len(terms), len(factors)))
    tables = np.array(children, CHILD), np.array(factors, FACTOR), np.array(terms, TERM)
    return Funnels(rng.normal(0, 0.3, dim), *tables)


def random_ridges(seed, dim):
    """Three ridges among all coordinates but the first, each with a stretch, a squeeze and a bend."""
    rng, places = np.random.default_rng(seed), np.arange(CONTROLS) / 4
    leads = rng.normal(0, 1.5, (3, dim - 1))
    controls = (
        0.3 * np.sin(places + rng.uniform(0, 6, (3, dim - 1, 1))) * rng.uniform(0.5, 1, (3, dim - 1, 1))
    )
    return Ridges(rng.permutation(dim - 1) + 1, leads, rng.uniform(8, 26, 3), controls)


def full_map(dim):
    """A map with all its layers at work, fitted to nothing."""
    return random_map(seed=0, dim=dim, rank=dim // 2, n_shapes=dim - 1, n_children=dim - 1)


def curve_map(skew, tail):
    """One coordinate, through the shape layer alone."""
    shapes = Shapes(np.array([0]), *np.array([[0.0], [1.0], [skew], [tail], [tail]]))
    return map_of(Affine.identity(1), shapes)


def ridge_map():
    """One coordinate, through a ridge that stretches it on one side."""
    controls = 0.5 * np.maximum(np.arange(CONTROLS) - 17.0, 0)
    ridge = Ridges(np.array([0]), np.array([[4.0]]), np.array([17.0]), controls[None, None])
    return map_of(Affine.identity(1), ridge)


@st.composite
def maps(draw):
    dim = draw(st.integers(1, 6))
    sizes = (draw(st.integers(0, most)) for most in (dim, dim, dim - 1))
    return random_map(draw(st.integers(0, 2**32)), dim, *sizes)


def slow_forward(map, whitened):
    """The formulas in the docstrings of the layers, as they are written there."""
    (centre, scale, basis, stretch), shapes, (origin, children, factors, terms) = (
        vars(each).values() for each in map.layers
    )
    y = centre + scale * (whitened + basis.T @ ((stretch - 1) * (basis @ whitened)))
    for i, shift, size, skew, left_tail, right_tail in zip(*shapes, strict=True):
        tail = left_tail if y[i] < 0 else right_tail
        bent = np.expm1(skew * y[i]) / skew if skew else y[i]
        y[i] = shift + size * (0.1 * y[i] + 0.9 * bent * np.exp(tail * y[i] ** 2 / 2))

    def at(coordinate):
        return 1.0 if coordinate == NONE else y[coordinate]

    def factor(index):
        if index == NONE:
            return 1.0
        parent, second, exponent, second_exponent, floor, bend = factors[index]
        growth = exponent * at(parent) + second_exponent * at(second)
        return at(parent) if bend else 1 / (floor + np.exp(-growth))

    def total(rows):
        return sum(coefficient * factor(index) * at(location) for index, location, coefficient in rows)

    for i, first, first_pull, end, _ in children:
        precision = total(terms[first:first_pull])
        y[i] = total(terms[first_pull:end]) / precision + y[i] / np.sqrt(precision)
    return origin + y


def jacobian(function, point, nudge=1e-5):
    """By central differences, with a column for each input."""
    moves = nudge * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]).T / (2 * nudge)

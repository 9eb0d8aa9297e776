"""The mass of a Stan program's prior over its declared support.

A parameter that nothing else depends on, and whose every entry has one built-in density, integrates out at
once. Those that are left when no more do so are for the caller to integrate numerically.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.models.contract import Model, PriorMass, PriorPart
from unfunnel.models.stan.factors import DensityFactor, Factors, log_mass_code
from unfunnel.models.stan.handles import build_handle
from unfunnel.models.stan.source import Declaration
from unfunnel.models.stan.supplied import with_supplied
from unfunnel.models.stan.syntax import Tilde, names
from unfunnel.models.stan.variants import Variants

#: The bounds of the built-in densities of scalars.
_SUPPORTS = {
    name: bounds
    for bounds, laws in {
        ("", ""): "normal std_normal student_t cauchy double_exponential logistic gumbel skew_normal "
        "exp_mod_normal skew_double_exponential",
        ("0", ""): "exponential gamma inv_gamma lognormal weibull frechet chi_square inv_chi_square "
        "scaled_inv_chi_square rayleigh loglogistic",
        ("0", "1"): "beta beta_proportion",
    }.items()
    for name in laws.split()
}
#: The other densities that have unit mass over a type.
_LAWS_OF = {
    "vector": r"multi_(normal|student_t)\w*",
    "row_vector": r"multi_(normal|student_t)\w*",
    "simplex": "dirichlet",
    "corr_matrix": "lkj_corr",
    "cholesky_factor_corr": "lkj_corr_cholesky",
    "cov_matrix": "(inv_)?wishart",
    "cholesky_factor_cov": "(inv_)?wishart_cholesky",
}
_SYMMETRIC = ("normal", "student_t", "cauchy", "double_exponential", "logistic")
_COMPACT = ("simplex", "unit_vector", "corr_matrix", "cholesky_factor_corr")
#: A variable or some of its entries.
_SELECTION = re.compile(r"(?:to_vector\s*\(\s*)?(\w+)\s*(?:\[[^;]*\]\s*)?\)?'?")


def prior_blocks(factors: Factors) -> dict[str, str]:
    """The program without its likelihood."""
    kept = [(each.place, each.code) for each in factors.all if each.kind in ("prior", "by hand")]
    return factors.blocks(factors.parameters, kept)


def radial_mass(parameters: Sequence[Declaration], shapes: Callable[[str], tuple[int, ...]]) -> float:
    """The log mass of the density of a unit vector's length, which Stan adds and does not normalise."""
    sizes = [shapes(each.name) for each in parameters if each.type == "unit_vector"]
    return sum(
        math.prod(outer) * ((size / 2 - 1) * math.log(2) + math.lgamma(size / 2)) for *outer, size in sizes
    )


class _Weighing:
    """`position` is one that has a density, and `empty` are the parameters with no entries."""

    def __init__(self, variants: Variants, position: Floats, empty: set[str]) -> None:
        self._variants, self._position = variants, position
        self.factors = factors = Factors(variants.program)
        self.left = {name: each for name, each in factors.parameters.items() if name not in empty}
        self.priors = [each for each in factors.all if each.kind == "prior" and not each.outcomes & empty]
        self.counts = self._counts()
        self.exact: list[tuple[int, str]] = []

    def _counts(self) -> dict[str, Floats]:
        """How many densities each entry is the outcome of, for each parameter that is one's at all."""
        selections = [(each, name) for each in self.priors if (name := self.selected(each))]
        if not (counted := list({name: 0 for _, name in selections})):
            return {}
        codes = [
            (each.place, f"target += total_of({each.law.outcome.replace(name, f'unfunnel_{name}', 1)})")
            for each, name in selections
            if each.law
        ]
        copies = "".join(f"{self.left[name].unconstrained(f'unfunnel_{name}')};" for name in counted)
        blocks = self.factors.blocks(self.factors.parameters, codes, copies)
        functions = with_supplied(
            self._variants.program.with_blocks(
                blocks | {"transformed parameters": "", "generated quantities": ""}
            )
        )
        handle = build_handle(self._variants.recipe(functions.only(("functions", *blocks))))
        point = np.concatenate([self._position, np.zeros(handle.param_unc_num() - len(self._position))])
        sizes = [math.prod(self._variants.sizes(self.left[name].sizes)) for name in counted]
        counts = handle.log_density_gradient(point)[1][len(self._position) :]
        return dict(zip(counted, np.split(counts, np.cumsum(sizes)[:-1]), strict=True))

    def selected(self, factor: DensityFactor) -> str | None:
        """The parameter of which the factor's outcome is all or part, if it is so simple."""
        found = factor.law and _SELECTION.fullmatch(factor.law.outcome)
        return found[1] if found and factor.outcomes == {found[1]} and found[1] in self.left else None

    def own(self, name: str) -> list[DensityFactor]:
        return [each for each in self.priors if self.selected(each) == name]

    def is_repeated(self, name: str) -> bool:
        """Whether an entry has two densities, as a scalar has under one with a vector of arguments."""
        scope = self._variants.program.globals()
        arguments = [argument for each in self.own(name) if each.law for argument in each.law.arguments]
        is_spread = not self.left[name].sizes and any(
            each in scope and scope[each].sizes for each in arguments
        )
        return is_spread or bool((self.counts.get(name, np.zeros(1)) > 1).any())

    def integrate_out(self, name: str, others: Sequence[DensityFactor]) -> bool:
        own, declaration = self.own(name), self.left[name]
        bounds = " ".join(
            bound for other, each in self.left.items() if other != name for bound in each.bounds
        )
        if name in names(bounds) or any(
            name in each.reads for each in [*self.priors, *others] if each not in own
        ):
            return False
        if not own or (self.counts[name].min() == 0 and _is_compact(declaration)):
            return False
        codes = [self._mass_code(each, declaration) for each in own]
        if None in codes:
            return False
        self.exact += [(each.place, code) for each, code in zip(own, codes, strict=True) if code]
        self.priors = [each for each in self.priors if each not in own]
        del self.left[name]
        return True

    def _mass_code(self, factor: DensityFactor, declaration: Declaration) -> str | None:
        """Statements that add minus the factor's log mass. None if that is not known to be a constant."""
        law, parameters_in = factor.law, self.factors.parameters_in
        assert law
        arguments = self.factors.behind("; ".join(law.arguments))
        # A series may depend on its own earlier entries.
        if re.search(rf"\b{declaration.name}\b(?!\s*\[([^]]*-|\s*\d+\s*\]))", arguments) or parameters_in(
            factor.extras
        ):
            return None
        if factor.reads - parameters_in(factor.code):  # it stands under a condition on a parameter
            return None
        extras = f"target += -({factor.extras})" if factor.extras else ""
        is_plain = declaration.type == declaration.plain_type
        if declaration.bounds == ("", "") and re.fullmatch(
            _LAWS_OF.get(declaration.type, ""), law.distribution
        ):
            return extras
        if not is_plain or not (support := _support(law)):
            return None
        if all(bound in ("", end) for bound, end in zip(declaration.bounds, support, strict=True)):
            return extras
        # Half of a symmetric density is a half, whatever its scale.
        is_half = law.distribution in _SYMMETRIC and sorted(declaration.bounds) == [
            "",
            "".join(law.arguments[-2].split()),
        ]
        if law.truncation or parameters_in(
            "; ".join([*law.arguments[: -1 if is_half else None], *declaration.bounds])
        ):
            return None
        return f"{log_mass_code(law, declaration.bounds)}; {extras}"

    def total(self, codes: Sequence[tuple[int, str]]) -> float:
        """What these statements add to the density."""
        if not codes:
            return 0.0
        # Both have the Jacobian of the parameters' constraints.
        both = (self.factors.blocks(self.factors.parameters, each) for each in (codes, []))
        with_them, without = (
            build_handle(self._variants.recipe(each)).log_density(self._position) for each in both
        )
        return float(with_them - without)


def prior_mass(
    variants: Variants, position: Floats, empty: set[str], model_of: Callable[[dict[str, str]], Model]
) -> PriorMass:
    """`model_of` makes the model that has these blocks, and the program's data."""
    weighing = _Weighing(variants, position, empty)
    factors, left = weighing.factors, weighing.left
    unclear = [name for name in left if weighing.is_repeated(name)]
    weighing.priors = [each for each in weighing.priors if weighing.selected(each) not in unclear]
    stated = {name for each in weighing.priors for name in each.outcomes}
    # A term by hand may be prior if it has no data, or if it is all that is said of some parameter.
    by_hand = [
        each
        for each in factors.all
        if each.kind == "by hand" or (each.kind == "by hand, with data" and each.reads & left.keys() - stated)
    ]
    missing = [name for name in left if name not in stated and factors.is_missing_data(name)]
    mixed = {name for each in factors.all if each.kind == "likelihood" for name in each.outcomes} - stated
    unclear += [name for name in left if name in mixed and name not in (*missing, *unclear)]
    stated -= {
        name
        for name, counts in weighing.counts.items()
        if counts.min() == 0
        and weighing.own(name) == [each for each in weighing.priors if name in each.outcomes]
    }
    said = stated.union(unclear, missing, *(each.reads for each in by_hand))
    flat = [name for name, each in left.items() if name not in said and not _is_compact(each)]
    while any(weighing.integrate_out(name, by_hand) for name in reversed(list(left))):
        pass
    parts = []
    for group in _connected(left, [*weighing.priors, *by_hand]):
        if group.isdisjoint([*flat, *unclear, *missing]):
            inside = [each for each in [*weighing.priors, *by_hand] if each.reads & group]
            blocks = factors.blocks(group | empty, [(each.place, each.code) for each in inside])
            is_sure = all(each.kind == "prior" for each in inside)
            parts.append(PriorPart([name for name in left if name in group], model_of(blocks), is_sure))
    constant = weighing.total([(each.place, each.code) for each in by_hand if not each.reads])
    return PriorMass(-weighing.total(weighing.exact), parts, flat, unclear, constant)


def _support(law: Tilde) -> tuple[str, ...] | None:
    if law.truncation:
        return tuple("".join(law.truncation.split())[2:-1].split(","))
    if law.distribution == "uniform":
        return tuple("".join(each.split()) for each in law.arguments)
    return _SUPPORTS.get(law.distribution)


def _is_compact(declaration: Declaration) -> bool:
    """Whether a flat prior is a proper one."""
    return declaration.type in _COMPACT or all(declaration.bounds)


def _connected(parameters: dict[str, Declaration], factors: Sequence[DensityFactor]) -> Iterator[set[str]]:
    """The groups of parameters that no factor and no bound joins."""
    links = [{name, *names(" ".join(each.bounds))} & parameters.keys() for name, each in parameters.items()]
    groups: list[set[str]] = []
    for link in [*links, *(parameters.keys() & each.reads for each in factors)]:
        joined = set(link).union(*(group for group in groups if group & link))
        groups = [group for group in groups if not group & link] + [joined]
    return filter(None, groups)

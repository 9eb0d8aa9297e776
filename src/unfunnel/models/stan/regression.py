"""Taking a regression's sum over its rows out of a Stan program, for `design.py` to do several times faster.

The likelihood depends on the parameters only through some coefficients `v`. Each statement that adds a term
to the linear predictor becomes `target += dot_product(w, v)`, for new parameters `w`. The gradient in `w` is
then `v`. With `w` set to the likelihood's gradient in `v`, Stan's chain rule gives the gradient of the whole.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from unfunnel.arrays import Floats
from unfunnel.models.stan.design import BINOMIAL, NORMAL, POISSON, Design, Term, design_of
from unfunnel.models.stan.loops import PRODUCT, Irregular, Scope, is_column, is_scalar
from unfunnel.models.stan.source import declared_in
from unfunnel.models.stan.syntax import (
    Statement,
    as_call,
    as_tilde,
    assignment,
    calls,
    names,
    split,
    statements,
    terms,
    unwrapped,
    written,
)
from unfunnel.models.stan.variants import Variants

#: With fewer rows, a run does not repay the two further programs that must be set up.
FEWEST_ROWS = 2000

#: Each family's arguments after the outcome, in order. In a GLM function the predictor is `alpha + x * beta`.
_ARGUMENTS = {
    "normal": "alpha extra",
    "normal_id_glm": "x alpha beta extra",
    "bernoulli_logit": "alpha",
    "bernoulli_logit_glm": "x alpha beta",
    "binomial_logit": "trials alpha",
    "binomial_logit_glm": "trials x alpha beta",
    "poisson_log": "alpha",
    "poisson_log_glm": "x alpha beta",
    "neg_binomial_2_log": "alpha extra",
    "neg_binomial_2_log_glm": "x alpha beta extra",
    "ordered_logistic": "alpha cuts",
    "ordered_logistic_glm": "x beta cuts",
}
#: The rest of the program runs twice for each gradient, so it must not print, nor do what is expensive.
_NOT_TWICE = re.compile(
    r"print|target|ode_.*|dae.*|solve_.*|algebra_.*|integrate_.*|reduce_sum.*|map_rect|cholesky_decompose"
    r"|inverse.*|mdivide_.*|matrix_exp.*|eigen.*|multi_normal_lu?pdf|log_determinant.*"
)
_ROW_BY_ROW = re.compile(
    r"for\((\w+)in1:(\w+)\)\{target\+=(ordered_logistic_lu?pmf)\((\w+)\[\1\]\|(\w+)\[\1\],(\w+)\);\}"
)


class Regression(NamedTuple):
    """The blocks of the rest of the program, whose last parameters are `w`, and the rows that it lacks."""

    blocks: dict[str, str]
    design: Design


def regression_in(variants: Variants) -> Regression | None:
    """The first large regression of the model block, if it has one in a form that is known here."""
    program = variants.program
    if any(_NOT_TWICE.fullmatch(call.name) for call in calls(program.density_text())):
        return None
    for model, taker in _without_one(
        statements(program.blocks.get("model", "")), program.globals(), variants
    ):
        blocks = {
            "parameters": program.blocks.get("parameters", "") + taker.parameters,
            "transformed parameters": program.blocks.get("transformed parameters", ""),
            "model": written(model),
        }
        if variants.data_size(blocks) < len(taker.outcome):
            return Regression(blocks, taker.design)
    return None


def _without_one(
    body: Sequence[Statement], scope: Scope, variants: Variants
) -> Iterator[tuple[tuple[Statement, ...], "_Taker"]]:
    """The statements with each likelihood in turn taken out, of those that run at most once."""
    scope = dict(scope)
    for place, statement in enumerate(body):
        if statement.body is None:
            scope |= {each.name: each for each in declared_in(statement.text)}
        elif not statement.text.startswith(("for", "while")):
            for inner, taker in _without_one(statement.body, scope, variants):
                yield (*body[:place], statement._replace(body=inner), *body[place + 1 :]), taker
            continue
        with contextlib.suppress(Irregular):
            taker = _Taker(variants, scope, statement)
            yield (*taker.rewritten(body[:place], body[place + 1 :]), *body[place + 1 :]), taker


class _Product(NamedTuple):
    """A term of the predictor: coefficients from `first` on, indexed by `picker`, times data columns."""

    first: int
    size: int
    picker: str
    columns: list[str]


class _Taker:
    """Takes one likelihood out of its statements. The first coefficient is 1, and shows that they ran. The
    second is the family's own: a normal's precision, or a negative binomial's shape."""

    parameters = "real unfunnel_ran; real unfunnel_extra;"
    design: Design

    def __init__(self, variants: Variants, scope: Scope, likelihood: Statement) -> None:
        self._variants, self._scope, self._count = variants, scope, 2
        self._fixed = {
            each.name
            for block in ("data", "transformed data")
            for each in variants.program.declarations.get(block, [])
        }
        self._products: list[_Product] = []
        self._family, self._drops, arguments = self._read(likelihood)
        roles = ["y", *_ARGUMENTS.get(self._family, "").split()]
        if self._family not in _ARGUMENTS or len(roles) != len(arguments):
            raise Irregular
        self._given = dict(zip(roles, arguments, strict=True))
        self._rows = self._length(self._given["y"])
        if self._rows < FEWEST_ROWS:
            raise Irregular
        (self.outcome,) = self._values([self._given["y"]])

    def _read(self, likelihood: Statement) -> tuple[str, bool, list[str]]:
        """The family, whether its constants are dropped, and its arguments."""
        if loop := _ROW_BY_ROW.fullmatch("".join(str(likelihood).split())):
            _, length, name, *arguments = loop.groups()
            if length in self._fixed and all(self._scope[each].sizes == (length,) for each in arguments[:2]):
                return "ordered_logistic", "lup" in name, arguments
        if likelihood.body is None:
            if (tilde := as_tilde(likelihood.text)) and not tilde.truncation:
                return tilde.distribution, True, [tilde.outcome, *tilde.arguments]
            left, _, value = assignment(likelihood.text) or ("", "", "")
            if (
                left == "target"
                and (call := as_call(value))
                and (name := re.fullmatch(r"(\w+)_l(u?)p[dm]f", call.name))
            ):
                return name[1], bool(name[2]), call.arguments
        raise Irregular

    def rewritten(self, before: Sequence[Statement], after: Sequence[Statement]) -> list[Statement]:
        """The statements up to the likelihood, and those that take its place."""
        given, found = self._given, list(before)
        predictor = given.get("alpha", "")
        declared = [
            each.name
            for statement in before
            if statement.body is None
            for each in declared_in(statement.text)
        ]
        others = written(after) + " ".join(value for role, value in given.items() if role != "alpha")
        if predictor in set(declared) - names(others) and is_column(predictor, self._scope, ["vector"]):
            found, predictor = list(self._without_updates(before, predictor)), ""
        last = self._added(predictor) if predictor else ""
        if "x" in given:
            last += self._added(f"{given['x']} * {given['beta']}")
        return [*found, *statements(f"target += unfunnel_ran; {last} {self._finished()}")]

    def _without_updates(self, body: Sequence[Statement], predictor: str) -> Iterator[Statement]:
        """The statements that set the predictor, once, and then add to it, are replaced term by term."""
        is_set = False
        if self._variants.sizes(self._size_of(predictor)) != [self._rows]:
            raise Irregular
        for statement in body:
            if predictor not in names(str(statement)):
                yield statement
                continue
            declared = declared_in(statement.text) if statement.body is None else []
            left, operator, value = assignment(statement.text) or ("", "", "")
            if len(declared) == 1 and declared[0].name == predictor:
                left = predictor
            if (
                left != predictor
                or predictor in names(value)
                or operator not in (("+=", "-=") if is_set else ("=", ""))
            ):
                raise Irregular
            is_set = bool(operator)
            if value and not self._is_zero(value):
                yield from statements(self._added(f"-({value})" if operator == "-=" else value))
        if not is_set:
            raise Irregular

    def _is_zero(self, value: str) -> bool:
        zeros = re.fullmatch(r"rep_vector\(0\.?0?,(\w+)\)", "".join(value.split()))
        return bool(zeros and zeros[1] in self._fixed and self._variants.sizes([zeros[1]]) == [self._rows])

    def _added(self, expression: str, sign: str = "+") -> str:
        """The statements that stand for adding this to the predictor."""
        text, scope = "", self._scope
        for own, term in terms(expression):
            own, term = "+" if own == sign else "-", unwrapped(term)
            if len(terms(term)) > 1 or term[0] == "-":
                text += self._added(term, own)
                continue
            operators, factors = zip(*split(term, PRODUCT), strict=True)
            factors = tuple(re.sub(r"^to_vector\((.*)\)$", r"\1", "".join(each.split())) for each in factors)
            if "/" in "".join(operators) or not all(factors):
                raise Irregular
            if len(factors) == 2 and factors[0] in self._fixed and scope[factors[0]].type == "matrix":
                text += self._coefficients(own, [], factors[1], "", [factors[0]])
                continue
            scalars = [each for each in factors if is_scalar(each, scope)]
            columns = [each for each in factors if each in self._fixed and is_column(each, scope)]
            vector, *more = [each for each in factors if each not in scalars + columns] or [""]
            if more or not (picked := re.fullmatch(r"|(\w+)\[(\w+)\]", vector)):
                raise Irregular
            text += self._coefficients(own, scalars, picked[1] or "", picked[2] or "", columns)
        return text

    def _coefficients(
        self, sign: str, scalars: list[str], vector: str, index: str, columns: list[str]
    ) -> str:
        if vector and not is_column(vector, self._scope):
            raise Irregular
        (count,) = self._variants.sizes(self._size_of(vector)) if vector else [1]
        name = f"unfunnel_w{self._count}"
        self._products.append(_Product(self._count, count, index, columns))
        self._count += count
        self.parameters += f"vector[{count}] {name};" if vector else f"real {name};"
        product = " * ".join([f"dot_product({name}, to_vector({vector}))" if vector else name, *scalars])
        return f"target += {sign}{product};"

    def _finished(self) -> str:
        """Make the design, and give the statements for what is no sum over rows in the likelihood."""
        given, y, family = self._given, self.outcome, self._family
        extra, trials, constant, text = given.get("extra", ""), np.ones(self._rows), 0.0, ""
        if extra and not is_scalar(extra, self._scope):
            raise Irregular
        if not family.startswith("normal"):
            _require(y >= 0)
        _require(np.isfinite(y))
        if family.startswith("normal"):
            density = f"normal_l{'u' * self._drops}pdf(0 | 0, {extra})"
            text = f"target += unfunnel_extra / square({extra}) + {self._rows} * {density};"
        elif family.startswith("poisson"):
            constant = -gammaln(y + 1).sum()
        elif family.startswith("neg_binomial"):
            # It is a binomial in the log of the mean over the shape, with `y + shape` trials.
            trials, (counts, repeats) = y, np.unique(y[y > 0], return_counts=True)
            _require(len(counts) > 0 and not self._drops)  # what Stan drops differs among its forms
            text = self._coefficients("-", [f"log({extra})"], "", "", [])
            ways = f"dot_product({repeats.tolist()}, lbeta({counts.tolist()}, {extra}))"
            text += f"target += unfunnel_extra * {extra} - {ways};"
            constant = -float(np.log(counts) @ repeats)
        elif family.startswith("ordered"):
            return self._ordinal()
        else:
            if "trials" in given:
                (trials,) = self._values([given["trials"]])
            _require(y <= trials)
            constant = (gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)).sum()
        kind = (
            NORMAL if family.startswith("normal") else POISSON if family.startswith("poisson") else BINOMIAL
        )
        self.design = design_of(
            kind, y, trials, list(self._terms()), self._count, constant * (not self._drops)
        )
        return text

    def _ordinal(self) -> str:
        """A category's probability is that of passing the cut below, times that of failing the one above,
        times a function of their distance. So a row is two Bernoulli rows."""
        cuts, y, found = self._given["cuts"], self.outcome.astype(np.int64), list(self._terms())
        text = self._coefficients("-", [], cuts, "", [])
        first, count = self._products[-1][:2]
        _require((y >= 1) & (y <= count + 1))
        passed, failed = np.flatnonzero(y > 1), np.flatnonzero(y <= count)
        found = [term.at(np.concatenate([passed, failed])) for term in found]
        found.append(Term(first + np.concatenate([y[passed] - 2, y[failed] - 1]), None))
        outcome = np.repeat([1.0, 0.0], [len(passed), len(failed)])
        self.design = design_of(BINOMIAL, outcome, np.ones(len(outcome)), found, self._count, 0.0)
        return text + "".join(
            f"target += {np.count_nonzero(y == k)} * log1m_exp({cuts}[{k - 1}] - {cuts}[{k}]);"
            for k in range(2, count + 1)
        )

    def _terms(self) -> Iterator[Term]:
        wanted = list({name: 0 for each in self._products for name in (each.picker, *each.columns) if name})
        values = dict(zip(wanted, self._values(wanted), strict=True))
        for first, count, index, columns in self._products:
            if columns and values[columns[0]].ndim == 2:
                _require(values[columns[0]].shape[1] == count)
                yield from (Term(first + k, column) for k, column in enumerate(values[columns[0]].T))
                continue
            weights = np.prod([values[name] for name in columns], axis=0) if columns else None
            if index:
                _require((values[index] >= 1) & (values[index] <= count))
            yield Term(first + values[index].astype(np.int64) - 1 if index else first, weights)

    def _values(self, wanted: Sequence[str]) -> list[Floats]:
        """Those of data or transformed data that have a row for each row of the outcome."""
        if any(self._length(name) != self._rows for name in wanted):
            raise Irregular
        arrays = self._variants.arrays
        derived = [name for name in wanted if name not in arrays]
        found = dict(
            zip(derived, self._variants.values([f"to_vector({name})" for name in derived]), strict=True)
        )
        for name in derived:
            if self._scope[name].type == "matrix":
                found[name] = found[name].reshape(-1, self._rows).T
        values = [np.asarray(arrays.get(name, found.get(name)), float) for name in wanted]
        _require([np.isfinite(each).all() for each in values])
        return values

    def _length(self, name: str) -> int:
        kinds = ("vector", "real", "int")
        is_matrix = name in self._scope and (self._scope[name].type, len(self._scope[name].sizes)) == (
            "matrix",
            2,
        )
        if name not in self._fixed or not (is_matrix or is_column(name, self._scope, kinds)):
            raise Irregular
        return self._variants.sizes(self._size_of(name))[0]

    def _size_of(self, name: str) -> tuple[str, ...]:
        sizes = self._scope[name].sizes
        if not names(" ".join(sizes)) <= self._fixed:
            raise Irregular
        return sizes


def _require(holds: NDArray[Any] | Sequence[Any] | bool) -> None:
    """Data that Stan would refuse are left for it to refuse."""
    if not np.all(holds):
        raise Irregular

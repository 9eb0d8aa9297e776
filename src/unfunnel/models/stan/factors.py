"""The factors of a Stan program's density, each told to be prior or likelihood, and programs of some of them.

Stan does not tell the two apart. A density whose outcome is made of parameters alone is taken for prior, and
one whose outcome holds data for likelihood. A term that is written by hand has no outcome.
"""

import collections
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from unfunnel.models.stan.constants import density_call
from unfunnel.models.stan.source import DENSITY_BLOCKS, Program, declared_in
from unfunnel.models.stan.syntax import (
    Statement,
    Tilde,
    as_call,
    as_tilde,
    assignment,
    calls,
    names,
    replaced,
    simple,
    statements,
    terms,
    written,
)

_DENSITY = re.compile(r"(\w+)_lu?p[dm]f")
_CUMULATIVE = re.compile(r"(\w+)_lc?cdf")
_SIZE = re.compile(r"\b(?:rows|cols|size|num_elements)\s*\(\s*\w+\s*\)")
_SUBSCRIPT = re.compile(r"(?<=[\w\]])\s*\[[^][]*\]")
_INCREMENT = re.compile(r"\w_lp\s*\(")


class DensityFactor(NamedTuple):
    """`code` adds it to the density, in place of part of the simple statement that is numbered `place`.

    `outcomes` are the parameters that its outcome is made of, and `reads` all that it depends on. Where it is
    one density, that is `law`, and `extras` are the further terms of the same statement, with their signs.
    """

    kind: Literal["prior", "likelihood", "by hand", "by hand, with data"]
    place: int
    code: str
    outcomes: frozenset[str]
    reads: frozenset[str]
    law: Tilde | None = None
    extras: str = ""


class Factors:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.parameters = {each.name: each for each in program.declarations.get("parameters", [])}
        self._body = statements(" ".join(program.only(DENSITY_BLOCKS[1:]).values()))
        self._simple = list(simple(self._body))
        #: For each variable, the code that bears on its value.
        self._values: dict[str, list[str]] = collections.defaultdict(list)
        for text, within in self._simple:
            for name in _set_by(text):
                self._values[name] += [(assignment(text) or ("", "", ""))[2], *within]
        everything = program.globals()
        sizes = names(" ".join(size for each in everything.values() for size in each.sizes))
        self._data = {
            each.name
            for block in ("data", "transformed data")
            for each in program.declarations.get(block, [])
        } - sizes
        self._sums = {"target", *self._running_sums()}
        found = [factor for place, each in enumerate(self._simple) for factor in self._factors(place, *each)]
        # A truncation's term that stands alone is of the kind of the density with the same arguments.
        kinds = {_spelt(each.law.distribution, each.law.arguments): each.kind for each in found if each.law}
        self.all = [
            next((each._replace(kind=kinds[law]) for law in _cumulatives(each.code) if law in kinds), each)
            if each.kind.startswith("by hand") and each.reads
            else each
            for each in found
        ]

    def behind(self, text: str) -> str:
        """The text, and all the code that bears on the variables in it."""
        seen: set[str] = set()
        while unread := sorted(names(text) - seen):
            seen.update(unread)
            text = "; ".join([text, *(code for name in unread for code in self._values.get(name, ()))])
        return text

    def parameters_in(self, text: str) -> frozenset[str]:
        return frozenset(names(_SIZE.sub("", self.behind(_SIZE.sub("", text)))) & self.parameters.keys())

    def blocks(
        self, parameters: Collection[str], codes: Sequence[tuple[int, str]], added: str = ""
    ) -> dict[str, str]:
        """A program of these parameters, whose density is these pieces of code at their statements' places.

        It computes only what they need. Transformed parameters become local, and so lose their constraints.
        """
        needed: set[str] = set()
        read = names(" ".join(f"{code} {' '.join(self._simple[place][1])}" for place, code in codes))
        while read - needed:
            needed |= read
            read = names(
                " ".join(" ".join([text, *within]) for text, within in self._simple if _set_by(text) & needed)
            )
        places = iter(range(len(self._simple)))

        def kept(text: str) -> str:
            place = next(places)
            own = [code for at, code in codes if at == place and code != text]
            is_kept = _set_by(text) & needed or (place, text) in codes or text in ("break", "continue")
            return "; ".join([_as_local(text)] * bool(is_kept) + own)

        declared = [
            text
            for text, _ in statements(self.program.blocks.get("parameters", ""))
            for text in _one_each(text, parameters.__contains__)
        ]
        model = written(_without_empty(replaced(self._body, kept)))
        return {"parameters": "".join(f"{text};" for text in declared) + added, "model": model}

    def _running_sums(self) -> Iterator[str]:
        """The variables, such as brms's `lprior`, that only gather terms for `target`."""
        for text, within in self._simple:
            left, _, name = assignment(text) or ("", "", "")
            if left == "target" and not within and name in self._values:
                uses = [assignment(each) or ("", "", "") for each, _ in self._simple if name in names(each)]
                others = [use for use in uses if use[:2] != (name, "+=") or name in names(use[2])]
                if len(others) == 2 and others[0][0].split() == ["real", name] and uses[-1] == others[1]:
                    yield name

    def _factors(self, place: int, text: str, within: tuple[str, ...]) -> Iterator[DensityFactor]:
        context = "; ".join(within)
        left, _, value = assignment(text) or ("", "", "")
        if tilde := as_tilde(text):
            yield self._factor(place, text, context, tilde)
        elif left.removeprefix("real").strip() in self._sums and value not in {"0", *self._sums}:
            # A constant, or a truncation's term, goes with the density before it.
            groups: list[list[str]] = []
            for sign, term in terms(value):
                is_extra = _cumulatives(term) or not self.parameters_in(term)
                follows = groups and (self._outcomes_in(groups[-1][0]) or _cumulatives(groups[-1][0]))
                if self._outcomes_in(term) or not (is_extra and follows):
                    groups.append([])
                groups[-1].append(f"{sign} {term}")
            for first, *extras in groups:
                call, law = as_call(first.removeprefix("+")), None
                if call and (name := _DENSITY.fullmatch(call.name)):
                    law = Tilde(call.arguments[0], name[1], call.arguments[1:], "")
                code = f"target += {' '.join([first, *extras])}"
                yield self._factor(place, code, context, law)._replace(extras=" ".join(extras))
        elif _INCREMENT.search(text):
            factor = self._factor(place, text, context, None)
            is_jacobian = factor.kind == "by hand" and "_jacobian_lp" in text
            yield factor._replace(kind="prior") if is_jacobian else factor

    def _factor(self, place: int, code: str, context: str, law: Tilde | None) -> DensityFactor:
        reads = self.parameters_in(f"{code}; {context}")
        outcomes = [law.outcome] if law else self._outcomes_in(code)
        if not outcomes:
            # The chance of a censored value is added, and that of a truncation's range taken away.
            if reads and _cumulatives(code) and "-" not in code.partition("(")[0]:
                return DensityFactor("likelihood", place, code, frozenset(), reads)
            conditions = "; ".join(each for each in context.split("; ") if each.startswith("if"))
            has_data = self._has_data(f"{code}; {conditions}")
            if has_data and re.search(r"\b(reduce_sum|map_rect)", self.behind(code)):  # they sum over data
                return DensityFactor("likelihood", place, code, frozenset(), reads)
            return DensityFactor(
                "by hand, with data" if has_data else "by hand", place, code, frozenset(), reads
            )
        is_prior = all(self.parameters_in(each) and not self._has_data(each) for each in outcomes)
        return DensityFactor(
            "prior" if is_prior else "likelihood",
            place,
            code,
            self.parameters_in("; ".join(outcomes)),
            reads,
            law,
        )

    def _outcomes_in(self, text: str) -> list[str]:
        return [call.arguments[0] for call in calls(self.behind(text)) if _DENSITY.fullmatch(call.name)]

    def _has_data(self, text: str) -> bool:
        """Whether it depends on data otherwise than as an index or a size."""
        seen: set[str] = set()
        while True:
            while _SUBSCRIPT.search(text):
                text = _SUBSCRIPT.sub("", text)
            if not (unread := names(text) - seen):
                return bool(seen & self._data)
            seen |= unread
            text = "; ".join(
                code for name in unread for code in self._values.get(name, ()) if not code.startswith("for")
            )

    def is_missing_data(self, name: str) -> bool:
        """Whether a parameter is placed, as it is, among data that are a density's outcome."""
        placed = re.compile(rf"{name}|append_\w+\((\w+,)?{name}(,\w+)?\)")
        return any(
            placed.fullmatch("".join(code.split()))
            for factor in self.all
            if factor.kind == "likelihood" and name in factor.outcomes
            for code in self.behind(factor.code).split("; ")
        )


def log_mass_code(law: Tilde, bounds: tuple[str, str]) -> str:
    """Statements that add minus the log of the mass which the density has between these bounds."""
    truncated = f"{law.outcome} ~ {law.distribution}({', '.join(law.arguments)}) T[{', '.join(bounds)}]"
    return f"{truncated}; target += -{density_call(law, 'lupdf')}"


def _cumulatives(text: str) -> list[str]:
    """The distributions whose cumulative functions the text calls."""
    return [
        _spelt(name[1], call.arguments[1:])
        for call in calls(text)
        if (name := _CUMULATIVE.fullmatch(call.name))
    ]


def _spelt(distribution: str, arguments: Sequence[str]) -> str:
    return "".join(f"{distribution}({','.join(arguments)})".split())


def _set_by(statement: str) -> set[str]:
    left = (assignment(statement) or ("", "", ""))[0].partition("[")[0]
    return {each.name for each in declared_in(statement)} or names(left) - {"target"}


def _as_local(statement: str) -> str:
    """Without the constraint, if it is a declaration."""
    if not (declared := declared_in(statement)) or not (
        declared[0].bounds != ("", "") or declared[0].type != declared[0].plain_type
    ):
        return statement
    value = f" = {found[2]}" if len(declared) == 1 and (found := assignment(statement)) else ""
    return "; ".join(each.unconstrained(each.name) + value for each in declared)


def _one_each(declaration: str, is_wanted: Callable[[str], bool]) -> list[str]:
    """A declaration for each of the wanted variables, of those that it declares together."""
    declared = [each.name for each in declared_in(declaration)]
    kind = re.sub(rf"\b{declared[0]}\s*(,[\w\s,]*)?$", "", declaration) if declared else ""
    return [f"{kind} {name}" for name in declared if is_wanted(name)]


def _without_empty(body: Sequence[Statement]) -> tuple[Statement, ...]:
    """A heading with nothing under it may read variables that are gone."""
    found: list[Statement] = []
    for text, inner in reversed(body):
        inner = inner and _without_empty(inner)
        if (
            inner
            or (inner is None and text)
            or (found and found[-1].text == "else" and text.startswith("if"))
        ):
            found.append(Statement(text, inner))
    return tuple(reversed(found))

"""Programs that are made from a user's, each set up with only the data that it reads."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.models.stan.data import Arrays, is_checked, json_member
from unfunnel.models.stan.guards import with_whole_truncations
from unfunnel.models.stan.handles import Recipe, build_handle, compile_once
from unfunnel.models.stan.source import Program, declared_in
from unfunnel.models.stan.syntax import Statement, assignment, names, simple, statements, written

_SET_UP = ("data", "transformed data")


class Variants:
    """`seed` is that of transformed data."""

    def __init__(self, program: Program, arrays: Arrays, seed: int = 1) -> None:
        self.program, self.arrays, self.seed = program, arrays, seed
        self._member = functools.cache(lambda name: json_member(name, arrays[name]))

    def with_all_data(self, mir: str) -> Recipe:
        return Recipe(_json(map(self._member, self.arrays)), mir, seed=self.seed)

    def recipe(self, blocks: Mapping[str, str], *, checked: bool = False) -> Recipe:
        """For a program with these blocks after transformed data. If `checked`, Stan checks all the data
        that we cannot, and runs all of transformed data."""
        data, derived = self._set_up(blocks, checked)
        given = {each.name for statement in data for each in declared_in(statement.text)}
        code = self.program.cut_down({"data": written(data), "transformed data": written(derived), **blocks})
        members = (self._member(name) for name in self.arrays if name in given)
        return Recipe(_json(members), compile_once(with_whole_truncations(code)), seed=self.seed)

    def data_size(self, blocks: Mapping[str, str]) -> int:
        """How many numbers a program with these blocks is given."""
        data = self._set_up(blocks, False)[0]
        return sum(self.arrays[each.name].size for statement in data for each in declared_in(statement.text))

    def values(self, expressions: Sequence[str]) -> list[Floats]:
        """The values of vector expressions of the data and transformed data.

        They are read as the gradient of a dot product, since stanli spends an operation on each output.
        """
        if not expressions:
            return []
        lengths = ", ".join(f"rows({each})" for each in expressions)
        expressions = [f"[{lengths}]'", *expressions]
        parameters = "".join(f"vector[rows({each})] unfunnel_{k};" for k, each in enumerate(expressions))
        model = "".join(f"target += dot_product(unfunnel_{k}, {each});" for k, each in enumerate(expressions))
        handle = build_handle(self.recipe({"parameters": parameters, "model": model}))
        gradient = handle.log_density_gradient(np.zeros(handle.param_unc_num()))[1]
        count = len(expressions) - 1
        return np.split(gradient[count:], np.cumsum(gradient[: count - 1]).astype(int))

    def sizes(self, expressions: Iterable[str]) -> list[int]:
        """The values of integer expressions of the data and transformed data."""
        texts = list(expressions)
        known = {
            text: int(text if text.isdigit() else self.arrays[text])
            for text in texts
            if text.isdigit() or text in self.arrays
        }
        if unknown := [text for text in texts if text not in known]:
            known.update(zip(unknown, map(int, self.values([f"[{', '.join(unknown)}]'"])[0]), strict=True))
        return [known[text] for text in texts]

    def _set_up(self, blocks: Mapping[str, str], checked: bool) -> tuple[list[Statement], list[Statement]]:
        data, derived = (list(statements(self.program.blocks.get(name, ""))) for name in _SET_UP)
        needed = names(" ".join(blocks.values()))
        if checked:
            needed |= {
                each.name
                for each in self.program.declarations.get("data", [])
                if not is_checked(each, self.arrays)
            }
        # Random numbers depend on those drawn before, and an `else` on its `if`.
        if checked or self.program.is_random or any(each.text == "else" for each in derived):
            needed |= names(written(derived))
        else:
            derived = _setting(derived, needed)
        return _setting(data, needed), derived


def _setting(body: Sequence[Statement], needed: set[str]) -> list[Statement]:
    """The statements that bear on the needed variables, to which all that they read is added."""
    sets = [
        {
            name
            for text, _ in simple([statement])
            for name in [each.name for each in declared_in(text)]
            or names((assignment(text) or [""])[0].partition("[")[0])
        }
        for statement in body
    ]
    while True:
        kept = [statement for statement, variables in zip(body, sets, strict=True) if variables & needed]
        if (read := names(written(kept))) <= needed:
            return kept
        needed |= read


def _json(members: Iterable[str]) -> str:
    return "{" + ", ".join(members) + "}"

"""Who reads a verdict: the names that they know, the keywords that they have, and what they can change."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd
import xarray as xr

from unfunnel.models.contract import Language, Model
from unfunnel.store.columns import posterior_of
from unfunnel.wording import CODE, chains_listed, listed, variable_of

#: Where a sampler's keyword has another name than in `unfunnel.sample`, by interface or by language.
_RENAMED = {
    "pm.sample": {"warmup": "tune", "init": "initvals", "seed": "random_seed"},
    "brms": {"draws": "iter"},
}
_KEYWORD = re.compile(r"`(draws|warmup|init|seed|starts|max_seconds|until_ess|float32)(?:=(\w+))?`")
_COMMAND = re.compile(r"`(diagnose|resume)`")
_CHAINS = re.compile(r"\b[Cc]hains? \d+(?:(?:, | and )\d+(?![\d,]* more))*")
#: A note's advice that only the author of a model's code can follow.
_CODE_ADVICE = re.compile(
    r"\s*(?:Reparameterise|To give it one|If they mirror|If that is a mistake|If it marks)"
    r"(?:`[^`]*`|[^.])*\."
)


@dataclass(frozen=True)
class Audience:
    """How the user called the sampler, and what they wrote the model in, if the result does not say.

    `names` gives what they call an entry, such as `b[2]`, or a whole variable, such as `b`. Without
    `reads_notes` they see only a verdict that has a problem, so any other can spare the work on its notes.
    """

    interface: Literal["python", "pm.sample", "command", "r"] = "python"
    language: Language | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    reads_notes: bool = True


PYTHON = Audience()
#: The caller of `sample`, who gets a warning or nothing.
WARNED = Audience(reads_notes=False)


class Phrases:
    """The pieces of a sentence about one result, as its audience would write them. An error has no result."""

    def __init__(
        self, fit: xr.DataTree | None, audience: Audience = PYTHON, model: Model | None = None
    ) -> None:
        self._posterior = xr.Dataset() if fit is None else posterior_of(fit)
        self._first_index = 0 if fit is None else int(fit.attrs.get("first_index", 0))
        self._names, self.interface = audience.names, audience.interface
        self.language = audience.language or (model.language if model else _language_of(fit))
        #: Whether the user wrote a formula, and so cannot edit the model's code.
        self.has_formula = self.language in ("brms", "bambi")
        # In Python a chain's number is its label in the result, whatever the model's language.
        self.first_chain = int(
            self.interface == "r" or (self.interface, self.language) == ("command", "stan")
        )
        self._labels: dict[str, list[list[str]]] = {}
        self._known: dict[str, str] = {}

    def name(self, entry: str) -> str:
        """An entry by the user's own name, or else by its labels, such as `mu[base]`."""
        if entry not in self._known:
            self._known[entry] = self._name(entry)
        return self._known[entry]

    def _name(self, entry: str) -> str:
        variable = variable_of(entry)
        if entry in self._names or variable in self._names:
            return self._names.get(entry) or self._names[variable] + entry.removeprefix(variable)
        if variable not in self._labels:
            self._labels[variable] = self._labels_of(variable)
        if not (axes := self._labels[variable]):
            return entry
        index = entry[len(variable) + 1 : -1].split(",")
        if len(index) != len(axes) or not all(each.isdecimal() for each in index):
            return entry
        places = [int(each) - self._first_index for each in index]
        if not all(0 <= place < len(axis) for place, axis in zip(places, axes, strict=True)):
            return entry
        return f"{variable}[{','.join(axis[place] for place, axis in zip(places, axes, strict=True))}]"

    def listed(self, entries: Iterable[str]) -> str:
        return listed(dict.fromkeys(map(self.name, entries)))

    def chains(self, chains: Iterable[int]) -> str:
        return chains_listed(chain + self.first_chain for chain in chains)

    def keyword(self, name: str, value: object = None) -> str:
        """A keyword of `unfunnel.sample` in backticks, such as `starts=64` or `--starts 64`."""
        name = (_RENAMED.get(self.interface, {}) | _RENAMED.get(self.language, {})).get(name, name)
        if self.interface == "command":
            return f"`--{name.replace('_', '-')}{'' if value in (None, 'True') else f' {value}'}`"
        return f"`{name}`" if value is None else f"`{name}{' = ' if self.interface == 'r' else '='}{value}`"

    def note(self, text: str) -> str:
        """A note of the run or an error, which is written as a caller of `unfunnel.sample` would read it."""
        if self.has_formula:
            text = _CODE_ADVICE.sub("", text)
        text = _CHAINS.sub(lambda found: re.sub(r"\d+", self._chain_number, found[0]), text)
        return CODE.sub(self._code, text)

    def remodel(self, in_code: str, in_formula: str) -> str:
        """The one of two pieces of advice that this user can follow."""
        return in_formula if self.has_formula else in_code

    @property
    def for_notes(self) -> str:
        """What shows the notes of a verdict."""
        asked = {"command": "unfunnel diagnose", "r": "unfunnel::verdict(fit)"}
        return asked.get(self.interface, "print(unfunnel.diagnose(fit).details)")

    def _chain_number(self, number: re.Match[str]) -> str:
        return str(int(number[0]) + self.first_chain)

    def _code(self, code: re.Match[str]) -> str:
        if code[1] not in self._posterior and (keyword := _KEYWORD.fullmatch(code[0])):
            return self.keyword(*keyword.groups())
        if self.interface == "command" and _COMMAND.fullmatch(code[0]):
            return f"`unfunnel {code[1]}`"
        return f"`{self.name(code[1])}`"

    def _labels_of(self, variable: str) -> list[list[str]]:
        """Nothing, unless some axis has labels of its own that tell its entries apart."""
        if variable not in self._posterior.data_vars:
            return []
        dims = [dim for dim in self._posterior[variable].dims if dim not in ("chain", "draw")]
        axes = [self._posterior.get_index(dim).to_flat_index() for dim in dims]
        plain = [axis.equals(pd.RangeIndex(len(axis))) or not axis.is_unique for axis in axes]
        if all(plain):
            return []
        return [
            (pd.RangeIndex(len(axis)) + self._first_index if is_plain else axis).astype(str).tolist()
            for axis, is_plain in zip(axes, plain, strict=True)
        ]


def _language_of(fit: xr.DataTree | None) -> str:
    """Results of earlier releases and of other samplers do not name it."""
    if fit is None:
        return ""
    library = str(fit["posterior"].attrs.get("inference_library", ""))
    return str(fit.attrs.get("language") or ("stan" if fit.attrs.get("first_index") else library))

"""Where a Stan program goes wrong.

stanli keeps no line numbers, and drops the compiler's warnings. So both are found by compiling variants
of the program: its beginning up to a statement, or all of it with one operator changed.
"""

import bisect
import re
import textwrap
from collections.abc import Callable, Iterator

import numpy as np

from unfunnel.errors import InputError
from unfunnel.models.labels import entry_name
from unfunnel.models.stan.data import Arrays
from unfunnel.models.stan.handles import SetUpError, compile_program
from unfunnel.models.stan.source import Source, blanked
from unfunnel.models.stan.supplied import runnable
from unfunnel.models.stan.syntax import closing

#: Whether a compiled program shows the failure.
Fails = Callable[[str], bool]

_MOST_DIVISIONS = 200  # each takes the compiler a few milliseconds
_LONGEST_QUOTE = 500
#: What can stand between one statement and the next: a brace, a block's name, a signature or a condition.
_BETWEEN = re.compile(
    r"\s*(?:[{}]|else\b|(?:for|while|if|profile)\s*(\()|(?!return\b)[\w\s\[\],]+(?:\([^;{}]*\)\s*)?\{)"
)
# A `/` with no real literal beside it, that is not part of `./`, `/=` or `%/%`.
_DIVISION = re.compile(r"(\d*\.\d*\s*/|%/%|/=|/\s*\d*\.)|/")
# When a model is set up, only stanli's own messages have this prefix. A user's `reject` has none.
_STAGE = re.compile(r"stanli [\w ]+: ")
_MISTAKE = re.compile(r"out of (bounds|range)|mismatch|incompatible|must |is not |division by zero")
_BAD_INDEX = re.compile(r"index (-?\d+) out of")

BRIDGESTAN = "Rewrite it, or compile the program with BridgeStan and use `from_bridgestan`."


def set_up_error(source: Source, arrays: Arrays, error: SetUpError, fails: Fails) -> InputError:
    """Why stanli refused the program with these data, and where."""
    reason = _STAGE.sub("", error.reason).partition(" | in: ")[0].rstrip(".")
    if error.reason.startswith("stanli MIR check"):  # a broken constraint, whose variable it names
        return InputError(f"Stan cannot set the model up with this data: {reason}.")
    if _STAGE.match(error.reason) and not _MISTAKE.search(reason):
        where = failing_line(source, fails)
        return InputError(
            f"stanli, which runs Stan programs here, cannot run this valid program{where}. "
            f"It said: {reason}. {BRIDGESTAN}"
        )
    return InputError(f"The Stan program fails with this data{explained(source, arrays, reason, fails)}")


def explained(source: Source, arrays: Arrays, reason: str, fails: Fails) -> str:
    """The end of a sentence on where the program fails, then Stan's reason and any data entry behind it."""
    end, culprit = _failing_end(source, fails), ""
    if index := _BAD_INDEX.search(reason):
        text = blanked(source.code)[:end]
        uses = [
            (use.end(), name)
            for name, values in arrays.items()
            if values.dtype.kind == "i" and (values == int(index[1])).any()
            for use in re.finditer(rf"\w\s*\[[^\[\];]*\b{name}\b(?![^;]*\]\s*\w+\s*[;=,])", text)
        ]
        if uses:
            # The last, since the compiler drops a statement until something uses its result.
            end, name = max(uses)
            entry = entry_name(name, np.argwhere(arrays[name] == int(index[1]))[0], first_index=1)
            culprit = f" The data entry `{entry}` is {index[1]}, and Stan counts from 1 up to the size."
    return f"{_line(source, end)}. Stan said: {reason.rstrip('.!')}.{culprit}"


def integer_divisions(source: Source) -> Iterator[str]:
    """A warning for each `/` that rounds. `%` binds as tightly, and compiles only between integers."""
    code = source.code
    places = [found.start() for found in _DIVISION.finditer(blanked(code)) if not found[1]]
    for place in places[:_MOST_DIVISIONS]:
        if _compiles(source, f"{code[:place]}%{code[place + 1 :]}"):
            yield (
                f"The Stan program divides integers{_line(source, place)}, which rounds towards zero. "
                "Make one side real, or write `%/%` if you mean it."
            )


def failing_line(source: Source, fails: Fails) -> str:
    """Words for the middle of a sentence, on the first statement after which the program fails."""
    return _line(source, _failing_end(source, fails))


def _failing_end(source: Source, fails: Fails) -> int | None:
    """Where the first statement ends after which the program shows the failure."""
    text = blanked(source.code)
    ends = [found.end() for found in re.finditer(";", text)]

    def has_failed(end: int) -> bool:
        braces = "}" * (text.count("{", 0, end) - text.count("}", 0, end))
        code = source.code[:end] + braces
        return _compiles(source, code) and fails(compile_program(str(runnable(source._replace(code=code)))))

    first = bisect.bisect_left(ends, True, key=has_failed)
    return ends[first] if first < len(ends) else None


def _compiles(source: Source, code: str) -> bool:
    try:
        return bool(compile_program(code, source.folder))
    except InputError:
        return False


def _line(source: Source, place: int | None) -> str:
    """The statement that holds a place, and the number of the line on which it begins."""
    if place is None:
        return ""
    text, place = blanked(source.code), place - 1
    start, end = text.rfind(";", 0, place) + 1, text.find(";", place) + 1
    while between := _BETWEEN.match(text, start):
        after = closing(text, between.start(1)) + 1 if between[1] else between.end()
        if after > place:
            break
        start = after
    start = end - len(text[start:end].lstrip())
    quote = textwrap.shorten(re.sub("//.*", "", source.code[start:end]), _LONGEST_QUOTE)
    return f" at line {text.count(chr(10), 0, start) + 1}, `{quote}`"

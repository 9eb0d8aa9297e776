"""What a Stan program prints, in bounded amount. A `print` in the model block runs at every gradient."""

import collections
import re

_MOST_REPEATS = 20  # enough to follow a value, and few enough to leave the verdict on the screen
_LONGEST = 2000  # characters, since one `print` can hold all the data
_NUMBERS = re.compile(r"(?:[-+\d.,\[\]()]|(?<=\d)e|nan|inf)+")

#: How often each statement has printed. Its words tell it from the others, since only its numbers change.
_COUNTS: collections.Counter[str] = collections.Counter()


def show(message: str) -> None:
    statement = _NUMBERS.sub("", message[:_LONGEST])
    _COUNTS[statement] += 1
    if (count := _COUNTS[statement]) <= _MOST_REPEATS:
        print(message[:_LONGEST].rstrip("\n") + " ..." * (len(message) > _LONGEST))
    if count == _MOST_REPEATS:
        print(f"(That `print` has run {_MOST_REPEATS} times, and is not shown again in this run.)")


def begin_run() -> None:
    _COUNTS.clear()

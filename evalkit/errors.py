"""The errors evalkit raises for bad input."""

import traceback
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import Path

from evalkit.text import printable


class EvalkitError(Exception):
    """Bad input. The message gives the cause and the mend. It often quotes a user's text."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ChildError(EvalkitError):
    """A process of ours failed. Its last output follows the message."""

    def __str__(self) -> str:
        message, output = self.args
        return "\n".join(map(printable, [message, *output.splitlines()[-20:]]))


class ModelChanged(EvalkitError):
    """Other weights have taken its place, at some time since it was last checked."""


class RequestError(EvalkitError):
    """One request cannot be computed. The caller, who knows the item's name, adds it."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem


def beyond_window(index: int, length: int, window: int, room: int = 0) -> RequestError:
    """`room` is the part of `length` that is kept for a generated answer."""
    fewer = f" lower --max-new-tokens (max_new_tokens) from {room:,}," if room else ""
    return RequestError(
        index,
        f"needs {length:,} tokens, but the model's window is {window:,}. Shorten it,{fewer} or cut "
        "and count such items with --truncate (truncate=True).",
    )


def near(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {own!r}?" for own in get_close_matches(name, list(known), n=1))


def unknown(what: str, name: str, known: Iterable[str], other: str = "") -> EvalkitError:
    """The error for a mistyped name, with the nearest right one."""
    names = list(known)
    hint = near(name, names)
    return EvalkitError(f"Unknown {what} {name!r}.{hint} Choose from {', '.join(names)}{other}.")


def naming[T](item: str, work: Callable[[], T]) -> T:
    """A fault in the user's code is an error that names the item, and never a zero."""
    try:
        return work()
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise EvalkitError(
            f"{item} raised {type(error).__name__} in {place.name} ({Path(place.filename).name}, "
            f"line {place.lineno}): {first_line(error)}."
        ) from error


def first_line(error: BaseException) -> str:
    """A library's complaint, cut to fit inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")

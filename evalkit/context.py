"""What a surrounding pytest run tells the Python calls made inside it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalkit.scores.result import Result
    from evalkit.scores.score import Score


@dataclass(frozen=True)
class Context:
    """The defaults are those of a plain script."""

    data_dir: str | None = None
    limit: int | None = None
    shots: int = 0
    chat: bool = False
    truncate: bool = False
    cache: bool = True
    early_stop: bool = False
    find_fixture: Callable[[str], Path | None] = lambda name: None
    on_result: Callable[[Result], None] = lambda result: None
    on_comparison: Callable[[Score, bool], None] = lambda score, outcome: None
    on_note: Callable[[str], None] = lambda note: None
    uncaptured: Callable[[], AbstractContextManager[object]] = nullcontext


# Not a ContextVar: a score computed in a test's own thread must be collected too.
_stack = [Context()]


def current() -> Context:
    return _stack[-1]


@contextmanager
def using(context: Context) -> Iterator[None]:
    _stack.append(context)
    try:
        yield
    finally:
        _stack.pop()

"""What a surrounding pytest run tells the public calls made inside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from evalkit.settings import Settings

if TYPE_CHECKING:
    from evalkit.results.result import Result
    from evalkit.results.score import OnComparison


@dataclass(frozen=True)
class Context:
    """The defaults are those of a plain script."""

    settings: Settings = field(default_factory=Settings)
    on_result: Callable[[Result], None] = lambda result: None
    on_comparison: OnComparison | None = None
    on_note: Callable[[str], None] = lambda note: None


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

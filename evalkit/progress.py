"""Progress and time left for long work, shown even while pytest captures output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from evalkit.settings import Uncaptured
from evalkit.text import printable

QUIET_SECONDS = 3.0
TERMINAL_SECONDS = 0.5
LOG_SECONDS = 30.0
# Save the cursor, write, and restore it, so that pytest's own line is left as it was.
_IN_PLACE = "\x1b7\x1b[?7l\x1b[K{}\x1b[?7h\x1b8"


@contextmanager
def progress(label: str, total: int, uncaptured: Uncaptured) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of requests just finished."""
    due = monotonic() + QUIET_SECONDS
    done = 0
    # The pace is timed from the first answers on: those come from the cache, or after loading.
    first: tuple[float, int] | None = None
    in_place = has_spoken = False

    def advance(count: int) -> None:
        nonlocal done, due, first, in_place, has_spoken
        done += count
        now = monotonic()
        first = first or (now, done)
        started, ready = first
        if now < due or not ready < done < total:
            return
        left = timedelta(seconds=round((now - started) * (total - done) / (done - ready)))
        line = f"{printable(label)}: {100 * done // total}% of {total:,} requests, {left} left"
        with uncaptured():
            in_place = sys.stderr.isatty()
            # In a log, the first one ends pytest's own line.
            start = "" if has_spoken else "\n"
            _write(_IN_PLACE.format(f" {line}") if in_place else f"{start}{line}\n")
        has_spoken = True
        due = now + (TERMINAL_SECONDS if in_place else LOG_SECONDS)

    try:
        yield advance
    finally:
        if in_place:
            with uncaptured():
                _write(_IN_PLACE.format(""))


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)

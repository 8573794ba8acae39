"""Keeping Python's garbage collector off work that makes no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Many small objects that all stay alive would be traced again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)

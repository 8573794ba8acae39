"""What every call that makes a score does around its task."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from evalkit.api.context import current
from evalkit.data.dataset import R
from evalkit.tasks.measurement import Measurement, ResultT


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Many small objects that all stay alive would be traced again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def collected(task: Measurement[R], result_type: type[ResultT], early_stop: bool) -> ResultT:
    """Inside a pytest run, the result is handed to it."""
    result = task.start(result_type, early_stop)
    context = current()
    result.on_comparison = context.on_comparison
    context.on_result(result)
    return result

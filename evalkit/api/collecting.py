"""What every call that makes a score does around its task."""

from evalkit.api.context import current
from evalkit.data.dataset import Record
from evalkit.results.result import Result
from evalkit.tasks.measurement import Measurement


def collected[R: Record, ResultT: Result](
    task: Measurement[R], result_type: type[ResultT], early_stop: bool
) -> ResultT:
    """Inside a pytest run, the result is handed to it."""
    result = task.start(result_type, early_stop)
    context = current()
    result.on_comparison = context.on_comparison
    context.on_result(result)
    return result

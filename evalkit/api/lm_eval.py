"""lm-eval's tasks on our backends, and our backends under lm-eval."""

from evalkit.api.collecting import collected
from evalkit.api.context import current
from evalkit.backends.opening import ModelSource, open_model
from evalkit.settings import Settings
from evalkit.tasks.lm_eval import check_installed
from evalkit.tasks.lm_eval.result import LmEvalResult


def as_lm_eval(model: ModelSource, *, truncate: bool = False) -> object:
    """What to pass as `model=` to `lm_eval.simple_evaluate`."""
    check_installed()
    from evalkit.tasks.lm_eval.adapter import Adapter

    return Adapter(open_model(model, current().settings), truncate)


def evaluate_lm_eval(model: ModelSource, benchmark: str, settings: Settings) -> LmEvalResult:
    check_installed()
    from evalkit.tasks.lm_eval.measuring import LmEvalTasks

    tasks = LmEvalTasks(open_model(model, settings), benchmark, settings)
    result = collected(tasks, LmEvalResult, settings.early_stop)
    result.reported = tasks.reported
    return result
